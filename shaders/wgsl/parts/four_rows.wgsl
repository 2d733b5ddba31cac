// The quantised chunks of a team's four rows.

alias Chunks = array<Chunk, 4>;

fn load_chunks(task: Task, thread: u32, index: u32) -> Chunks {
    let four = task.first_four + thread / LANES;
    return Chunks(
        load_chunk(task.stored_band, row_of(four, 0u), index),
        load_chunk(task.stored_band, row_of(four, 1u), index),
        load_chunk(task.stored_band, row_of(four, 2u), index),
        load_chunk(task.stored_band, row_of(four, 3u), index),
    );
}

fn scales_of(chunks: ptr<function, Chunks>, piece: u32) -> vec4<f32> {
    let first = vec2(scale_of((*chunks)[0], piece), scale_of((*chunks)[1], piece));
    return vec4(first, scale_of((*chunks)[2], piece), scale_of((*chunks)[3], piece));
}

fn offsets_of(chunks: ptr<function, Chunks>, piece: u32) -> vec4<f32> {
    let first = vec2(offset_of((*chunks)[0], piece), offset_of((*chunks)[1], piece));
    return vec4(first, offset_of((*chunks)[2], piece), offset_of((*chunks)[3], piece));
}
