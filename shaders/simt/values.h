// The step, and activations, as the WGSL has them in `parts/kernel`, `parts/inputs` and `parts/output`.

#define NONE 0xffffffffu

// The kinds of value. For floats it is also the number of 16-bit words that a row has for an element.
#define F16 1
#define F32 2
#define ESCAPING_F16 3
#define Q8 4

struct Column {
    uint token, slot, cache_index, earlier, load, save, visible_start, visible_end, rope_position, long_rope;
    uint rope_row, rope_column, output[12];
};

struct Step {
    uint columns, outputs, serial, unused;
    Column items[512];
};

// A float value that starts at word `offset` of its buffer.
struct Layout {
    uint kind, offset, stride;
};

struct Octet {
    Quad quads[2];
};

FUNCTION uint row_start(Layout layout, uint row) {
    return layout.offset + row * (layout.kind * layout.stride / 2);
}

FUNCTION Quad floats_of_bits(Words words) {
    Quad floats;
    UNROLL for (uint i = 0; i < 4; i++) floats[i] = from_bits(words[i]);
    return floats;
}

// Whether either half is an infinity or a NaN. Adding 1 to an exponent of all ones carries out of it.
FUNCTION bool has_escaped(uint halves) {
    return (((halves & 0x7c007c00u) + 0x04000400u) & 0x80008000u) != 0;
}

// Quad `index` of a row of f16, from its two words.
FUNCTION Quad quad_of_halves(DEVICE const Words* values, Layout layout, uint row, uint index, uint first, uint second) {
    Quad quad;
    UNROLL for (uint i = 0; i < 4; i++) quad[i] = from_half((i < 2 ? first : second) >> (i % 2 * 16));
    if (layout.kind == ESCAPING_F16 && (has_escaped(first) || has_escaped(second))) {
        const Quad whole = floats_of_bits(values[(row_start(layout, row) + layout.stride / 2) / 4 + index]);
        UNROLL for (uint i = 0; i < 4; i++) {
            if (has_escaped((i < 2 ? first : second) >> (i % 2 * 16) & 0xffffu)) quad[i] = whole[i];
        }
    }
    return quad;
}

FUNCTION Quad load_quad(DEVICE const Words* values, Layout layout, uint row, uint index) {
    if (layout.kind == F32) return floats_of_bits(values[row_start(layout, row) / 4 + index]);
    const Pair words = ((DEVICE const Pair*)values)[row_start(layout, row) / 2 + index];
    return quad_of_halves(values, layout, row, index, words[0], words[1]);
}

FUNCTION Octet load_octet(DEVICE const Words* values, Layout layout, uint row, uint index) {
    Octet octet;
    if (layout.kind == F32) {
        UNROLL for (uint i = 0; i < 2; i++) octet.quads[i] = load_quad(values, layout, row, 2 * index + i);
        return octet;
    }
    const Words words = values[row_start(layout, row) / 4 + index];
    UNROLL for (uint i = 0; i < 2; i++) {
        octet.quads[i] = quad_of_halves(values, layout, row, 2 * index + i, words[2 * i], words[2 * i + 1]);
    }
    return octet;
}

FUNCTION float load_element(DEVICE const uint* values, Layout layout, uint row, uint index) {
    DEVICE const uint* words = values + row_start(layout, row);
    if (layout.kind == F32) return from_bits(words[index]);
    const uint bits = words[index / 2] >> (index % 2 * 16) & 0xffffu;
    return layout.kind == ESCAPING_F16 && has_escaped(bits) ? from_bits(words[layout.stride / 2 + index]) : from_half(bits);
}

// `index` is even. What is out of f16's range becomes an infinity, and so is never clipped.
FUNCTION void store_pair(DEVICE uint* values, Layout layout, uint row, uint index, float first, float second) {
    DEVICE uint* words = values + row_start(layout, row);
    if (layout.kind != F32) {
        const uint halves = to_halves(first, second);
        words[index / 2] = halves;
        if (layout.kind == F16 || !has_escaped(halves)) return;
        words += layout.stride / 2;
    }
    words[index] = to_bits(first);
    words[index + 1] = to_bits(second);
}
