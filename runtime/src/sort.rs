//! A stable sort whose code is shared by all types.
//!
//! Each use of the standard sorts adds about 2 kB, gzipped, to a browser's download. Outside the CPU's kernels, that
//! costs more than sorting through indices does.

use std::cmp::Ordering;

pub(crate) fn sort<T: Ord>(items: &mut [T]) {
    let order = sorted_indices(items.len(), &|left, right| items[left].cmp(&items[right]));
    rearrange(order, &mut |left, right| items.swap(left, right));
}

pub(crate) fn sort_by_key<T, Key: Ord>(items: &mut [T], key: impl Fn(&T) -> Key) {
    let order = sorted_indices(items.len(), &|left, right| key(&items[left]).cmp(&key(&items[right])));
    rearrange(order, &mut |left, right| items.swap(left, right));
}

#[inline(never)]
fn sorted_indices(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut indices: Vec<_> = (0..count).collect();
    indices.sort_by(|&left, &right| compare(left, right));
    indices
}

/// Brings to each place the item that was at `order[place]`, by following each cycle of the permutation.
#[inline(never)]
fn rearrange(mut order: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..order.len() {
        let mut place = start;
        while order[place] != start {
            let source = order[place];
            swap(place, source);
            order[place] = place;
            place = source;
        }
        order[place] = place;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_agrees_with_the_standard_stable_sort(mut ours in vec((0..8, any::<u8>()), 0..60)) {
            let mut expected = ours.clone();
            super::sort_by_key(&mut ours, |item| item.0);
            expected.sort_by_key(|item| item.0);
            prop_assert_eq!(&ours, &expected);
            super::sort(&mut ours);
            expected.sort();
            prop_assert_eq!(ours, expected);
        }
    }
}
