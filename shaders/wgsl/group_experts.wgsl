// Sorts a prompt's choices of experts into tiles, so that the GEMM reads an expert once for each tile.

#include "parts/kernel"
@bind var<storage, read_write> experts: array<u32>;
// For each tile, its expert and then its output rows. What is unused is NONE.
@bind var<storage, read_write> tiles: array<array<u32, 1u + COLUMNS>>;

const THREADS = 256u;
const USED = {{ used }}u;
const EXPERTS = {{ count }}u;
const TILES = {{ tiles }}u;
const COLUMNS = {{ columns }}u;

// First each expert's count, then its next free place.
var<workgroup> places: array<atomic<u32>, EXPERTS>;

fn expert_of(row: u32) -> u32 {
    return experts[row / USED * 32u + row % USED];
}

fn run(group: u32, thread: u32) {
    let rows = current.columns * USED;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&places[expert], 0u);
    }
    for (var index = thread; index < TILES * (1u + COLUMNS); index += THREADS) {
        tiles[index / (1u + COLUMNS)][index % (1u + COLUMNS)] = NONE;
    }
    storageBarrier();
    workgroupBarrier();
    for (var row = thread; row < rows; row += THREADS) {
        atomicAdd(&places[expert_of(row)], 1u);
    }
    workgroupBarrier();
    if thread == 0u {
        var next = 0u;
        for (var expert = 0u; expert < EXPERTS; expert++) {
            next += (atomicExchange(&places[expert], next) + COLUMNS - 1u) / COLUMNS * COLUMNS;
        }
    }
    workgroupBarrier();
    for (var row = thread; row < rows; row += THREADS) {
        let place = atomicAdd(&places[expert_of(row)], 1u);
        tiles[place / COLUMNS][1u + place % COLUMNS] = row;
        if place % COLUMNS == 0u {
            tiles[place / COLUMNS][0] = expert_of(row);
        }
    }
}
