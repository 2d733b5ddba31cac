//! Summaries of repeated timings.

use serde::Serialize;

/// There must be at least one value.
pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// The geometric mean of paired ratios, with its 95% interval.
#[derive(Serialize)]
pub struct Ratio {
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    /// Student's t interval on the logarithms of the ratios. There must be at least two pairs.
    pub fn of_pairs(on: &[f64], off: &[f64]) -> Self {
        let logs: Vec<_> = on.iter().zip(off).map(|(on, off)| (on / off).ln()).collect();
        let count = logs.len() as f64;
        let freedom = logs.len() - 1;
        let mean = logs.iter().sum::<f64>() / count;
        let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / freedom as f64;
        let margin = students_t_95(freedom) * (variance / count).sqrt();
        Self { ratio: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() }
    }
}

/// The two-sided 95% point of Student's t distribution, for one degree of freedom or more.
fn students_t_95(freedom: usize) -> f64 {
    const TABLE: [f64; 9] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
    if let Some(&listed) = TABLE.get(freedom - 1) {
        return listed;
    }
    // Past the table, two terms of the series in 1 / freedom are right to three figures.
    let freedom = freedom as f64;
    1.96 + 2.372 / freedom + 2.823 / freedom.powi(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        // The logarithms 0.1, 0.2 and 0.3 have a mean of 0.2 and a standard error of 0.1 / √3.
        let Ratio { ratio, low, high } = Ratio::of_pairs(&[0.1f64, 0.2, 0.3].map(|log| 2.0 * log.exp()), &[2.0; 3]);
        for (actual, log) in [(ratio, 0.2), (low, -0.0484), (high, 0.4484)] {
            assert!((actual.ln() - log).abs() < 1e-4, "{actual}");
        }
    }
}
