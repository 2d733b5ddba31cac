//! The rules by which a variant is chosen. They know nothing of how one is checked or timed.

use std::time::Duration;

use tokmill_shaders::Features;

use super::super::{
    profile::{Class, Profile},
    store::Store,
    variants::{Choices, Role, Variant},
};
use crate::{
    Result,
    backend::{Effort, Timing},
    error::{bail, ensure},
    sort::sort_by_key,
};

/// How long a load may search, beyond checking the kernels that it will run.
pub(super) const SEARCH_TIME: Duration = Duration::from_secs(2);
/// A variant must take less than this share of the best time so far, or noise would decide.
const MARGIN: f64 = 0.95;

/// Runs the variant that `choices` has for a role.
pub(super) trait Trials {
    async fn check(&self, choices: &Choices, role: Role) -> Result<Verdict>;
    async fn time(&self, choices: &Choices, role: Role) -> Result<Measurement>;
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Sound,
    /// Its results are right, but a column's bits depend on the number of columns.
    Inexact,
    Wrong(String),
}

/// The time that one op takes, and the bytes that it reads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measurement {
    pub seconds: f64,
    pub bytes: u64,
}

pub(super) struct Chooser<'a, T> {
    trials: &'a T,
    store: &'a Store,
    effort: Effort,
    /// Whether a variant that fails its check is an error.
    is_strict: bool,
    pub timings: Vec<Timing>,
}

impl Verdict {
    fn fault(&self) -> Option<&str> {
        match self {
            Self::Sound => None,
            Self::Inexact => Some("a column's bits depend on the number of columns"),
            Self::Wrong(fault) => Some(fault),
        }
    }
}

impl<'a, T: Trials> Chooser<'a, T> {
    pub fn new(trials: &'a T, store: &'a Store, effort: Effort, is_strict: bool) -> Self {
        Self { trials, store, effort, is_strict, timings: Vec::new() }
    }

    pub async fn choose(&mut self, profile: &Profile, roles: &[Role]) -> Result<Choices> {
        let mut choices = self.first_sound(profile, roles).await?;
        // Times on a software adapter say nothing, so it keeps its defaults, and is timed only on request.
        let is_software = profile.class == Class::Software;
        let deadline = self.trials.now() + SEARCH_TIME;
        for &role in roles {
            let key = ["choice", &profile.identity, &role.to_string()];
            // Where nothing can be stored, a search would give other replies on each run.
            let mut is_new = !is_software && self.store.get(&key).is_none();
            if is_new {
                is_new = self.store.put(&key, choices.of(role).to_string().as_bytes());
            }
            if is_new || self.effort == Effort::Thorough {
                let fastest = self.fastest(&choices, role, deadline).await?;
                if !is_software && self.store.put(&key, fastest.to_string().as_bytes()) {
                    choices = choices.with(role, fastest);
                }
            }
            self.timing(role, choices.of(role)).chosen = true;
        }
        Ok(choices)
    }

    /// A sound variant for every role. If there is none for one, the driver's subgroups are the first suspect.
    async fn first_sound(&mut self, profile: &Profile, roles: &[Role]) -> Result<Choices> {
        let mut choices = Choices::defaults(profile);
        let mut waiting = roles.iter();
        while let Some(&role) = waiting.next() {
            if let Some(variant) = self.first_sound_for(&choices, role).await? {
                choices = choices.with(role, variant);
            } else if choices.features.has_subgroups() {
                log::warn!("no {role} kernel is right on {}, so all are tried without subgroups", profile.name);
                choices = Choices::defaults(profile);
                choices.features = Features { subgroup_lanes: 1, matrices: None, ..profile.features };
                waiting = roles.iter();
                self.timings.clear();
            } else {
                bail!(Device, "no {role} kernel passes its self-check on {}", profile.name);
            }
        }
        Ok(choices)
    }

    /// The stored choice, or else the vendor's default, or else the next. An inexact one is the last resort.
    async fn first_sound_for(&mut self, choices: &Choices, role: Role) -> Result<Option<Variant>> {
        let stored = self.store.get(&["choice", &choices.profile.identity, &role.to_string()]);
        let mut variants = choices.variants(role);
        sort_by_key(&mut variants, |variant| stored.as_deref() != Some(variant.to_string().as_bytes()));
        let mut inexact = None;
        for variant in variants {
            match self.check(choices, role, variant).await? {
                Verdict::Sound => return Ok(Some(variant)),
                Verdict::Inexact => inexact = inexact.or(Some(variant)),
                Verdict::Wrong(_) => {}
            }
        }
        if inexact.is_some() {
            log::warn!("no {role} kernel is exact here, so drafts and batching may change a reply");
        }
        Ok(inexact)
    }

    /// The fastest of the variant that `choices` has and those that there is time for.
    async fn fastest(&mut self, choices: &Choices, role: Role, deadline: Duration) -> Result<Variant> {
        let first = choices.of(role);
        let mut variants = choices.variants(role);
        sort_by_key(&mut variants, |&variant| variant != first);
        let mut fastest = first;
        let mut least_seconds = f64::INFINITY;
        for variant in variants {
            if self.effort == Effort::Load && self.trials.now() >= deadline {
                break;
            }
            let has_failed = self.timing(role, variant).fault.is_some();
            if variant != first && (has_failed || self.check(choices, role, variant).await? != Verdict::Sound) {
                continue;
            }
            let Measurement { seconds, bytes } = self.trials.time(&choices.clone().with(role, variant), role).await?;
            let timing = self.timing(role, variant);
            timing.seconds = Some(seconds);
            timing.bytes = bytes;
            if seconds < MARGIN * least_seconds {
                fastest = variant;
                least_seconds = seconds;
            }
        }
        Ok(fastest)
    }

    async fn check(&mut self, choices: &Choices, role: Role, variant: Variant) -> Result<Verdict> {
        let verdict = self.trials.check(&choices.clone().with(role, variant), role).await?;
        if let Some(fault) = verdict.fault() {
            let message = format!("the {role} kernel ({variant}) failed its self-check: {fault}");
            ensure!(!self.is_strict, Device, "{message}");
            log::warn!("{message}; `tokmill tune` checks it again");
            self.timing(role, variant).fault = Some(fault.to_owned());
        }
        Ok(verdict)
    }

    /// The row of the report for a variant.
    fn timing(&mut self, role: Role, variant: Variant) -> &mut Timing {
        let kernel = role.to_string();
        let variant = variant.to_string();
        let known = self.timings.iter().position(|timing| timing.kernel == kernel && timing.variant == variant);
        let index = known.unwrap_or_else(|| {
            let last_of_kernel = self.timings.iter().rposition(|timing| timing.kernel == kernel);
            let index = last_of_kernel.map_or(self.timings.len(), |last| last + 1);
            self.timings.insert(index, Timing { kernel, variant, chosen: false, fault: None, seconds: None, bytes: 0 });
            index
        });
        &mut self.timings[index]
    }
}
