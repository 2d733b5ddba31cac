//! Functions that a model may call.

use serde_json::{Value, json};

use super::schema;
use crate::{
    Result,
    error::{ensure, error},
};

pub(super) const MAX_NAME_BYTES: usize = 128;

pub(super) fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || "_-.:/".contains(character)
}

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
    /// The reply consists only of calls, and their arguments follow their schemas.
    Required,
    /// As [`Self::Required`], with one call of this tool.
    Named(String),
}

/// A model's call of a [`Tool`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// The id by which [`Message::tool`](crate::Message::tool) names the call that it answers.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The arguments, as the text of a JSON object.
    pub arguments: String,
}

impl ToolCall {
    /// Makes a call, for a history that the caller has kept.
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
        let is_plain = name.chars().all(is_name_character);
        ensure!(
            is_plain && (1..=MAX_NAME_BYTES).contains(&name.len()),
            InvalidInput,
            "a tool's name has 1 to {MAX_NAME_BYTES} letters, digits and _-.:/, unlike {name:?}"
        );
        let parameters: Value = serde_json::from_str(&parameters.to_string()).map_err(|cause| {
            error!(InvalidInput, "the parameters of {name} are not JSON: {cause}").with_source(cause)
        })?;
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

    /// The tool with ever less of its schema, for when a grammar cannot be made of the whole. A strict tool gives up none.
    pub(crate) fn looser_versions(&self) -> Vec<Self> {
        if self.strict {
            return Vec::new();
        }
        let mut without_patterns = self.parameters.clone();
        schema::drop_patterns(&mut without_patterns);
        let only_names = schema::outline(self.resolved_parameters());
        let any_object = json!({ "additionalProperties": true });
        [without_patterns, only_names, any_object].map(|parameters| Self { parameters, ..self.clone() }).into()
    }

    /// The tool in the shape that chat templates expect.
    pub(super) fn to_json(&self) -> Value {
        let function = json!({ "name": self.name, "description": self.description, "parameters": self.parameters });
        json!({ "type": "function", "function": function })
    }

    /// The schema that lists the parameters. It is the root, or the one schema to which the root refers.
    pub(super) fn resolved_parameters(&self) -> &Value {
        match schema::alternatives(&self.parameters, &self.parameters)[..] {
            [only] if only.is_object() => only,
            _ => &self.parameters,
        }
    }
}
