//! Turns the kinds of tool that a client runs into plain functions, which is all that templates know.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokmill::ToolChoice;

use crate::{
    Error, Result,
    blocks::{Toolbox, for_each, optional, required},
};

/// The function that stands for a client's search among its deferred tools.
pub(super) const TOOL_SEARCH: &str = "tool_search";
/// The tools that name no namespace are in this one.
const DEFAULT_NAMESPACE: &str = "functions";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Function,
    /// It takes one text, which the function has as its argument `input`.
    Custom,
    Search,
}

/// What the client knows a function as.
#[derive(Clone, Debug)]
pub(super) struct Callee {
    pub kind: Kind,
    pub name: String,
    pub namespace: Option<String>,
}

/// By the names that the model sees.
pub(super) type Callees = HashMap<String, Callee>;

/// Where in a request a tool is defined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The parameter `tools`.
    Offered,
    /// An item that adds tools.
    Added,
    /// The result of a search, after which a tool is no longer deferred.
    Found,
}

#[derive(Default)]
pub(super) struct Tools {
    pub toolbox: Toolbox,
    pub callees: Callees,
}

impl Tools {
    pub fn read(&mut self, list: &Value, origin: Origin) -> Result<()> {
        for_each(list, "tools", |tool| {
            if tool["type"] != "namespace" {
                return self.define(tool, None, "", origin);
            }
            let namespace = required(tool, "name")?;
            // A namespace's description can be long, so only its first tool has it.
            let mut introduction = optional(tool, "description")?;
            for_each(&tool["tools"], "tools", |member| {
                self.define(member, Some(namespace), introduction.take().unwrap_or_default(), origin)
            })
        })
    }

    fn define(&mut self, tool: &Value, namespace: Option<&str>, introduction: &str, origin: Origin) -> Result<()> {
        let kind = match required(tool, "type")? {
            "function" => Kind::Function,
            "custom" => Kind::Custom,
            "tool_search" if tool["execution"] == "client" => Kind::Search,
            other => return self.toolbox.built_in(other),
        };
        let name = if kind == Kind::Search { TOOL_SEARCH } else { required(tool, "name")? };
        let flat_name = flat_name(namespace, name);
        if origin == Origin::Offered {
            self.toolbox.refuse_second(&flat_name)?;
        }
        let description = format!("{introduction}\n\n{}", optional(tool, "description")?.unwrap_or_default());
        let parameters = if kind == Kind::Custom { &custom_parameters(&tool["format"]) } else { &tool["parameters"] };
        self.toolbox.define(&flat_name, description.trim_matches('\n'), parameters, tool)?;
        if origin == Origin::Found {
            self.toolbox.show(&flat_name, true);
        }
        self.callees.insert(flat_name, Callee { kind, name: name.into(), namespace: namespace.map(String::from) });
        Ok(())
    }

    /// Reads `tool_choice`, which may also narrow the tools.
    pub fn choose(&mut self, choice: &Value) -> Result<ToolChoice> {
        let expected = "auto, none, required, or of the type function, custom or allowed_tools";
        let faulty = || Error::mistyped("tool_choice", expected, choice);
        let mode = match choice["type"].as_str() {
            Some("function" | "custom") => {
                let name = called_name(choice).map_err(|_| faulty())?;
                self.toolbox.show(&name, true);
                return Ok(ToolChoice::Named(name));
            }
            Some("allowed_tools") => {
                self.allow_only(&choice["tools"]).map_err(|error| error.about("tool_choice"))?;
                choice["mode"].as_str().or(Some("auto"))
            }
            _ => choice.as_str(),
        };
        match mode {
            Some("auto") => Ok(ToolChoice::Auto),
            Some("none") => Ok(ToolChoice::None),
            Some("required") => Ok(ToolChoice::Required),
            _ => Err(faulty()),
        }
    }

    fn allow_only(&mut self, allowed: &Value) -> Result<()> {
        self.toolbox.withdraw_all();
        for_each(allowed, "tool_choice.tools", |tool| {
            let name = match required(tool, "type")? {
                "function" | "custom" => called_name(tool)?,
                "tool_search" => TOOL_SEARCH.into(),
                other => return self.toolbox.built_in(other),
            };
            if !self.callees.contains_key(&name) && tool["type"] != "tool_search" {
                return Err(Error::invalid(format!("there is no tool called {name:.100}")));
            }
            self.toolbox.show(&name, true);
            Ok(())
        })
    }
}

/// The name that the model sees for the tool that a call or a choice names.
pub(super) fn called_name(object: &Value) -> Result<String> {
    Ok(flat_name(optional(object, "namespace")?, required(object, "name")?))
}

fn flat_name(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        None | Some("" | DEFAULT_NAMESPACE) => name.into(),
        Some(namespace) => format!("{namespace}__{name}"),
    }
}

/// The model is shown a custom tool's grammar, but is not held to it.
fn custom_parameters(format: &Value) -> Value {
    let mut description = String::from("The tool's whole input, as free text.");
    if let (Some(syntax), Some(definition)) = (format["syntax"].as_str(), format["definition"].as_str()) {
        description += &format!(" It must follow this {syntax} grammar:\n{definition}");
    }
    json!({
        "type": "object",
        "properties": { "input": { "type": "string", "description": description } },
        "required": ["input"],
        "additionalProperties": false,
    })
}
