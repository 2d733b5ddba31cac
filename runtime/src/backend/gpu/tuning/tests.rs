//! The choice among variants, with slow and wrong ones planted. No test here reads a clock.

use std::{cell::Cell, num::NonZero, time::Duration};

use pollster::block_on;
use tempfile::TempDir;
use tokmill_shaders::Features;

use super::{
    choose::{Chooser, Measurement, SEARCH_TIME, Trials, Verdict},
    probe::SelfCheck,
    trials,
};
use crate::{
    Result,
    backend::{
        Effort,
        cpu::Isa,
        gpu::{
            profile::{Class, Profile, Vendor},
            store::Store,
            variants::{Choices, HeadShape, Role},
        },
    },
    plan::KvCache,
    weights::Format,
};

const ROLES: [Role; 2] = [Role::Matvec(Format::Q4_K), Role::Gemm(Format::Q4_K)];
/// The variants of both roles on the card, in their default order.
const NAMES: [&str; 3] = ["int8, large", "float, large", "int8, small"];

fn card(class: Class) -> Profile {
    Profile {
        name: "a card".into(),
        identity: "a card".into(),
        features: Features { subgroup_lanes: 32, packed_dot: true, matrices: None },
        dialect: None,
        class,
        vendor: Vendor::Amd,
        saturating_groups: 0,
    }
}

fn store_in(folder: &TempDir) -> Store {
    Store { root: Some(folder.path().into()) }
}

/// A device whose variants take the given times, and on whose clock each timing takes `cost`.
#[derive(Default)]
struct Planted {
    seconds: [f64; 3],
    wrong: &'static [usize],
    inexact: &'static [usize],
    has_bad_subgroups: bool,
    cost: Duration,
    timed: Cell<u32>,
}

fn index(choices: &Choices, role: Role) -> usize {
    NAMES.iter().position(|&name| name == choices.of(role).to_string()).unwrap_or(0)
}

impl Trials for Planted {
    async fn check(&self, choices: &Choices, role: Role) -> Result<Verdict> {
        let index = index(choices, role);
        Ok(if self.wrong.contains(&index) || self.has_bad_subgroups && choices.features.has_subgroups() {
            Verdict::Wrong("planted".into())
        } else if self.inexact.contains(&index) {
            Verdict::Inexact
        } else {
            Verdict::Sound
        })
    }

    async fn time(&self, choices: &Choices, role: Role) -> Result<Measurement> {
        assert!(!self.wrong.contains(&index(choices, role)), "a wrong variant was timed");
        self.timed.set(self.timed.get() + 1);
        Ok(Measurement { seconds: self.seconds[index(choices, role)], bytes: 1 })
    }

    fn now(&self) -> Duration {
        self.cost * self.timed.get()
    }
}

impl Planted {
    fn taking(seconds: [f64; 3]) -> Self {
        Self { seconds, ..Self::default() }
    }

    fn choose(&self, store: &Store, effort: Effort) -> Result<[usize; 2]> {
        let choices = block_on(Chooser::new(self, store, effort, false).choose(&card(Class::Discrete), &ROLES))?;
        Ok(ROLES.map(|role| index(&choices, role)))
    }

    fn first_load(&self) -> Result<[usize; 2]> {
        self.choose(&store_in(&TempDir::new().unwrap()), Effort::Load)
    }
}

#[test]
fn a_slow_default_loses_but_not_to_noise() {
    assert_eq!(Planted::taking([3.0, 2.0, 1.0]).first_load().unwrap(), [2, 2]);
    assert_eq!(Planted::taking([3.0, 1.0, 2.0]).first_load().unwrap(), [1, 1]);
    assert_eq!(Planted::taking([1.0, 0.98, 2.0]).first_load().unwrap(), [0, 0]);
}

#[test]
fn a_wrong_or_inexact_variant_does_not_win_however_fast() {
    let fastest_first = || Planted::taking([1.0, 2.0, 3.0]);
    assert_eq!(Planted { wrong: &[0], ..fastest_first() }.first_load().unwrap(), [1, 1]);
    assert_eq!(Planted { wrong: &[0], inexact: &[1], ..fastest_first() }.first_load().unwrap(), [2, 2]);
    assert_eq!(Planted { wrong: &[2], ..Planted::taking([2.0, 3.0, 1.0]) }.first_load().unwrap(), [0, 0]);
    // An inexact one is better than none.
    assert_eq!(Planted { wrong: &[0, 2], inexact: &[1], ..fastest_first() }.first_load().unwrap(), [1, 1]);
    let error = Planted { wrong: &[0, 1, 2], ..fastest_first() }.first_load().unwrap_err();
    assert!(error.to_string().contains("no Q4_K mat-vec kernel passes"), "{error}");
}

