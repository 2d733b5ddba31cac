//! A faulty step is refused before it reaches a device.

use super::{
    attention::bench_with_window_and_blocks,
    bench::{BANKS, Bench, INPUT, SLOTS, graph, greedy, resumed, run},
    devices,
};
use crate::{
    ErrorKind,
    backend::{Bias, Column, MAX_BIASES, Step},
    plan::{HIDDEN, MAX_COLUMNS},
    weights::Format,
};

const VOCABULARY: usize = 40;
const CONTEXT: usize = 20;

/// What the error must say, and what spoils a sound step.
type Fault = (&'static str, fn(&mut Step));

const FAULTS: &[Fault] = &[
    ("0 columns", |step| *step = Step::default()),
    ("columns", |step| step.columns = resumed(0, 0..MAX_COLUMNS + 1, None, &[])),
    ("slot 2 is not", |step| step.columns[3].slot = SLOTS),
    ("two runs", |step| step.columns.swap(2, 3)),
    ("not consecutive", |step| step.columns[1].cache_index += 1),
    ("past the context", |step| step.columns[3] = resumed(1, CONTEXT..CONTEXT + 1, Some(0), &[])[0]),
    ("without its recurrent state", |step| step.columns[3] = resumed(1, 1..2, None, &[])[0]),
    ("different banks", |step| step.columns[1].load = None),
    ("sees", |step| step.columns[0].visible.end = 9),
    ("sees", |step| step.columns[0].visible.start = 6),
    ("bank 8 is not", |step| step.columns[3].save = Some(BANKS)),
    ("bank 8 is not", |step| step.columns[3].load = Some(BANKS)),
    ("both loaded and saved", |step| step.columns[3].save = step.columns[0].load),
    ("saved to twice", |step| step.columns[3].save = step.columns[2].save),
    ("outside the vocabulary", |step| step.columns[1].token = Some(VOCABULARY as u32)),
    ("outside the vocabulary", |step| step.slots[0].history = vec![VOCABULARY as u32]),
    ("too long", |step| step.slots[0].history = vec![0; CONTEXT + 2]),
    ("too many biases", |step| step.slots[0].biases = [Bias { token: 0, amount: 1.0 }; MAX_BIASES + 1].into()),
    ("the state of 1 slots", |step| step.slots.truncate(1)),
    ("outputs", |step| step.outputs = greedy([4])),
    ("outputs", |step| step.outputs = greedy([2, 2])),
    ("its input", |step| step.inputs.floats_mut(INPUT).push(0.0)),
];

const FAULTS_OF_TABLES: &[Fault] = &[
    ("lacks a Page", |step| step.slots[0].pages.truncate(3)),
    ("lacks a WindowPage", |step| step.slots[0].window_pages.truncate(1)),
    ("lacks a WindowPage", |step| step.slots[0].first_window_page += 1),
    ("Page 99 is not", |step| step.slots[0].pages[0] = 99),
    ("WindowPage 99 is not", |step| step.slots[0].window_pages[0] = 99),
    ("a Page is written twice", |step| step.slots[1].pages[0] = step.slots[0].pages[3]),
    ("a WindowPage is written twice", |step| step.slots[1].window_pages[0] = step.slots[0].window_pages[1]),
];

fn check_faults(bench: &mut Bench, columns: Vec<Column>, faults: &[Fault]) {
    let mut sound = bench.step(columns);
    sound.slots = bench.pages.tables(&sound);
    for (reason, spoil) in faults {
        let mut step = sound.clone();
        spoil(&mut step);
        let error = bench.try_to_execute(&step, &[HIDDEN]).unwrap_err();
        assert!(error.kind() == ErrorKind::Device && error.to_string().contains(reason), "{reason}: {error}");
    }
    bench.check_step(&sound);
}

#[test]
fn each_kind_of_faulty_page_table_is_refused() {
    let mut bench = bench_with_window_and_blocks(&devices::cpu()[0], 40, 4);
    bench.fill(run(0, 0..200));
    check_faults(&mut bench, [run(0, 200..202), run(1, 0..1)].concat(), FAULTS_OF_TABLES);
}

#[test]
fn each_kind_of_faulty_step_is_refused() {
    let graph = graph(32, |graph, x, random| {
        graph.context = CONTEXT;
        let embedded = graph.embed(random.matrix(Format::F32, VOCABULARY, 32), 1.0);
        let convolved = graph.conv(x, random.values(2 * 32).into(), None, 1, None);
        graph.map(embedded + convolved)
    });
    let mut bench = Bench::new(&devices::cpu()[0], &graph);
    bench.check(resumed(0, 0..5, None, &[0]));
    check_faults(&mut bench, [resumed(0, 5..8, Some(0), &[1]), resumed(1, 0..1, None, &[2])].concat(), FAULTS);
}
