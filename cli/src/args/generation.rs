//! The options of the commands that generate text.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, builder::BoolishValueParser};
use tokmill::{GenerateOptions, ModelBuilder, ToolChoice};
use tokmill_protocols::json;

use super::{
    Sampling,
    choices::{Draft, ReasoningEffort},
};
use crate::{
    features::{GRAMMAR, IMAGE},
    input,
};

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generation {
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    #[command(flatten)]
    pub sampling: Sampling,
    /// Make the answer JSON that follows this JSON Schema, bare or in OpenAI's wrapper: a file, or the JSON itself
    #[arg(long, value_name = "FILE", alias = "json-schema")]
    schema: Option<PathBuf>,
    /// Make the whole answer match this regular expression
    #[arg(long, value_name = "PATTERN", conflicts_with = "schema", allow_hyphen_values = true)]
    regex: Option<String>,
    /// A JSON list of functions that the model may call: a file, or the JSON itself
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// auto, none, required, or the name of the tool to call [default: auto]
    #[arg(long, value_name = "CHOICE", requires = "tools")]
    tool_choice: Option<String>,
    /// Whether a model that can reason before it answers does so [default: its template's choice]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    thinking: Option<bool>,
    /// How much the model reasons [default: its template's choice]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    reasoning_effort: Option<ReasoningEffort>,
    #[command(flatten)]
    template: Template,
    #[command(flatten)]
    speculation: Speculation,
    #[command(flatten)]
    vision: Vision,
}

impl Generation {
    pub fn configure(&self, builder: ModelBuilder) -> Result<ModelBuilder> {
        self.template.configure(self.speculation.configure(self.vision.configure(builder)?))
    }

    pub fn options(&self) -> Result<GenerateOptions> {
        let mut options = self.sampling.apply(GenerateOptions::new());
        if let Some(schema) = &self.schema {
            GRAMMAR.require("--schema")?;
            options = json::with_schema(options, input::json(schema)?);
        }
        if let Some(pattern) = &self.regex {
            GRAMMAR.require("--regex")?;
            options = options.regex(pattern);
        }
        if let Some(list) = &self.tools {
            for tool in json::tools(&input::json(list)?)? {
                options = options.tool(tool);
            }
        }
        if let Some(choice) = &self.tool_choice {
            options = options.tool_choice(tool_choice(choice)?);
        }
        if let Some(thinks) = self.thinking {
            options = options.thinking(thinks);
        }
        if let Some(effort) = self.reasoning_effort {
            options = options.reasoning_effort(effort.into());
        }
        self.template.apply(options)
    }
}

fn tool_choice(argument: &str) -> Result<ToolChoice> {
    let choice = match argument {
        "auto" => ToolChoice::Auto,
        "none" => ToolChoice::None,
        "required" => ToolChoice::Required,
        name => ToolChoice::Named(name.into()),
    };
    if !matches!(choice, ToolChoice::Auto | ToolChoice::None) {
        GRAMMAR.require("a required tool call")?;
    }
    Ok(choice)
}

/// The chat template, and what it is given beside the messages.
#[derive(Args)]
pub struct Template {
    /// A Jinja chat template to use in place of the model's: a file, or the template itself
    #[arg(long, value_name = "FILE", alias = "chat-template-file")]
    chat_template: Option<PathBuf>,
    /// A JSON object of further variables for the chat template: a file, or the JSON itself
    #[arg(long, value_name = "FILE", alias = "chat-template-kwargs")]
    template_variables: Option<PathBuf>,
}

impl Template {
    pub fn configure(&self, builder: ModelBuilder) -> Result<ModelBuilder> {
        Ok(match &self.chat_template {
            Some(argument) => builder.chat_template(input::template(argument)?),
            None => builder,
        })
    }

    pub fn apply(&self, options: GenerateOptions) -> Result<GenerateOptions> {
        let Some(argument) = &self.template_variables else { return Ok(options) };
        let variables = input::json(argument)?;
        ensure!(variables.is_object(), "--template-variables must be a JSON object");
        Ok(options.template_variables(variables))
    }
}

#[derive(Args)]
pub struct Speculation {
    /// Decode speculatively, with drafts from here [default: none]
    #[arg(long, value_name = "SOURCE")]
    draft: Option<Draft>,
    /// The most drafts that a step verifies, from 1 to 3 [default: 2 for mtp, 3 for ngram]
    #[arg(long, value_name = "N")]
    draft_tokens: Option<usize>,
    /// A second GGUF file with the MTP head; implies --draft mtp
    #[arg(long, value_name = "MODEL")]
    pub draft_model: Option<PathBuf>,
}

impl Speculation {
    pub fn configure(&self, mut builder: ModelBuilder) -> ModelBuilder {
        if let Some(name) = &self.draft_model {
            builder = builder.draft_model(name);
        }
        if let Some(draft) = self.draft {
            builder = builder.draft(draft.into());
        }
        if let Some(tokens) = self.draft_tokens {
            builder = builder.draft_tokens(tokens);
        }
        builder
    }
}

#[derive(Args)]
pub struct Vision {
    /// The GGUF file with the vision tower and its projector [default: the one beside the model]
    #[arg(long, value_name = "FILE", alias = "projector")]
    pub mmproj: Option<PathBuf>,
    /// The most tokens that an image takes; fewer are faster, and show less [default: the model's own]
    #[arg(long, value_name = "N", alias = "image-max-tokens")]
    max_image_tokens: Option<usize>,
}

impl Vision {
    pub fn configure(&self, mut builder: ModelBuilder) -> Result<ModelBuilder> {
        if let Some(name) = &self.mmproj {
            IMAGE.require("--mmproj")?;
            builder = builder.projector(name);
        }
        if let Some(tokens) = self.max_image_tokens {
            IMAGE.require("--max-image-tokens")?;
            builder = builder.max_image_tokens(tokens);
        }
        Ok(builder)
    }
}
