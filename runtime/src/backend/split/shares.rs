//! What callers are told of a split.

use std::fmt;

/// How a model is split between a GPU and the CPU. It prints as a phrase, such as `3 of 28 layers on the CPU`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Split {
    /// The model's layers, without an MTP head.
    pub layers: usize,
    /// The first so many layers run on the CPU.
    pub cpu_layers: usize,
    /// The experts of the first so many layers run on the CPU. It is 0 for a dense model.
    pub cpu_expert_layers: usize,
    /// The bytes of the weights that the GPU has.
    pub gpu_weight_bytes: u64,
    /// The bytes of the weights that the CPU has.
    pub cpu_weight_bytes: u64,
}

impl fmt::Display for Split {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let &Self { layers, cpu_layers, cpu_expert_layers, .. } = self;
        let moves_more_experts = cpu_expert_layers > cpu_layers;
        let share = match cpu_layers {
            0 if moves_more_experts => format!("the experts of {cpu_expert_layers} of {layers} layers"),
            0 => "the embedding".to_owned(),
            _ if moves_more_experts => format!("{cpu_layers} of {layers} layers and all experts"),
            _ => format!("{cpu_layers} of {layers} layers"),
        };
        write!(formatter, "{share} on the CPU")
    }
}
