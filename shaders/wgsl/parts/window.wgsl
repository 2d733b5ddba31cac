// The first position that a column attends to.
fn window_start(position: u32) -> u32 {
    return {{ "max(position + 1u, %du) - %du" | format(window, window) if window else "0u" }};
}
