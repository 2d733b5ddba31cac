// Whether sparse attention has chosen the block of a position for a column.
#if mask
@bind var<storage, read_write> mask: array<u32>;

fn is_chosen(column: u32, position: u32) -> bool {
    const STRIDE = {{ mask.stride }}u;
    let block = position / {{ mask.block }}u;
    return ((mask[column * STRIDE + min(block / 32u, STRIDE - 1u)] >> (block % 32u)) & 1u) == 1u;
}
#else
fn is_chosen(column: u32, position: u32) -> bool {
    return true;
}
#endif
