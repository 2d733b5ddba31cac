//! Bounds on a template's values, and on the time that it takes to walk them.
//!
//! minijinja's fuel pays for making a value, but not for printing, comparing or dropping it. A template can cheaply
//! make one that is deep enough to overflow the stack, or that shares its parts until a walk over it never ends. So
//! after each instruction that makes or walks a value, its result is measured and the clock is read. This module
//! defines those checks, and [`bytecode`](super::bytecode) inserts them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use minijinja::{Environment, Error, ErrorKind, State, Value, value::ValueKind};
use web_time::Instant;

/// The name of the test that checks the result of an instruction.
pub const CHECK_NEW_VALUE: &str = "_check_new_value";
/// The name of the test that checks a value before it goes into a namespace or a loop, which can both change.
pub const CHECK_STORED_VALUE: &str = "_check_stored_value";
/// The name of the filter that copies a lazy view into a list. A chain of views is deep, but a walk cannot see that.
pub const COLLECT_LAZY_VIEW: &str = "_collect_lazy_view";

const MAX_DEPTH: usize = 64;
const ITEMS_PER_FUEL: u64 = 8;
const BYTES_PER_FUEL: u64 = 64;

/// Adds the checks to `environment`, and takes out or replaces the built-ins that would escape them.
///
/// A list or a map can have `max_bytes`, with a shared part counted as often as it occurs. The time limit starts now.
/// Each check notes the fuel so far in `fuel_used`, which so outlives a rendering that fails.
pub fn install(
    environment: &mut Environment,
    max_bytes: usize,
    time_limit: Duration,
    fuel_used: Arc<AtomicU64>,
) -> Result<(), Error> {
    // Jinja has none of these, and each can make far more than it pays for.
    environment.remove_global("debug");
    environment.remove_filter("chain");
    environment.remove_filter("zip");
    environment.add_filter("trim", trim);
    environment.add_filter(COLLECT_LAZY_VIEW, collect_lazy_view);

    let guard =
        Guard { mutable_types: mutable_types(environment)?, max_bytes, start: Instant::now(), time_limit, fuel_used };
    let stored_guard = guard.clone();
    environment.add_test(CHECK_NEW_VALUE, move |state: &State, value: &Value| guard.check(state, value, 0));
    // Once it is stored, the value lies one level inside its holder.
    environment.add_test(CHECK_STORED_VALUE, move |state: &State, value: &Value| stored_guard.check(state, value, 1));
    Ok(())
}

/// The limits of one rendering.
#[derive(Clone)]
struct Guard {
    mutable_types: [&'static str; 2],
    max_bytes: usize,
    start: Instant,
    time_limit: Duration,
    fuel_used: Arc<AtomicU64>,
}

impl Guard {
    /// Fails if the time is up, or if `value` breaks a limit when it lies `depth` levels inside another value.
    fn check(&self, state: &State, value: &Value, depth: usize) -> Result<bool, Error> {
        if let Some((used, _)) = state.fuel_levels() {
            self.fuel_used.store(used, Ordering::Relaxed);
        }
        if self.start.elapsed() > self.time_limit {
            return Err(ErrorKind::OutOfFuel.into());
        }
        let mut bytes_left = self.max_bytes;
        self.measure(state, value, depth, &mut bytes_left)?;
        Ok(true)
    }

    /// Walks `value` once, pays fuel on the way, and subtracts its size from `bytes_left`.
    fn measure(&self, state: &State, value: &Value, depth: usize, bytes_left: &mut usize) -> Result<(), Error> {
        let is_nested = depth > 0;
        if is_nested {
            let bytes = 1 + value.as_str().map_or(0, str::len);
            *bytes_left = bytes_left.checked_sub(bytes).ok_or(ErrorKind::OutOfFuel)?;
        }
        let Some(object) = value.as_object() else { return Ok(()) };
        if depth == MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "a value is nested too deeply"));
        }
        // A mutable value could close a cycle, or grow after this walk.
        if is_nested && self.mutable_types.contains(&object.type_name()) {
            return Err(Error::new(ErrorKind::InvalidOperation, "a value cannot hold a namespace or a loop"));
        }
        state.consume_fuel(1 + value.len().unwrap_or(0) as u64 / ITEMS_PER_FUEL)?;

        if value.kind() == ValueKind::Map {
            for (key, member) in object.try_iter_pairs().into_iter().flatten() {
                self.measure(state, &key, depth + 1, bytes_left)?;
                self.measure(state, &member, depth + 1, bytes_left)?;
            }
        } else {
            for item in object.try_iter().into_iter().flatten() {
                self.measure(state, &item, depth + 1, bytes_left)?;
            }
        }
        Ok(())
    }
}

