//! Bounds on a template's values, and on the time that it takes to walk them.
//!
//! minijinja's fuel pays for making a value, but not for printing, comparing or dropping it. A template can cheaply
//! make one that is deep enough to overflow the stack, or that shares its parts until a walk over it never ends. So
//! after each instruction that makes or walks a value, its result is measured and the clock is read.

use std::time::Duration;

use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    machinery::{Instruction, Instruction::*, Instructions},
    value::ValueKind,
};
use web_time::Instant;

const MADE: &str = "_made";
/// For what goes into a namespace, the one value that can change after it is made.
const STORED: &str = "_stored";

/// Makes a list of a lazy view, since a chain of those is deep without looking so.
const SETTLED: &str = "_settled";

const MAX_DEPTH: usize = 64;
const ITEMS_PER_FUEL: u64 = 8;
const BYTES_PER_FUEL: u64 = 64;

/// A list or a map can have `max_bytes`, with a shared part counted as often as it occurs.
pub fn install(environment: &mut Environment, max_bytes: usize, time: Duration) {
    // Jinja has none of these, and each can make far more than it pays for.
    environment.remove_global("debug");
    ["chain", "zip"].into_iter().for_each(|name| environment.remove_filter(name));
    environment.add_filter("trim", |state: &State, text: Value, characters: Option<Value>| {
        let (text, characters) = (Value::from(text.to_string()), Vec::from_iter(characters));
        check_method(state, &text, "strip", &characters)?;
        let (text, set) = (text.as_str().unwrap_or_default(), characters.first().and_then(Value::as_str));
        Ok::<_, Error>(set.map_or(text.trim(), |set| text.trim_matches(|character| set.contains(character))).to_owned())
    });
    environment.add_filter(SETTLED, |value: Value| match value.kind() {
        ValueKind::Seq | ValueKind::Iterable if !value.is_tuple() => value.try_iter().map(Value::from_iter),
        _ => Ok(value),
    });
    let start = Instant::now();
    for (name, depth) in [(MADE, 0), (STORED, 1)] {
        environment.add_test(name, move |state: &State, value: &Value| {
            if start.elapsed() > time {
                return Err(ErrorKind::OutOfFuel.into());
            }
            measure(state, value, depth, &mut { max_bytes }).map(|()| true)
        });
    }
}

/// The program with the checks among its instructions.
pub fn guarded<'a>(program: &Instructions<'a>) -> Instructions<'a> {
    let expanded: Vec<_> = (0..).map_while(|index| program.get(index)).map(with_checks).collect();
    let mut starts = vec![0];
    expanded.iter().for_each(|group| starts.push(starts[starts.len() - 1] + group.len() as u32));
    let mut guarded = Instructions::new(program.name(), program.source());
    for (group, index) in expanded.into_iter().zip(0..) {
        for mut instruction in group {
            if let Iterate(to)
            | Jump(to)
            | JumpIfFalse(to)
            | JumpIfFalseOrPop(to)
            | JumpIfTrueOrPop(to)
            | BuildMacro(_, to, _) = &mut instruction
            {
                *to = starts[*to as usize];
            }
            guarded.add_with_line(instruction, program.get_line(index).unwrap_or(1) as u16);
        }
    }
    guarded
}

fn with_checks<'a>(own: &Instruction<'a>) -> Vec<Instruction<'a>> {
    let check = |name| [DupTop, PerformTest(name, Some(1), !0), DiscardTop];
    let then_check = || [own.clone()].into_iter().chain(check(MADE)).collect();
    match own {
        SetAttr(_) => [&check(MADE)[..], &[Swap], &check(STORED), &[Swap, own.clone()]].concat(),
        Slice | ApplyFilter("reverse", ..) => {
            [&[own.clone(), ApplyFilter(SETTLED, Some(1), !0)], &check(MADE)[..]].concat()
        }
        CallMethod("changed", Some(2)) => [&check(STORED)[..], std::slice::from_ref(own), &check(MADE)].concat(),
        // With no values `loop.cycle` divides by zero, and `loop.changed` keeps several unseen.
        CallMethod("cycle", None | Some(1)) | CallMethod("changed", _) => {
            vec![CallMethod("with these arguments", Some(1))]
        }
        Add | Mul | StringConcat | BuildList(_) | BuildTuple(_) | BuildMap(_) | GetItem => then_check(),
        Eq | Ne | Gt | Gte | Lt | Lte | In | CompareAndPreserve(_) => then_check(),
        ApplyFilter(..) | PerformTest(..) | CallFunction(..) | CallMethod(..) | CallObject(_) => then_check(),
        _ => vec![own.clone()],
    }
}

/// Pays beforehand for the methods of Python's strings whose result or time can be the product of their operands.
pub fn check_method(state: &State, value: &Value, method: &str, arguments: &[Value]) -> Result<(), Error> {
    let Some(text) = value.as_str() else { return Ok(()) };
    let length = |value: &Value| value.as_str().map_or_else(|| value.to_string().len(), str::len) as u64;
    let bytes = match (method, arguments) {
        ("format", _) => {
            let widths =
                text.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
            let longest = arguments.iter().try_fold(0, |most: u64, argument| {
                let bytes = length(argument);
                state.consume_fuel(bytes / BYTES_PER_FUEL).map(|()| most.max(bytes))
            })?;
            let field = widths.max().filter(|_| text.contains(':')).unwrap_or(0).max(longest);
            field.saturating_mul(text.matches('{').count() as u64)
        }
        ("join", [items]) => text.len() as u64 * items.try_iter()?.count() as u64,
        ("replace", [old, new, ..]) => text.matches(old.as_str().unwrap_or_default()).count() as u64 * length(new),
        ("strip" | "lstrip" | "rstrip", [set]) => text.len() as u64 * length(set),
        _ => 0,
    };
    state.consume_fuel(bytes / BYTES_PER_FUEL)
}

/// Walks `value` once, paying fuel on the way, and takes its size from `room`.
fn measure(state: &State, value: &Value, depth: usize, room: &mut usize) -> Result<(), Error> {
    let refuse = |reason| Err(Error::new(ErrorKind::InvalidOperation, reason));
    if depth > 0 {
        *room = room.checked_sub(1 + value.as_str().map_or(0, str::len)).ok_or(ErrorKind::OutOfFuel)?;
    }
    let Some(object) = value.as_object() else { return Ok(()) };
    if depth == MAX_DEPTH {
        return refuse("a value is nested too deeply");
    }
    // These could close a cycle, or grow after this walk. Their types are private, but not their names.
    if depth > 0 && ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name)) {
        return refuse("a value cannot hold a namespace or a loop");
    }
    state.consume_fuel(1 + value.len().unwrap_or(0) as u64 / ITEMS_PER_FUEL)?;
    let measure = |part| measure(state, &part, depth + 1, room);
    match value.kind() {
        ValueKind::Map => object.try_iter_pairs().into_iter().flatten().flat_map(<[_; 2]>::from).try_for_each(measure),
        _ => object.try_iter().into_iter().flatten().try_for_each(measure),
    }
}
