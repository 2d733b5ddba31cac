//! The memory that all models share, and which of them must go to make room.

use std::time::Instant;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tokmill::Footprint;

use super::{ModelOptions, catalog::Offer};

/// The default, in percent of the memory that is free at the start.
const DEFAULT_PERCENT: u64 = 80;
/// The default where no one tells how much is free.
const BLIND_BYTES: u64 = 8 << 30;
/// Beside other models, a cache does not grow into the last so many percent only to keep old prefixes.
const RESERVED_PERCENT: u64 = 25;

#[derive(Clone, Copy)]
pub struct Budget {
    pub bytes: u64,
    /// The operator has set it. The default does not bind a model that is alone, which may be split over two memories.
    pub is_strict: bool,
}

/// What a model counts for, from the start of its load until it is gone.
#[derive(Clone, Copy)]
pub struct Charge {
    fixed: u64,
    /// Its cache can grow so far whatever the others take.
    assured: u64,
    /// What its cache and its vision tower have been granted.
    pub granted: u64,
}

impl Charge {
    pub fn bytes(self) -> u64 {
        self.fixed.saturating_add(self.assured.max(self.granted))
    }
}

impl Budget {
    pub async fn choose(options: &ModelOptions, offers: &[Offer]) -> Result<Self> {
        if let Some(bytes) = options.memory {
            return Ok(Self { bytes, is_strict: true });
        }
        // Whoever names one model for each task means to use them together.
        let has_choice = options.offers_cache() || offers.iter().any(|offer| offer.is_listed && !offer.loads_at_start);
        if !has_choice {
            return Ok(Self { bytes: u64::MAX, is_strict: false });
        }
        let free = options.load.builder_of("".as_ref()).free_memory().await?;
        let bytes = free.map_or(BLIND_BYTES, |free| free / 100 * DEFAULT_PERCENT);
        tracing::info!("the models share {} of memory; --memory sets another budget", HumanBytes(bytes));
        Ok(Self { bytes, is_strict: false })
    }

    /// The most that a model's cache could ever be granted, if there is such a limit.
    pub fn most_for_cache(self, footprint: Footprint) -> Option<u64> {
        self.is_strict.then(|| self.bytes.saturating_sub(footprint.fixed))
    }

    pub fn check(self, footprint: Footprint) -> Result<()> {
        ensure!(
            self.most_for_cache(footprint) != Some(0),
            "its weights and activations take {}, and --memory allows {}",
            HumanBytes(footprint.fixed),
            HumanBytes(self.bytes)
        );
        Ok(())
    }

    pub fn first_charge(self, footprint: Footprint) -> Charge {
        let assured = footprint.assured_state.min(self.most_for_cache(footprint).unwrap_or(u64::MAX));
        Charge { fixed: footprint.fixed, assured, granted: 0 }
    }

    /// The bytes by which a `total` for all models would be too much.
    pub fn excess(self, total: u64, is_alone: bool, is_needed: bool) -> u64 {
        match (is_alone, is_needed) {
            (true, _) if !self.is_strict => 0,
            (false, false) => total.saturating_sub(self.bytes - self.bytes / 100 * RESERVED_PERCENT),
            _ => total.saturating_sub(self.bytes),
        }
    }
}

/// A loaded model that could make room.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub index: usize,
    pub bytes: u64,
    pub is_busy: bool,
    pub is_leaving: bool,
    pub last_used: Instant,
}

/// The models that have to go to free so many bytes, or all if that is not enough.
///
/// Idle ones go first, from the one that was used longest ago. One stays if those after it make enough room without it.
pub fn victims(mut candidates: Vec<Candidate>, wanted: u64) -> Vec<Candidate> {
    candidates.sort_by_key(|model| (model.is_busy, !model.is_leaving, model.last_used));
    let mut freed: u64 = candidates.iter().map(|model| model.bytes).sum();
    for place in (0..candidates.len()).rev() {
        if freed - candidates[place].bytes >= wanted {
            freed -= candidates.remove(place).bytes;
        }
    }
    candidates
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Each model is its size and whether it is busy. They were last used in their order.
    fn victims_among(models: &[(u64, bool)], wanted: u64) -> Vec<usize> {
        let start = Instant::now();
        let candidate = |(index, &(bytes, is_busy))| {
            let last_used = start + Duration::from_secs(index as u64);
            Candidate { index, bytes, is_busy, is_leaving: false, last_used }
        };
        victims(models.iter().enumerate().map(candidate).rev().collect(), wanted).iter().map(|it| it.index).collect()
    }

    #[test]
    fn the_fewest_and_oldest_idle_models_go() {
        assert_eq!(victims_among(&[(5, false), (5, false), (5, false)], 5), [0]);
        assert_eq!(victims_among(&[(5, false), (5, false), (5, false)], 6), [0, 1]);
        assert_eq!(victims_among(&[(1, false), (9, false), (9, false)], 5), [1]);
        assert_eq!(victims_among(&[(9, true), (3, false), (3, false)], 5), [1, 2]);
        assert_eq!(victims_among(&[(9, true), (3, false)], 5), [0]);
        assert_eq!(victims_among(&[(9, true), (3, false)], 99), [1, 0]);
        assert!(victims_among(&[(9, false)], 0).is_empty());
    }

    #[test]
    fn old_prefixes_leave_a_reserve_and_only_a_set_budget_binds_a_lone_model() {
        let set = Budget { bytes: 1000, is_strict: true };
        assert_eq!([set.excess(900, false, true), set.excess(900, false, false)], [0, 150]);
        assert_eq!([set.excess(900, true, false), set.excess(1200, true, true)], [0, 200]);
        assert_eq!(Budget { is_strict: false, ..set }.excess(1200, true, true), 0);
    }
}
