//! Descriptions of what a step runs, for `tokmill plan`.

use serde::Serialize;

use crate::{
    plan::{Node, Op, Plan, Type, Value},
    weights::Stack,
};

/// A kernel as a GPU's compiler gets it.
#[derive(Clone, Debug, Serialize)]
pub struct KernelSource {
    /// Its name, which is also that of its file.
    pub name: &'static str,
    /// `wgsl`, `cuda` or `metal`.
    pub language: &'static str,
    /// The text.
    pub source: String,
}

/// One kernel launch of a step.
#[derive(Clone, Debug, Serialize)]
pub struct Dispatch {
    /// What it does.
    pub kernel: String,
    /// Which of the kernel's variants the device has chosen, if it has several.
    pub variant: Option<String>,
    /// `None` before the first layer and after the last.
    pub layer: Option<usize>,
    /// The matrices that it reads, named as in the file.
    pub weights: Vec<String>,
    /// The bytes of those matrices that one token reads, before the CPU expands any ternary ones.
    pub weight_bytes: u64,
    /// Whether a CUDA or Metal kernel runs in the place of the WGSL one.
    pub hand_written: bool,
    pub(super) outputs: Vec<Written>,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Written {
    #[serde(rename = "type")]
    kind: &'static str,
    width: usize,
}

impl Dispatch {
    /// A dispatch that does all of `node`.
    pub(super) fn of(node: &Node, plan: &Plan, stacks: &[Stack]) -> Self {
        let (stack, weight_bytes) = match &node.op {
            Op::Embed(op) => (Some(&stacks[op.stack]), 0),
            Op::Matmul(op) => {
                let stack = &stacks[op.stack];
                let used = op.experts.map_or(1, |experts| experts.width);
                (Some(stack), stack.bytes() / stack.experts() as u64 * used as u64)
            }
            _ => (None, 0),
        };
        let written = |value: Value| Written { kind: plan.graph.type_of(value).name(), width: value.width };
        let quantizes =
            matches!(&node.op, Op::Map(op) if op.rotation.is_none() && plan.graph.type_of(op.output) == Type::Q8);
        Self {
            kernel: if quantizes { "quantize" } else { node.op.name() }.to_owned(),
            variant: None,
            layer: node.layer,
            weights: stack.map(Stack::names).unwrap_or_default(),
            weight_bytes,
            hand_written: false,
            outputs: node.op.outputs().into_iter().map(written).collect(),
        }
    }

    /// The type and width of each value that it writes, such as `f16[1536]`.
    pub fn outputs(&self) -> Vec<String> {
        self.outputs.iter().map(|Written { kind, width }| format!("{kind}[{width}]")).collect()
    }
}