#[test]
fn strictly_a_wrong_variant_is_an_error() {
    let folder = TempDir::new().unwrap();
    let planted = Planted { wrong: &[1], ..Planted::taking([1.0; 3]) };
    let store = store_in(&folder);
    let chosen = block_on(Chooser::new(&planted, &store, Effort::Load, true).choose(&card(Class::Discrete), &ROLES));
    assert!(chosen.unwrap_err().to_string().contains("(float, large) failed its self-check: planted"));
}

#[test]
fn a_choice_is_kept_until_a_thorough_search() {
    let folder = TempDir::new().unwrap();
    let store = store_in(&folder);
    assert_eq!(Planted::taking([3.0, 1.0, 2.0]).choose(&store, Effort::Load).unwrap(), [1, 1]);
    let changed = Planted::taking([3.0, 2.0, 1.0]);
    assert_eq!(changed.choose(&store, Effort::Load).unwrap(), [1, 1]);
    assert_eq!(changed.timed.get(), 0);
    assert_eq!(changed.choose(&store, Effort::Thorough).unwrap(), [2, 2]);
    assert_eq!(Planted::taking([1.0; 3]).choose(&store, Effort::Load).unwrap(), [2, 2]);
    // A stored choice is checked all the same.
    assert_eq!(Planted { wrong: &[2], ..Planted::default() }.choose(&store, Effort::Load).unwrap(), [0, 0]);
}

#[test]
fn what_there_is_no_time_for_takes_the_default_and_keeps_it() {
    let folder = TempDir::new().unwrap();
    let store = store_in(&folder);
    let slow = Planted { cost: SEARCH_TIME / 2, ..Planted::taking([3.0, 2.0, 1.0]) };
    assert_eq!(slow.choose(&store, Effort::Load).unwrap(), [1, 0]);
    assert_eq!(Planted::taking([3.0, 2.0, 1.0]).choose(&store, Effort::Load).unwrap(), [1, 0]);
    assert_eq!(slow.choose(&store, Effort::Thorough).unwrap(), [2, 2]);
}

#[test]
fn nothing_is_timed_on_a_software_adapter_or_without_a_store() {
    let planted = Planted::taking([3.0, 2.0, 1.0]);
    assert_eq!(planted.choose(&Store { root: None }, Effort::Load).unwrap(), [0, 0]);
    let folder = TempDir::new().unwrap();
    let store = store_in(&folder);
    let software = card(Class::Software);
    let choices = block_on(Chooser::new(&planted, &store, Effort::Load, false).choose(&software, &ROLES)).unwrap();
    assert_eq!(ROLES.map(|role| choices.of(role)), ROLES.map(|role| Choices::defaults(&software).of(role)));
    assert_eq!(planted.timed.get(), 0);
}

#[test]
fn a_driver_with_bad_subgroups_runs_without_them() {
    let planted = Planted { has_bad_subgroups: true, ..Planted::taking([1.0; 3]) };
    let mut chooser = Chooser::new(&planted, &Store { root: None }, Effort::Load, false);
    assert!(!block_on(chooser.choose(&card(Class::Discrete), &ROLES)).unwrap().features.has_subgroups());
}

