//! The tools of a request, which its conversation can add to and take from.

use std::collections::HashMap;

use serde_json::{Value, json};
use tokmill::{GenerateOptions, Tool};

use super::unsupported;
use crate::{Error, Result};

/// Deferred tools take no room in the context, so that does not bound them.
const MAX_TOOLS: usize = 4096;

struct Entry {
    tool: Tool,
    /// Whether it waits for a search to find it.
    is_deferred: bool,
    is_withdrawn: bool,
}

#[derive(Default)]
pub(crate) struct Toolbox {
    entries: Vec<Entry>,
    places: HashMap<String, usize>,
    has_web_search: bool,
    /// The request leaves it to the server to find deferred tools. We show them all.
    has_tool_search: bool,
}

impl Toolbox {
    /// Adds a function, or replaces the one that has its name. Both dialects spell the flags in `definition` alike.
    pub fn define(&mut self, name: &str, description: &str, parameters: &Value, definition: &Value) -> Result<()> {
        let no_parameters = json!({ "type": "object", "properties": {} });
        let parameters = if parameters.is_null() { &no_parameters } else { parameters };
        let tool = Tool::new(name, description, parameters)?.strict(definition["strict"] == true);
        let entry = Entry { tool, is_deferred: definition["defer_loading"] == true, is_withdrawn: false };
        match self.places.get(name) {
            Some(&place) => self.entries[place] = entry,
            None if self.entries.len() == MAX_TOOLS => {
                return Err(Error::invalid(format!("a request can have {MAX_TOOLS} tools")));
            }
            None => {
                self.places.insert(name.into(), self.entries.len());
                self.entries.push(entry);
            }
        }
        Ok(())
    }

    /// Fails if `name` is taken. Only the conversation may replace a tool.
    pub fn refuse_second(&self, name: &str) -> Result<()> {
        if self.places.contains_key(name) {
            return Err(Error::invalid(format!("two tools are called {name}")));
        }
        Ok(())
    }

    /// Takes note of a tool that the provider would define or run itself.
    pub fn built_in(&mut self, kind: &str) -> Result<()> {
        if kind.starts_with("web_search") {
            self.has_web_search = true;
        } else if kind.starts_with("tool_search") {
            self.has_tool_search = true;
        } else {
            return Err(unsupported(format!("tokmill has no built-in tools such as {kind:.100}; give it a function")));
        }
        Ok(())
    }

    /// Shows a tool to the model, or takes it away. An unknown name is that of a tool that the client has dropped.
    pub fn show(&mut self, name: &str, is_shown: bool) {
        if let Some(&place) = self.places.get(name) {
            self.entries[place].is_deferred = false;
            self.entries[place].is_withdrawn = !is_shown;
        }
    }

    pub fn withdraw_all(&mut self) {
        for entry in &mut self.entries {
            entry.is_withdrawn = true;
        }
    }

    /// What was asked for and is not offered, for the log.
    pub fn passed_over(&self) -> Option<String> {
        self.has_web_search.then(|| "tools.web_search".into())
    }

    /// Gives `options` the tools that the model is to see.
    pub fn offer(self, mut options: GenerateOptions) -> Result<GenerateOptions> {
        // Agents offer a search beside their own tools, unasked. A request with no other tool depends on it.
        if self.has_web_search && self.entries.is_empty() {
            return Err(unsupported("tokmill cannot search the web, and the request has no other tool").about("tools"));
        }
        for Entry { tool, is_deferred, is_withdrawn } in self.entries {
            if !is_withdrawn && (!is_deferred || self.has_tool_search) {
                options = options.tool(tool);
            }
        }
        Ok(options)
    }
}
