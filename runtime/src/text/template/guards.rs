//! Bounds on a template's values.
//!
//! minijinja's fuel pays for making a value, but not for printing, comparing or dropping it. A loop can cheaply make
//! one that is deep enough to overflow the stack, or that shares its parts until a walk over it never ends.

use minijinja::{Environment, Error, ErrorKind, State, Value, escape_formatter, value::ValueKind};

pub const VARIABLE_FILTER: &str = "_checked_variable";
pub const ATTRIBUTE_FILTER: &str = "_checked_attribute";

const MAX_DEPTH: usize = 64;
const ITEMS_PER_FUEL: u64 = 8;
const BYTES_PER_FUEL: u64 = 64;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Variable,
    /// Of a namespace, the one thing that outlives a turn of a loop.
    Attribute,
    Printed,
}

pub fn install(environment: &mut Environment) {
    for (name, usage) in [(VARIABLE_FILTER, Use::Variable), (ATTRIBUTE_FILTER, Use::Attribute)] {
        environment.add_filter(name, move |state: &State, value: Value| check(state, &value, usage, 0).map(|()| value));
    }
    environment.set_formatter(|output, state, value| {
        check_printed(state, value)?;
        escape_formatter(output, state, value)
    });
}

pub fn check_printed(state: &State, value: &Value) -> Result<(), Error> {
    check(state, value, Use::Printed, 0)
}

/// Pays beforehand for `str.format`, which pads a field to any width and repeats an argument any number of times.
pub fn check_method(state: &State, value: &Value, method: &str, arguments: &[Value]) -> Result<(), Error> {
    let Some(format) = value.as_str().filter(|_| method == "format") else { return Ok(()) };
    for (field, _) in format.split('{').skip(1).filter_map(|rest| rest.split_once('}')) {
        let widths =
            field.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        state.consume_fuel(1 + widths.max().unwrap_or(0_u64) / BYTES_PER_FUEL)?;
        arguments.iter().try_for_each(|argument| check_printed(state, argument))?;
    }
    Ok(())
}

/// Walks `value` once, paying fuel on the way.
fn check(state: &State, value: &Value, usage: Use, depth: usize) -> Result<(), Error> {
    let refuse = |reason| Err(Error::new(ErrorKind::InvalidOperation, reason));
    let Some(object) = value.as_object() else {
        let printed = value.as_str().filter(|_| usage == Use::Printed);
        return state.consume_fuel(printed.map_or(0, str::len) as u64 / BYTES_PER_FUEL);
    };
    if depth == MAX_DEPTH {
        return refuse("a value is nested too deeply");
    }
    // These could close a cycle, or hide a chain from this walk. Their types are private, but not their names.
    if usage == Use::Attribute && ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name)) {
        return refuse("a namespace cannot hold a namespace or a loop");
    }
    state.consume_fuel(1 + value.len().unwrap_or(0) as u64 / ITEMS_PER_FUEL)?;
    let check = |part| check(state, &part, usage, depth + 1);
    match value.kind() {
        ValueKind::Map => object.try_iter_pairs().into_iter().flatten().flat_map(<[_; 2]>::from).try_for_each(check),
        _ => object.try_iter().into_iter().flatten().try_for_each(check),
    }
}
