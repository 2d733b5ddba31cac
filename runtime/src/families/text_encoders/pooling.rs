//! How the rows of a text's tokens become one row.

use crate::{
    Result,
    error::{ensure, error},
    metadata::Metadata,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    First,
    Last,
    Max,
    Mean,
    /// The sum, divided by the root of the number of tokens.
    MeanByRoot,
    /// A mean in which the n-th token weighs n.
    WeightedMean,
}

/// Each mode with its name in `pooling_mode`, and with the flag that older files have for it. Those join their modes
/// in this order.
const MODES: [(Mode, &str, &str); 6] = [
    (Mode::First, "cls", "pooling_mode_cls_token"),
    (Mode::Max, "max", "pooling_mode_max_tokens"),
    (Mode::Mean, "mean", "pooling_mode_mean_tokens"),
    (Mode::MeanByRoot, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Mode::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Mode::Last, "lasttoken", "pooling_mode_lasttoken"),
];

pub(crate) struct Pooling {
    /// Their results are joined. There is at least one.
    modes: Vec<Mode>,
    /// Whether the tokens of a named prompt are pooled too.
    pub includes_prompt: bool,
}

impl Pooling {
    pub(super) fn new(mode: Mode) -> Self {
        Self { modes: vec![mode], includes_prompt: true }
    }

    /// From the settings of sentence-transformers' module, in either spelling.
    pub(super) fn read(config: &Metadata) -> Result<Self> {
        const KEY: &str = "pooling_mode";
        let origin = &config.origin;
        let names: Vec<&str> = match config.values.get(KEY) {
            Some(list) if list.is_array() => config.require(KEY)?,
            _ => config.get(KEY)?.into_iter().collect(),
        };
        ensure!(names.len() <= MODES.len(), InvalidModel, "{origin}: {KEY} lists more modes than there are");

        let mut modes = Vec::new();
        for name in &names {
            let known = MODES.iter().find(|(_, known, _)| known == name).map(|&(mode, ..)| mode);
            modes.push(known.ok_or_else(|| error!(Unsupported, "{origin}: {KEY} = {name} is not supported"))?);
        }
        for (mode, _, flag) in MODES {
            if names.is_empty() && config.get(flag)?.unwrap_or(false) {
                modes.push(mode);
            }
        }
        if modes.is_empty() {
            modes.push(Mode::Mean);
        }
        Ok(Self { modes, includes_prompt: config.get("include_prompt")?.unwrap_or(true) })
    }

    /// The width of the result, for rows of `width`.
    pub(super) fn width(&self, width: usize) -> usize {
        self.modes.len() * width
    }

    /// Whether it takes one token's row, so that the device need not give the others.
    pub(super) fn picks(&self) -> bool {
        matches!(self.modes[..], [Mode::First | Mode::Last])
    }

    /// That token, of a text of `length` tokens whose first `skipped` do not count.
    pub fn picked(&self, length: usize, skipped: usize) -> Option<usize> {
        match self.modes[..] {
            [Mode::First] => Some(skipped),
            [Mode::Last] => Some(length - 1),
            _ => None,
        }
    }

    /// Pools what the device has given for a text: the [picked](Self::picked) row, or else more rows than `skipped`.
    pub fn apply(&self, rows: &[f32], width: usize, skipped: usize) -> Vec<f32> {
        if self.picks() {
            return rows.to_vec();
        }
        let counted = &rows[skipped * width..];
        self.modes.iter().flat_map(|mode| mode.apply(counted, width, skipped)).collect()
    }
}

impl Mode {
    /// `rows` follow `skipped` others.
    fn apply(self, rows: &[f32], width: usize, skipped: usize) -> Vec<f32> {
        let count = rows.len() / width;
        match self {
            Self::First => rows[..width].to_vec(),
            Self::Last => rows[rows.len() - width..].to_vec(),
            Self::Max => maxima(rows, width),
            Self::Mean => weighted_sum(rows, width, |_| 1.0 / count as f64),
            Self::MeanByRoot => weighted_sum(rows, width, |_| 1.0 / (count as f64).sqrt()),
            Self::WeightedMean => {
                let weight = |index| (skipped + index + 1) as f64;
                let total: f64 = (0..count).map(weight).sum();
                weighted_sum(rows, width, |index| weight(index) / total)
            }
        }
    }
}

fn maxima(rows: &[f32], width: usize) -> Vec<f32> {
    let mut maxima = rows[..width].to_vec();
    for row in rows.chunks_exact(width) {
        for (maximum, &value) in maxima.iter_mut().zip(row) {
            *maximum = maximum.max(value);
        }
    }
    maxima
}

fn weighted_sum(rows: &[f32], width: usize, weight_of: impl Fn(usize) -> f64) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for (index, row) in rows.chunks_exact(width).enumerate() {
        let weight = weight_of(index);
        for (sum, &value) in sums.iter_mut().zip(row) {
            *sum += weight * f64::from(value);
        }
    }
    sums.into_iter().map(|sum| sum as f32).collect()
}
