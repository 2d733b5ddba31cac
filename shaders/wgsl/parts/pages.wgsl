// The page table: for each slot, the page of the caches that holds each 64 of its entries.

const PAGE = 64u;

@bind var<storage, read> pages: array<u32>;

fn page_of(slot: u32, entry: u32) -> u32 {
    return pages[slot * {{ pages }}u + entry / PAGE];
}
