//! Jinja as transformers sets it up, with limits that make an untrusted template safe to run.

use std::{
    cell::Cell,
    collections::BTreeMap,
    panic::catch_unwind,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Value,
    machinery::{eval, get_compiled_template, make_string_output},
    syntax::SyntaxConfig,
    value::{Serde, ValueKind},
};

use super::{bytecode, guards, preprocess::preprocess, strftime::strftime_now, tojson::tojson};
use crate::{
    Result,
    error::{bail, ensure, error},
};

const MAX_SOURCE_BYTES: usize = 256 << 10;
/// One unit of fuel pays for an instruction or for 64 bytes of data, so fuel bounds both time and memory.
const BASE_FUEL: u64 = 1_000_000;
const FUEL_PER_INPUT_BYTE: u64 = 8;
/// Gemma 4's and gpt-oss's templates walk the other messages for each message.
const FUEL_PER_PAIR_OF_MESSAGES: u64 = 16;
/// Fuel also buys memory, so this many messages are the most that count in pairs.
const MAX_PAIRED_MESSAGES: usize = 2048;
const BASE_OUTPUT_BYTES: usize = 1 << 20;
const OUTPUT_BYTES_PER_INPUT_BYTE: usize = 8;
/// Sets the time limit, which stops the walks that fuel does not pay for. Burning the fuel is tens of times faster.
const NANOSECONDS_PER_FUEL: u64 = 3000;
const RECURSION_LIMIT: usize = 200;

/// What one rendering may use.
struct Limits {
    fuel: u64,
    time: Duration,
    /// Bounds the output, and each list or map.
    bytes: usize,
}

impl Limits {
    /// The limits grow with the conversation, so that a long one is never refused for its length.
    fn for_input(variables: &serde_json::Value) -> Self {
        let input_bytes = variables.to_string().len();
        let messages = variables["messages"].as_array().map_or(0, Vec::len).min(MAX_PAIRED_MESSAGES) as u64;
        let pairs = messages * messages / 2;
        let fuel = BASE_FUEL + FUEL_PER_INPUT_BYTE * input_bytes as u64 + FUEL_PER_PAIR_OF_MESSAGES * pairs;
        Self {
            fuel,
            time: Duration::from_nanos(fuel * NANOSECONDS_PER_FUEL),
            bytes: input_bytes.saturating_mul(OUTPUT_BYTES_PER_INPUT_BYTE).saturating_add(BASE_OUTPUT_BYTES),
        }
    }
}

/// As much fuel as one rendering may use, shared among several. It stops none of them, and only keeps the count.
#[derive(Default)]
pub(super) struct Budget {
    /// The sum of the fractions of their own limits that the renderings have used.
    spent: Cell<f64>,
}

impl Budget {
    pub fn is_spent(&self) -> bool {
        self.spent.get() >= 1.0
    }
}

/// Renders `source` with the members of `variables`, a JSON object, as its variables.
pub(crate) fn render_template(source: &str, variables: &serde_json::Value) -> Result<String> {
    render_and_charge(source, variables, &Budget::default())
}

/// As [`render_template`]. The fuel counts against `budget`, even if the rendering fails.
pub(super) fn render_and_charge(source: &str, variables: &serde_json::Value, budget: &Budget) -> Result<String> {
    ensure!(variables.is_object(), InvalidInput, "a template's variables must be a JSON object");
    ensure!(source.len() <= MAX_SOURCE_BYTES, Template, "the chat template is too large: {} bytes", source.len());
    let limits = Limits::for_input(variables);

    let fuel_used = Arc::new(AtomicU64::new(0));
    let outcome = catch_unwind(|| render(source, variables, &limits, fuel_used.clone()));
    budget.spent.update(|spent| spent + fuel_used.load(Ordering::Relaxed) as f64 / limits.fuel as f64);
    let Ok(rendered) = outcome else {
        bail!(Template, "the chat template made its engine fail");
    };
    let prompt = rendered.map_err(explain)?;
    ensure!(prompt.len() <= limits.bytes, Template, "the chat template's output is too large: {} bytes", prompt.len());
    Ok(prompt)
}

/// Fails unless `source` is Jinja, within the limits on a source.
pub(super) fn check_syntax(source: &str) -> Result<()> {
    // A template may refuse to render without messages, which says nothing of its syntax.
    match render_template(source, &serde_json::Map::new().into()) {
        Err(error) if kind_of_cause(&error).is_none_or(|kind| kind == ErrorKind::SyntaxError) => Err(error),
        _ => Ok(()),
    }
}

fn render(
    source: &str,
    variables: &serde_json::Value,
    limits: &Limits,
    fuel_used: Arc<AtomicU64>,
) -> Result<String, Error> {
    let mut environment = environment(limits.fuel)?;
    guards::install(&mut environment, limits.bytes, limits.time, fuel_used)?;
    let source = preprocess(source, environment.syntax())?;
    let template = environment.template_from_named_str("template", &source)?;
    let program = bytecode::with_checks(&get_compiled_template(&template).instructions);

    let variables = Serde(variables).into();
    // The code of a block has no checks, so it must not be reachable.
    let no_blocks = BTreeMap::new();
    let mut text = String::new();
    eval(&environment, &program, variables, &no_blocks, &mut make_string_output(&mut text), AutoEscape::None)?;
    Ok(text)
}

fn environment<'a>(fuel: u64) -> Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_debug(false);
    environment.set_fuel(Some(fuel));
    environment.set_recursion_limit(RECURSION_LIMIT);
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        guards::pay_for_method(state, value, method, arguments)?;
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", strftime_now);
    environment.add_filter("tojson", tojson);
    // In Python, None cannot be iterated, and strings and dicts count as sequences.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::String | ValueKind::Map | ValueKind::Undefined)
    });
    Ok(environment)
}

fn raise_exception(message: &Value) -> Result<Value, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message.to_string()))
}

/// Whether a rendering failed because it ran out of fuel or time.
pub(crate) fn is_exhausted(error: &crate::Error) -> bool {
    kind_of_cause(error) == Some(ErrorKind::OutOfFuel)
}

/// The kind of the engine's own error, if that is the cause.
fn kind_of_cause(error: &crate::Error) -> Option<ErrorKind> {
    Some(std::error::Error::source(error)?.downcast_ref::<Error>()?.kind())
}

fn explain(cause: Error) -> crate::Error {
    let error = match (cause.kind(), cause.detail()) {
        (ErrorKind::OutOfFuel, _) => error!(Template, "the chat template takes too much time or memory"),
        (ErrorKind::InvalidOperation, Some(detail)) => {
            error!(Template, "the chat template failed on line {}: {detail}", cause.line().unwrap_or(1))
        }
        _ => error!(Template, "the chat template is faulty: {cause}"),
    };
    error.with_source(cause)
}
