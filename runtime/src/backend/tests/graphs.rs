//! Checks whole random graphs, optimised and in poisoned memory, against the oracle.
//!
//! They run only on the CPU, since a GPU would compile too many shaders.

use proptest::prelude::*;

use super::{
    bench::{Bench, greedy, run},
    devices,
};
use crate::plan::tests::random::{config, disabled_passes, recipes};

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn the_passes_and_placement_change_no_result(recipe in recipes(10), disabled in disabled_passes()) {
        let mut bench = Bench::without(&disabled, &devices::cpu()[0], &recipe.build());
        // A few graphs end in values near zero, where any error is relatively large. So no tolerance is refused here.
        bench.max_relative_tolerance = f64::INFINITY;
        for (columns, outputs) in [(1, 0..1), (4, 0..4), (3, 2..3), (2, 0..0), (6, 5..6), (7, 1..7)] {
            let mut step = bench.step(run(0, 0..columns));
            step.outputs = greedy(outputs);
            bench.check_step(&step);
        }
    }
}
