//! The hand-written kernels that can take a launch's place. Each binds its twin's memory, and has its own grid.

mod attention;
mod matmul;
mod rotation;

use std::{fmt, sync::Arc};

pub(in crate::backend) use attention::AttentionKind;
pub(in crate::backend) use matmul::MatmulKind;
use tokmill_shaders::{HandWritten, Variant};

use super::Groups;
use crate::plan::{Map, Type, Value};

/// Threads in a group, where the kernel's shape does not decide that.
const THREADS: usize = 128;

pub(in crate::backend) struct Native {
    pub variant: Variant,
    /// The kernel's `Arguments` struct.
    pub arguments: Arc<[u32]>,
    pub groups: Groups,
    pub subject: Subject,
}

/// What the self-check needs to know to run a kernel on other data.
pub(in crate::backend) enum Subject {
    Matmul(MatmulKind),
    Attention(AttentionKind),
    /// With the values that it reads, and their types.
    Rotation(Map, Vec<(Value, Type)>),
}

impl Native {
    /// Names the variants that are checked together: a mat-vec's for 1 to 4 columns, or else just this one.
    pub fn family(&self) -> String {
        format!("{} {:?}", self.subject, self.first_of_family())
    }

    pub fn first_of_family(&self) -> Variant {
        let mut variant = self.variant.clone();
        if variant.kernel == HandWritten::Matvec {
            variant.macros.iter_mut().filter(|(name, _)| *name == "COLUMNS").for_each(|(_, value)| *value = "1".into());
        }
        variant
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Matmul(MatmulKind { format, input, routed, width, .. }) => {
                let rows = if *routed { "experts" } else { "weights" };
                write!(formatter, "{format:?} {rows} and {input:?} input (tried at a width of {width})")
            }
            Self::Attention(AttentionKind { cache, width, masked, .. }) => {
                write!(formatter, "{cache:?} heads of {width}{}", if *masked { " with a mask" } else { "" })
            }
            Self::Rotation(op, _) => write!(formatter, "rows of {}", op.output.width),
        }
    }
}

/// `macros![NAME: value, …]` lists the macros of a variant.
macro_rules! macros {
    ($($name:ident: $value:expr),+ $(,)?) => {
        vec![$((stringify!($name), $value.to_string())),+]
    };
}

use macros;

/// As `simt/values.h` numbers them.
fn type_code(kind: Type) -> u32 {
    match kind {
        Type::F16 => 1,
        Type::F32 | Type::U32 => 2,
        Type::Q8 => 3,
    }
}
