//! Functions that a model may call.

use serde_json::{Value, json};

use crate::{
    Result,
    error::{ensure, error},
};

/// A function that the model may call.
#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub(crate) name: String,
    description: String,
    pub(super) parameters: Value,
    pub(crate) strict: bool,
}

/// Whether a reply calls tools.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// The model is not shown the tools.
    None,
    /// The reply is calls only, and their arguments follow their schemas.
    Required,
    /// As [`Self::Required`], with one call of this tool.
    Named(String),
}

/// A model's call of a [`Tool`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What [`Message::tool`](crate::Message::tool) answers.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

impl ToolCall {
    /// A call in a history that the caller has kept.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl ToString) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.to_string() }
    }
}

impl Tool {
    /// `parameters` is the JSON Schema of an object, as text or as a `serde_json::Value`.
    ///
    /// The name has 1 to 128 letters, digits and `_-.:/`.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: impl ToString) -> Result<Self> {
        let name = name.into();
        let is_plain = name.chars().all(|character| character.is_alphanumeric() || "_-.:/".contains(character));
        ensure!(
            is_plain && (1..=128).contains(&name.len()),
            InvalidInput,
            "a tool's name has 1 to 128 letters, digits and _-.:/, unlike {name:?}"
        );
        let parameters: Value = serde_json::from_str(&parameters.to_string())
            .map_err(|cause| error!(InvalidInput, "the parameters of {name} are not JSON: {cause}"))?;
        let is_object = parameters.is_object() && parameters.get("type").is_none_or(|kind| kind == "object");
        ensure!(is_object, InvalidInput, "the parameters of {name} must be the schema of an object");
        Ok(Self { name, description: description.into(), parameters, strict: false })
    }

    /// Holds the arguments to the schema under [`ToolChoice::Auto`] too, and refuses a schema that cannot be enforced.
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// As templates expect it.
    pub(super) fn to_json(&self) -> Value {
        let function = json!({ "name": self.name, "description": self.description, "parameters": self.parameters });
        json!({ "type": "function", "function": function })
    }

    /// The first alternative of a parameter's schema that has the type `kind`.
    pub(super) fn alternative<'a>(&'a self, schema: &'a Value, kind: &str) -> Option<&'a Value> {
        /// References may form a cycle.
        const MOST_VISITS: usize = 64;
        let mut waiting = vec![schema];
        for _ in 0..MOST_VISITS {
            let schema = waiting.pop()?;
            let list = |key: &str| schema[key].as_array().map_or(&[][..], Vec::as_slice);
            let is_listed = kind == "string" && list("enum").iter().chain([&schema["const"]]).any(Value::is_string);
            if is_listed || list("type").iter().chain([&schema["type"]]).any(|name| name == kind) {
                return Some(schema);
            }
            let target = schema["$ref"].as_str().and_then(|path| self.parameters.pointer(path.strip_prefix('#')?));
            waiting.extend(["anyOf", "oneOf", "allOf"].into_iter().flat_map(list).chain(target).rev());
        }
        None
    }
}
