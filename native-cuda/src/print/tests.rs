//! What the printer refuses. What it prints is judged by running it: see the kernel tests of `tokmill`.

use super::print;

fn kernel(declarations: &str, body: &str) -> String {
    format!(
        "@group(0) @binding(0) var<storage, read_write> data: array<f32>; {declarations}
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) thread: u32) {{ {body} }}"
    )
}

#[test]
fn what_the_printer_does_not_know_is_refused_by_name() {
    let known = print(&kernel("", "data[thread] = exp(data[0]);"), "entry").unwrap();
    assert_eq!(known.threads, 64);

    // Each case is a declaration, a body, and what the error must name.
    let cases = [
        ("", "data[thread] = atan(data[0]);", "Atan"),
        ("", "data[thread] = f32(arrayLength(&data));", "ArrayLength"),
        ("", "switch thread { default { data[0] = 1.0; } }", "Switch"),
        ("", "data[0] = (mat2x2(data[0], 1.0, 2.0, 3.0) * vec2(data[1])).x;", "a matrix product"),
        ("", "data[thread] = subgroupAdd(data[0]);", "SubgroupCollectiveOperation"),
        ("var<private> own: f32;", "data[thread] = own;", "Private"),
        ("struct Tight { a: vec3<f32>, b: f32 }", "data[0] = Tight(vec3(data[1]), 0.0).b;", "padding of a vec3"),
        ("@group(0) @binding(2) var<uniform> late: f32;", "data[0] = late;", "not the next binding"),
        ("", "data[thread] = missing;", "missing"),
    ];
    for (declarations, body, expected) in cases {
        let error = print(&kernel(declarations, body), "entry").unwrap_err();
        assert!(error.contains(expected), "{body}: {error}");
    }
}