/// The formulas must leave nearly all of the check's tolerance to the GPU.
#[test]
fn each_probe_gives_on_the_cpu_what_its_formula_expects() {
    const TOLERANCE: f32 = 0.003;
    let mut probes = vec![(Role::Gemm(Format::F16), false), (Role::Gemm(Format::Q4_K), true)];
    probes.extend(Format::ALL.map(|format| (Role::Matvec(format), format == Format::Q4_0)));
    for cache in [KvCache::F16, KvCache::Q8_0, KvCache::Q4_0] {
        for width in [8, 48, 64, 80] {
            let shape = HeadShape { cache, width, group: 3 };
            probes.extend([(Role::DecodeAttention(shape), false), (Role::PromptAttention(shape), false)]);
        }
    }
    for (role, is_routed) in probes {
        let mut probe = SelfCheck::new(role, is_routed);
        probe.sizes.truncate(1);
        let cpu = Isa::chosen().unwrap().open(NonZero::new(1), &probe.stacks).unwrap();
        let actual = block_on(trials::run(&probe, cpu)).unwrap().concat();
        let expected = block_on(probe.expected()).unwrap();
        assert_eq!(actual.len(), expected.len(), "{role}");
        let rms = (expected.iter().map(|x| x * x).sum::<f32>() / expected.len() as f32).sqrt();
        for (actual, expected) in actual.into_iter().zip(expected) {
            assert!((actual - expected).abs() <= TOLERANCE * (expected.abs() + rms), "{role}: {actual}, {expected}");
        }
    }
}

#[cfg(feature = "wgpu")]
mod on_wgpu {
    use super::*;
    use crate::{
        Backend, ErrorKind,
        backend::{
            gpu::{
                Gpu,
                tuning::{rival::ensure_beats_cpu, trials::DeviceTrials},
                variants::Arithmetic,
            },
            tests::bench::graph,
            wgpu::tests::{Plants, open_planted},
        },
        tests::is_available,
    };

    /// What the real checks choose for `role`, on a driver that miscompiles a piece of text.
    fn choices_with(edit: [&'static str; 2], role: Role) -> Result<Choices> {
        let gpu = open_planted(Plants { edit: Some(edit), ..Plants::default() }, &[])?;
        let store = Store { root: None };
        let trials = DeviceTrials { gpu: &*gpu, graphs: &[], store: &store, effort: Effort::Load };
        let mut profile = gpu.profile().clone();
        profile.vendor = Vendor::Mesa;
        block_on(Chooser::new(&trials, &store, Effort::Load, false).choose(&profile, &[role]))
    }

    #[test]
    fn the_self_check_catches_a_miscompiled_kernel() {
        if !is_available(Backend::Wgpu) {
            return;
        }
        let matvec = Role::Matvec(Format::Q4_0);
        let arithmetic = |edit| choices_with(edit, matvec).unwrap().of(matvec).arithmetic;
        assert_eq!(arithmetic(["nothing that a kernel has", ""]), Arithmetic::Int8);
        assert_eq!(arithmetic(["-ZERO * input_sum", "ZERO * input_sum"]), Arithmetic::Float);
        let inexact = ["vec4(scale_of_unit(unit))", "vec4(scale_of_unit(unit) * (1.0 + 1e-6 * f32(COLUMNS == 3u)))"];
        assert_eq!(arithmetic(inexact), Arithmetic::Float);

        let shuffles = choices_with(["subgroupShuffleXor(select(term.yw, term.xz, odd), 1u)", "term.xz"], matvec);
        assert!(!shuffles.unwrap().features.has_subgroups());

        let attention = Role::DecodeAttention(HeadShape { cache: KvCache::F16, width: 32, group: 2 });
        let error = choices_with(["exp(own.x - peak)", "1.0"], attention).unwrap_err();
        assert!(error.to_string().contains("no decode attention"), "{error}");
    }

    /// The race has some outcome, which is stored. A planted one then decides.
    #[test]
    fn auto_passes_over_a_gpu_that_the_cpu_beats() {
        if !is_available(Backend::Wgpu) {
            return;
        }
        let model = graph(32, |graph, x, random| {
            graph.layer = Some(0);
            graph.matmul(random.matrix(Format::Q4_0, 32, 32), None, x, None)
        });
        let gpu = open_planted(Plants::default(), &[]).unwrap();
        let folder = TempDir::new().unwrap();
        let store = store_in(&folder);
        let race = || block_on(ensure_beats_cpu(&*gpu, &Choices::defaults(gpu.profile()), &model, 1, &store));
        let key = ["race", &gpu.profile().identity, "Q4_0 1"];
        let outcome = race();
        assert_eq!(store.get(&key).unwrap(), if outcome.is_ok() { b"gpu" } else { b"cpu" });
        store.put(&key, b"gpu");
        race().unwrap();
        store.put(&key, b"cpu");
        assert_eq!(race().unwrap_err().kind(), ErrorKind::Unavailable);
    }
}
