//! Reads arguments that are written as `<parameter=key>value</parameter>`.

use serde_json::{Map, Value};

use super::{
    draft::{Draft, before_possible},
    read::{NoMatch, Parsed, optional, until},
};
use crate::text::{Tool, schema};

const OPEN: &str = "<parameter=";
const CLOSE: &str = "</parameter>";
const NULLS: [&str; 2] = ["null", "None"];

pub(super) fn read_arguments<'a>(mut text: &'a str, tool: &Tool) -> Parsed<'a, Map<String, Value>> {
    let mut arguments = Vec::new();
    while let Some(parameter) = optional(text, OPEN)? {
        let (key, after_key) = until(parameter, ">")?;
        let (value, after_value) = until(after_key, CLOSE)?;
        arguments.push((key, value));
        text = after_value;
    }
    // An unfinished call is read again after each token, so its values get their types only once they are all there.
    let typed = arguments.into_iter().map(|(key, value)| (key.to_owned(), typed(value, &alternatives(tool, key))));
    Ok((typed.collect(), text))
}

/// Writes as much of the arguments as is certain.
pub(super) fn draft_arguments(mut text: &str, tool: &Tool, draft: &mut Draft) -> Result<(), NoMatch> {
    draft.open('{');
    while let Some(parameter) = optional(text, OPEN)? {
        let (key, after_key) = until(parameter, ">")?;
        draft.key(key);
        let alternatives = alternatives(tool, key);
        let Some((value, after_value)) = after_key.split_once(CLOSE) else {
            let start = without_line_breaks(before_possible(after_key, CLOSE));
            let may_be_null = NULLS.iter().any(|null| null.starts_with(start.trim()));
            if is_always_string(&alternatives) && !may_be_null {
                draft.start_of_string(start);
            }
            return Err(NoMatch::Incomplete);
        };
        draft.value(&typed(value, &alternatives));
        text = after_value;
    }
    draft.close('}');
    Ok(())
}

/// The schemas of which a parameter's value should follow one.
fn alternatives<'a>(tool: &'a Tool, key: &str) -> Vec<&'a Value> {
    schema::alternatives(&tool.resolved_parameters()["properties"][key], &tool.parameters)
}

/// One line break on each side of a value belongs to its tags.
fn without_line_breaks(value: &str) -> &str {
    let value = value.strip_prefix('\n').unwrap_or(value);
    value.strip_suffix('\n').unwrap_or(value)
}

/// Strings have no quotes, so only the schema tells `5` from `"5"`. Templates write constants as Python does.
fn typed(written: &str, alternatives: &[&Value]) -> Value {
    let text = without_line_breaks(written);
    let fits_as_string = |one: &&Value| schema::allows_strings(one) && schema::fits_string(text, one);
    let is_string = is_always_string(alternatives) || alternatives.iter().any(fits_as_string);
    let allows_null = alternatives.iter().any(|one| schema::allows_null(one));
    match text.trim() {
        word if NULLS.contains(&word) && (allows_null || !is_string) => Value::Null,
        _ if is_string => text.into(),
        "True" => true.into(),
        "False" => false.into(),
        json => serde_json::from_str(json).unwrap_or_else(|_| text.into()),
    }
}

/// Whether a value is a string whatever its text, because every string fits or nothing else is allowed.
fn is_always_string(alternatives: &[&Value]) -> bool {
    let allow_nothing_else =
        !alternatives.is_empty() && alternatives.iter().all(|one| schema::allows_only_strings(one));
    allow_nothing_else || alternatives.iter().any(|one| schema::allows_every_string(one))
}
