// Sorts a prompt's choices of experts into tiles of 16, so that the GEMM reads an expert once for each tile.

#include "parts/kernel"
@bind var<storage, read_write> experts: array<u32>;
// For each tile, its expert and then its output rows. What is unused is NONE.
@bind var<storage, read_write> tiles: array<array<u32, 17>>;

const THREADS = 256u;
const USED = {{ used }}u;

// First each expert's count, then its next free place.
var<workgroup> places: array<atomic<u32>, {{ count }}>;

fn expert_of(row: u32) -> u32 {
    return experts[row / USED * 32u + row % USED];
}

fn run(group: u32, thread: u32, subgroup: u32) {
    let rows = current.columns * USED;
    for (var expert = thread; expert < {{ count }}u; expert += THREADS) {
        atomicStore(&places[expert], 0u);
    }
    for (var index = thread; index < {{ 17 * tiles }}u; index += THREADS) {
        tiles[index / 17u][index % 17u] = NONE;
    }
    storageBarrier();
    workgroupBarrier();
    for (var row = thread; row < rows; row += THREADS) {
        atomicAdd(&places[expert_of(row)], 1u);
    }
    workgroupBarrier();
    if thread == 0u {
        var next = 0u;
        for (var expert = 0u; expert < {{ count }}u; expert++) {
            next += (atomicExchange(&places[expert], next) + 15u) / 16u * 16u;
        }
    }
    workgroupBarrier();
    for (var row = thread; row < rows; row += THREADS) {
        let place = atomicAdd(&places[expert_of(row)], 1u);
        tiles[place / 16u][1u + place % 16u] = row;
        if place % 16u == 0u {
            tiles[place / 16u][0] = expert_of(row);
        }
    }
}
