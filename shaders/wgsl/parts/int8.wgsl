// Where a row of int8 activations keeps its parts. The kernel sets `int8` to the value.
//
// A lane of a mat-vec takes `LANE_UNITS` units at a time. The row has a plane for each 16 codes of these, and then
// one for each unit's scale and sums, so that neighbouring lanes load neighbouring bytes.

const LANE_UNITS = {{ int8.lane_units }}u;
const INT8_UNITS = {{ (int8.width + 127) // 128 * 4 }}u;
const PLANE_LENGTH = INT8_UNITS / LANE_UNITS;
const INT8_ROW_WORDS = 10u * INT8_UNITS;
// A unit's word of sums has that of all its codes in the high half. The low half has this plus that of the first 16.
const SUM_BIAS = 0x8000;

// Of 16 codes, in steps of 16 bytes.
fn piece_address(row: u32, piece: u32) -> u32 {
    return row * (INT8_ROW_WORDS / 4u) + piece % (2u * LANE_UNITS) * PLANE_LENGTH + piece / (2u * LANE_UNITS);
}

// Of a unit's scale and sums, in steps of 8 bytes.
fn unit_address(row: u32, unit: u32) -> u32 {
    return row * (INT8_ROW_WORDS / 2u) + 4u * INT8_UNITS + unit % LANE_UNITS * PLANE_LENGTH + unit / LANE_UNITS;
}
