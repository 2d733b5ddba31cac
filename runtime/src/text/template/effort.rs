//! How much a model reasons before it answers.

/// How much a model reasons before it answers. These are the levels of OpenAI's API, from the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ReasoningEffort {
    /// The model answers without reasoning.
    None,
    /// `minimal`
    Minimal,
    /// `low`
    Low,
    /// `medium`
    Medium,
    /// `high`
    High,
    /// `xhigh`
    XHigh,
    /// `max`
    Max,
}

/// What templates call each level, in the order of [`ReasoningEffort`].
const NAMES: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

impl ReasoningEffort {
    /// The names of the levels that could stand for this one, from its own on. Of two as near, the higher is first.
    pub(super) fn names_by_nearness(self) -> impl Iterator<Item = &'static str> {
        let asked = self as usize;
        let mut levels = vec![asked];
        for distance in 1..NAMES.len() {
            levels.push(asked + distance);
            // Less effort must not turn into none.
            levels.extend(asked.checked_sub(distance).filter(|&lower| lower > Self::None as usize));
        }
        levels.into_iter().filter_map(|level| NAMES.get(level).copied())
    }
}
