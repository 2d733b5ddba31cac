// The step, and activations, as the WGSL has them in `parts/kernel` and `parts/values`.

#define NONE 0xffffffffu

// The types of `INPUT`, and of values whose type is an argument.
#define F16 1
#define F32 2
#define Q8 3

struct Column {
    uint token, slot, position, earlier, rest[12];
};

struct Step {
    uint columns, outputs, unused[2];
    Column items[512];
};

struct Octet {
    float at[8];
};

FUNCTION Octet octet_of_halves(Words words) {
    Octet octet;
    UNROLL for (uint i = 0; i < 8; i++) octet.at[i] = from_half(words[i / 2] >> (i % 2 * 16));
    return octet;
}

FUNCTION Octet load_floats(DEVICE const Words* values, uint index) {
    const Words low = values[2 * index], high = values[2 * index + 1];
    Octet octet;
    UNROLL for (uint i = 0; i < 8; i++) octet.at[i] = from_bits(i < 4 ? low[i % 4] : high[i % 4]);
    return octet;
}

FUNCTION Octet load_octet(DEVICE const Words* values, uint type, uint index) {
    return type == F16 ? octet_of_halves(values[index]) : load_floats(values, index);
}

FUNCTION float load_element(DEVICE const uint* values, uint type, uint index) {
    return type == F16 ? from_half(values[index / 2] >> (index % 2 * 16)) : from_bits(values[index]);
}

// Where a block of a Q8 row has one of its ten planes, in units of 16 bytes.
FUNCTION uint q8_at(uint width, uint row, uint plane, uint block) {
    return (10 * row + plane) * ((width + 127) / 128) + block;
}

// One infinity would make NaN of everything after it.
FUNCTION float within_f16(float x) {
    return x > 65504.0f ? 65504.0f : x < -65504.0f ? -65504.0f : x;
}

// `index` is even.
FUNCTION void store_pair(DEVICE uint* values, uint type, uint index, float first, float second) {
    if (type == F16) {
        values[index / 2] = to_halves(within_f16(first), within_f16(second));
    } else {
        values[index] = to_bits(first);
        values[index + 1] = to_bits(second);
    }
}
