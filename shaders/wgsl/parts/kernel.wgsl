// What every kernel has: the current step, and an entry point. The kernel defines `THREADS` and `run`.

const NONE = 0xffffffffu;
// The lanes that every subgroup of this device has. A sum that shuffles no further has one order on any driver.
const SUBGROUP = {{ features.subgroup_lanes }}u;

struct Column {
    token: u32,
    slot: u32,
    cache_index: u32,
    // The columns before this one in its run.
    earlier: u32,
    load: u32,
    save: u32,
    // The first cache index that it may attend to, and one past the last.
    visible: vec2<u32>,
    rope_position: u32,
    long_rope: u32,
    rope_row: u32,
    rope_column: u32,
}

struct Output {
    column: u32,
    temperature: f32,
    top_k: u32,
    top_p: f32,
    reach: f32,
    stream: u32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    reply_start: u32,
    // How many its slot has.
    biases: u32,
    repetition_start: u32,
}

struct Item { column: Column, @align(16) output: Output }
struct Step { columns: u32, outputs: u32, serial: u32, @align(16) items: array<Item, 512> }

@bind var<uniform> current: Step;

// A grid that is too long for one dimension is folded into two, so `run` may get groups past its last.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
#if takes_subgroup_id
    @builtin(subgroup_id) subgroup: u32,
#endif
) {
    run(id.y * grid.x + id.x, thread{{ ", subgroup" if takes_subgroup_id }});
}
