// Where a row of int8 activations keeps its parts, as `parts/int8.wgsl` describes it.
// Offsets are summed in 32 bits, because each partial sum of a pointer would hold two registers.

#define SUM_BIAS 0x8000

FUNCTION uint int8_units(uint width) {
    return (width + 127) / 128 * 4;
}

// Piece `piece` of the `LANE_UNITS` units that are number `index` of the row.
FUNCTION DEVICE const Words* piece_at(DEVICE const Words* input, uint width, uint row, uint index, uint piece) {
    const uint offset = row * (int8_units(width) / 2 * 5) + piece * (int8_units(width) / LANE_UNITS) + index;
    return input + offset;
}

// The scale and the sums of one of those units.
FUNCTION DEVICE const Pair* unit_at(DEVICE const Words* input, uint width, uint row, uint index, uint unit) {
    const uint offset = (5 * row + 4) * int8_units(width) + unit * (int8_units(width) / LANE_UNITS) + index;
    return (DEVICE const Pair*)input + offset;
}

// Of the codes that meet one group of weights.
FUNCTION int sum_of(uint sums, uint group) {
    const int whole = int(sums) >> 16;
    const int first = int(sums & 0xffffu) - SUM_BIAS;
    return GROUP == 32 ? whole : group == 0 ? first : whole - first;
}
