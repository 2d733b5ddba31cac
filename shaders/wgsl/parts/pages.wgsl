// The page table: for each slot, the page of the caches that holds each 64 of its tokens. For a cache with a window, it is
// stale before the page in which the window starts.

const PAGE = 64u;

@bind var<storage, read> pages: array<u32>;

fn page_of(slot: u32, position: u32) -> u32 {
    return pages[slot * {{ pages }}u + position / PAGE];
}
