//! The WGSL kernels, and the means to specialise one.
//!
//! A source is a Jinja template in which a line that starts with `#` is a statement. Shapes and types are its
//! parameters, so a kernel sees them as constants, and loops over registers are unrolled before any driver can
//! decide otherwise. A line that starts with `@bind` declares the next binding of group 0.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

use crate::Access;

macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("../wgsl/", $name, ".wgsl")))),+]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "attention",
    "attention_combine",
    "block_scores",
    "conv",
    "delta",
    "dot",
    "embed",
    "gemm",
    "group_experts",
    "map",
    "matvec",
    "penalize",
    "rope",
    "route",
    "sample",
    "select",
    "parts/argmax",
    "parts/cache",
    "parts/epilogue",
    "parts/functions",
    "parts/kernel",
    "parts/kth",
    "parts/sum",
    "parts/totals",
    "parts/values",
    "parts/weights",
    "parts/window",
];

/// What a device offers beyond core WebGPU. Kernels use each where it is present, and need none.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Features {
    /// The `f16` type.
    pub f16: bool,
    /// Subgroup operations, on at least 4 lanes.
    pub subgroups: bool,
    /// `dot4I8Packed`.
    pub packed_dot: bool,
}

/// A specialised kernel. Its entry point is `main`.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Plain WGSL.
    pub source: String,
    /// The name and use of each binding, in order.
    pub bindings: Vec<(String, Access)>,
}

/// A kernel does not exist, or its parameters do not suit it.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(#[from] minijinja::Error);

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.set_syntax(
        SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build().unwrap_or_default(),
    );
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates
        .set_loader(|name| Ok(SOURCES.iter().find(|(known, _)| *known == name).map(|(_, source)| source.to_string())));
    templates
});

/// Specialises the kernel `name` with a JSON object of parameters.
pub fn specialize(name: &str, parameters: &serde_json::Value, features: Features) -> Result<Kernel, Error> {
    let mut parameters = parameters.clone();
    parameters["features"] = serde_json::json!(features);
    let mut kernel = Kernel { source: String::new(), bindings: Vec::new() };
    // Browsers require this directive, and naga rejects it.
    if features.subgroups && cfg!(target_family = "wasm") {
        kernel.source += "enable subgroups;\n";
    }
    if features.f16 {
        kernel.source += "enable f16;\n";
    }
    for line in TEMPLATES.get_template(name)?.render(Serde(&parameters))?.lines() {
        match line.strip_prefix("@bind ") {
            Some(declaration) => {
                kernel.source += &format!("@group(0) @binding({}) {declaration}", kernel.bindings.len());
                kernel.bindings.push(binding(declaration));
            }
            None => kernel.source += line,
        }
        kernel.source.push('\n');
    }
    Ok(kernel)
}

/// The name and use in `var<storage, read> name: type;`.
fn binding(declaration: &str) -> (String, Access) {
    let (space, rest) = declaration.split_once('>').unwrap_or_default();
    let access = match space {
        "var<uniform" => Access::Uniform,
        "var<storage, read" => Access::Read,
        _ => Access::ReadWrite,
    };
    (rest.split(':').next().unwrap_or_default().trim().to_owned(), access)
}
