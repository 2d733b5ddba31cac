// Tensor cores read the f16 of an escaping value as it is, so an element out of range makes every output of its column
// an infinity or a NaN. This kernel follows them, and computes just those tiles again. It stores only the spoilt
// columns, so that a column's bits do not depend on its neighbours.

var<workgroup> is_spoilt: atomic<u32>;
var<workgroup> spoilt_columns: array<u32, COLUMNS>;
var<workgroup> verdict: u32;

fn is_finite_output(band: u32, row: u32) -> bool {
    let part = part_of(FIRST_BAND + band);
    let index = first_output(part, FIRST_BAND + band);
    let is_f32 = part.into.kind == F32;
    let exponent = select(0x7c00u, 0x7f800000u, is_f32);
    return (output[row_start(part.into, row) + select(index / 2u, index, is_f32)] & exponent) != exponent;
}

fn needs_repair(tile: Tile, thread: u32) -> bool {
    if thread == 0u {
        atomicStore(&is_spoilt, 0u);
    }
    workgroupBarrier();
    let row = output_row(tile, thread % COLUMNS);
    if thread < COLUMNS {
        let spoilt = u32(row != NONE && !is_finite_output(tile.first_band, row));
        spoilt_columns[thread] = spoilt;
        atomicOr(&is_spoilt, spoilt);
    }
    storageBarrier();
    workgroupBarrier();
    if thread == 0u {
        verdict = atomicLoad(&is_spoilt);
    }
    return workgroupUniformLoad(&verdict) == 1u;
}
