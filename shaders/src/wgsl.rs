//! The WGSL kernels, and the means to specialise one.
//!
//! A source is WGSL with a little Jinja, in which a line that starts with `#` is a statement. The template only chooses
//! parts and sets constants. A line that starts with `@bind` declares the next binding of group 0.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::LazyLock,
};

use minijinja::{AutoEscape, Environment, UndefinedBehavior, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{Access, file_named};

#[cfg(target_family = "wasm")]
use crate::compact::compacted as as_shipped;

#[cfg(not(target_family = "wasm"))]
macro_rules! as_shipped {
    ($text:expr) => {
        $text
    };
}

/// Pairs each name with the text of that template.
macro_rules! sources {
    ($($name:literal),+ $(,)?) => {
        [$(($name, as_shipped!(include_str!(concat!("../wgsl/", $name, ".wgsl"))))),+]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "attention_combine",
    "attention_decode",
    "attention_prompt",
    "block_scores",
    "conv",
    "count_submission",
    "delta",
    "dot",
    "embed",
    "gemm_float",
    "gemm_int8",
    "gemm_matrices",
    "group_experts",
    "map",
    "matvec_dense",
    "matvec_float",
    "matvec_int8",
    "penalize",
    "rope",
    "route",
    "sample",
    "sample_collect",
    "sample_histogram",
    "select",
    "transform",
    "parts/argmax",
    "parts/attention",
    "parts/block_scores",
    "parts/cache",
    "parts/codes_base3",
    "parts/codes_bytes",
    "parts/codes_codebook",
    "parts/codes_fields",
    "parts/dense_weights",
    "parts/epilogue",
    "parts/formula",
    "parts/four_rows",
    "parts/fresh_heads",
    "parts/from_half",
    "parts/functions",
    "parts/halves",
    "parts/heads",
    "parts/histogram",
    "parts/inputs",
    "parts/int8",
    "parts/int8_input",
    "parts/kernel",
    "parts/kth",
    "parts/mask",
    "parts/output",
    "parts/pages",
    "parts/quantize",
    "parts/quantized_weights",
    "parts/repair",
    "parts/sampling",
    "parts/scales",
    "parts/sinks",
    "parts/splits",
    "parts/stored_queries",
    "parts/sum",
    "parts/teams",
    "parts/thread_tiles",
    "parts/tiles",
];

/// What a device offers beyond core WebGPU. Kernels use each where it is present, and need none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Features {
    /// The fewest lanes that a subgroup can have: at least 4, or 1 if there are no subgroup operations.
    pub subgroup_lanes: u32,
    /// Whether there is `dot4I8Packed`.
    pub packed_dot: bool,
    /// Cooperative matrices of f16, with f32 sums.
    pub matrices: Option<Matrices>,
}

/// The cooperative matrices of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Matrices {
    /// The rows and columns of a matrix: 8 or 16.
    pub side: u32,
    /// The most lanes that a subgroup can have.
    pub most_lanes: u32,
}

impl Features {
    /// The features of core WebGPU alone.
    pub const NONE: Self = Self { subgroup_lanes: 1, packed_dot: false, matrices: None };

    /// Whether there are subgroup operations.
    pub fn has_subgroups(self) -> bool {
        self.subgroup_lanes > 1
    }
}

/// A template with its parameters. Equal ones render the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WgslKernel {
    name: &'static str,
    /// The parameters and the features as a pair in JSON, which is quicker to compare than the kernel is to render.
    parameters: String,
    has_subgroups: bool,
}

/// A specialised kernel. Its entry point is `main`.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// Its text, in plain WGSL.
    pub source: String,
    /// The name and use of each binding, in order.
    pub bindings: Vec<(String, Access)>,
}

/// A kernel does not exist, or its parameters do not suit it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its template failed.
    #[error("{0:#}")]
    Template(#[from] minijinja::Error),
    /// Its parameters are not a struct.
    #[error("{0}")]
    Parameters(#[from] serde_json::Error),
}

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut templates = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build();
    templates.set_syntax(syntax.unwrap_or_default());
    templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    templates.set_auto_escape_callback(|_| AutoEscape::None);
    templates.set_loader(|name| Ok(file_named(name, SOURCES).map(str::to_owned)));
    templates
});

/// A hash that changes with the text of any WGSL kernel.
pub fn fingerprint() -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(SOURCES)
}

impl WgslKernel {
    /// The kernel `name`, for a struct of parameters.
    pub fn new(name: &'static str, parameters: &impl Serialize, features: Features) -> Self {
        let parameters = serde_json::to_string(&(parameters, features)).unwrap_or_default();
        Self { name, parameters, has_subgroups: features.has_subgroups() }
    }

    /// Its file's name, without the extension.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its plain WGSL and its bindings.
    pub fn render(&self) -> Result<Rendered, Error> {
        let mut rendered = Rendered { source: String::new(), bindings: Vec::new() };
        // Browsers require this directive, and naga rejects it.
        if self.has_subgroups && cfg!(target_family = "wasm") {
            rendered.source += "enable subgroups;\n";
        }
        for line in self.expand_template()?.lines() {
            rendered.push_line(line);
        }
        Ok(rendered)
    }

    /// The template's output, which still has its `@bind` lines.
    fn expand_template(&self) -> Result<String, Error> {
        let (mut parameters, features): (Map<String, Value>, Value) = serde_json::from_str(&self.parameters)?;
        parameters.insert("features".into(), features);
        let template = TEMPLATES.get_template(self.name)?;
        Ok(template.render(Serde(&parameters))?)
    }
}

impl Rendered {
    /// Appends a line of a template's output, and gives it the next binding if it asks for one.
    fn push_line(&mut self, line: &str) {
        // Templates leave runs of empty lines, of which one is kept.
        if line.is_empty() && self.source.ends_with("\n\n") {
            return;
        }
        if let Some(declaration) = line.strip_prefix("@bind ") {
            self.source += &format!("@group(0) @binding({}) {declaration}", self.bindings.len());
            self.bindings.push(parse_binding(declaration));
        } else {
            self.source += line;
        }
        self.source.push('\n');
    }
}

/// The name and use in a declaration such as `var<storage, read> name: type;`.
fn parse_binding(declaration: &str) -> (String, Access) {
    let (space, rest) = declaration.split_once('>').unwrap_or_default();
    let access = match space {
        "var<uniform" => Access::Uniform,
        "var<storage, read" => Access::Read,
        _ => Access::ReadWrite,
    };
    let name = rest.split(':').next().unwrap_or_default().trim();
    (name.to_owned(), access)
}
