// A histogram with a bin for each of the workgroup's 256 threads.

const BINS = 256u;

var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> sixteens: array<u32, 16>;
var<workgroup> found: vec2<u32>;

// The first bin at which the weights up to it reach `wanted`, or else the last, and how much is wanted of that bin.
// `wanted` is not 0.
fn bin_that_reaches(wanted: u32, thread: u32) -> vec2<u32> {
    workgroupBarrier();
    if thread < 16u {
        var sum = 0u;
        for (var bin = 0u; bin < 16u; bin++) {
            sum += atomicLoad(&histogram[16u * thread + bin]);
        }
        sixteens[thread] = sum;
    }
    workgroupBarrier();
    var before = 0u;
    for (var index = 0u; index < 16u; index++) {
        before += select(0u, sixteens[index], index < thread / 16u);
        before += select(0u, atomicLoad(&histogram[thread / 16u * 16u + index]), index < thread % 16u);
    }
    if before < wanted && (before + atomicLoad(&histogram[thread]) >= wanted || thread == BINS - 1u) {
        found = vec2(thread, wanted - before);
    }
    return workgroupUniformLoad(&found);
}