/// The type names of a namespace and of a loop, the only values that can change after they are made.
///
/// minijinja keeps both types private. Reading their names from samples works whatever it or the compiler calls them.
fn mutable_types(environment: &Environment) -> Result<[&'static str; 2], Error> {
    let source = "{% set holder = namespace() %}{% for _ in [0] %}{% set holder.held = loop %}{% endfor %}";
    let rendered = environment.template_from_str(source)?.render_captured(())?;
    let sample_namespace = rendered.state().lookup("holder").unwrap_or_default();
    let sample_loop = sample_namespace.get_attr("held")?;
    match (sample_namespace.as_object(), sample_loop.as_object()) {
        (Some(sample_namespace), Some(sample_loop)) => Ok([sample_namespace.type_name(), sample_loop.type_name()]),
        _ => Err(Error::new(ErrorKind::InvalidOperation, "the engine's namespaces and loops cannot be recognised")),
    }
}

fn collect_lazy_view(value: Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable if !value.is_tuple() => value.try_iter().map(Value::from_iter),
        _ => Ok(value),
    }
}

/// Jinja's `trim` filter, which pays as the `strip` method does.
fn trim(state: &State, text: Value, characters: Option<Value>) -> Result<String, Error> {
    let text = Value::from(text.to_string());
    pay_for_method(state, &text, "strip", characters.as_slice())?;
    let text = text.as_str().unwrap_or_default();
    let trimmed = match characters.as_ref().and_then(Value::as_str) {
        Some(characters) => text.trim_matches(|character| characters.contains(character)),
        None => text.trim(),
    };
    Ok(trimmed.to_owned())
}

/// Pays beforehand for the methods of Python's strings whose result or time can be the product of their operands.
pub fn pay_for_method(state: &State, receiver: &Value, method: &str, arguments: &[Value]) -> Result<(), Error> {
    let Some(text) = receiver.as_str() else { return Ok(()) };
    let bytes = match (method, arguments) {
        ("format", _) => most_formatted_bytes(state, text, arguments)?,
        ("join", [items]) => text.len() as u64 * items.try_iter()?.count() as u64,
        ("replace", [old, new, ..]) => {
            let occurrences = text.matches(old.as_str().unwrap_or_default()).count();
            occurrences as u64 * printed_bytes(new)
        }
        ("strip" | "lstrip" | "rstrip", [characters]) => text.len() as u64 * printed_bytes(characters),
        _ => 0,
    };
    state.consume_fuel(bytes / BYTES_PER_FUEL)
}

/// A bound on what `pattern.format(arguments)` inserts: every field at the greatest width or the longest argument.
fn most_formatted_bytes(state: &State, pattern: &str, arguments: &[Value]) -> Result<u64, Error> {
    let mut field_bytes = 0;
    for argument in arguments {
        let bytes = printed_bytes(argument);
        // Measuring an argument prints it, which has its own price.
        state.consume_fuel(bytes / BYTES_PER_FUEL)?;
        field_bytes = field_bytes.max(bytes);
    }
    // A width follows a colon. Any number in the pattern is taken for one.
    if pattern.contains(':') {
        let digit_runs = pattern.split(|character: char| !character.is_ascii_digit());
        let greatest_width = digit_runs.filter_map(|digits| digits.parse().ok()).max().unwrap_or(0);
        field_bytes = field_bytes.max(greatest_width);
    }
    let fields = pattern.matches('{').count() as u64;
    Ok(field_bytes.saturating_mul(fields))
}

fn printed_bytes(value: &Value) -> u64 {
    match value.as_str() {
        Some(text) => text.len() as u64,
        None => value.to_string().len() as u64,
    }
}
