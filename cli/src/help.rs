//! `--help`, with its examples, and completions for shells.

use std::io::{self, Write};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, builder::Styles};
use clap_complete::Shell;

use crate::args::Command;

/// These are for looking into a model or a device, and are listed apart from the everyday commands.
const DIAGNOSTICS: [&str; 9] =
    ["devices", "inspect", "bench", "perplexity", "logits", "tokenize", "template", "plan", "tune"];

const FIRST_EXAMPLES: [&str; 3] = [
    r#"tokmill run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?""#,
    "tokmill chat Qwen/Qwen3-4B-GGUF:Q4_K_M",
    "tokmill serve model.gguf --port 8080",
];

/// A command's help shows those that call it.
const EXAMPLES: &[&str] = &[
    r#"tokmill run HuggingFaceTB/SmolLM2-360M-Instruct "Why is the sky blue?""#,
    r#"git diff | tokmill run model.gguf "Write a commit message for this.""#,
    r#"tokmill run model.gguf "Name a planet, as JSON." --schema planet.json"#,
    r#"tokmill run HuggingFaceTB/SmolVLM-256M-Instruct "What is the total?" --image receipt.jpg"#,
    "tokmill run model.gguf --batch prompts.jsonl > replies.jsonl",
    "tokmill chat Qwen/Qwen3-4B-GGUF:Q4_K_M",
    r#"tokmill chat model.gguf --system "Answer in French.""#,
    "tokmill chat model.gguf --prompt-cache talk.state --resume",
    r#"tokmill embed sentence-transformers/all-MiniLM-L6-v2 "The lamp is lit." "Fog covers the reef.""#,
    r#"tokmill rerank cross-encoder/ms-marco-MiniLM-L6-v2 --query "When is high tide?" < notes.txt"#,
    "tokmill serve model.gguf --port 8080",
    "tokmill serve small.gguf large.gguf",
    "tokmill pull Qwen/Qwen3-4B-GGUF:Q4_K_M",
    "tokmill list",
    "tokmill rm Qwen/Qwen3-4B-GGUF:Q4_K_M",
    "source <(tokmill completions bash)",
    "tokmill completions fish > ~/.config/fish/completions/tokmill.fish",
    "tokmill completions powershell | Out-String | Invoke-Expression",
    "tokmill inspect Qwen/Qwen3-4B-GGUF:Q4_K_M --context 8192",
    "tokmill bench model.gguf --prefill 512 --decode 128",
    "tokmill perplexity model.gguf --file story.txt",
    "tokmill logits model.gguf --tokens 5,17 --out logits.npy",
    "tokmill tokenize model.gguf < story.txt",
    "tokmill template --file chat.jinja < variables.json",
    "tokmill plan model.gguf --tokens 1",
    "tokmill tune model.gguf",
];

/// Exits after `--help` or a usage error.
pub fn parse_arguments() -> Command {
    let mut definition = definition();
    let matches = definition.get_matches_mut();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut definition).exit())
}

pub fn print_completions(shell: Shell) -> Result<()> {
    // The generator would panic if the reader had gone.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "tokmill", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

fn definition() -> clap::Command {
    let root = Command::command();
    // clap lists all commands under one heading, so the template has lists of its own.
    let template = [
        "{about-with-newline}\n{usage-heading} {usage}\n".into(),
        section("Commands", command_lines(&root, |name| !DIAGNOSTICS.contains(&name))),
        section("Diagnostic commands", command_lines(&root, |name| DIAGNOSTICS.contains(&name))),
        section("Options", []) + "{options}\n",
        section("Examples", FIRST_EXAMPLES.map(String::from)),
        "`tokmill COMMAND --help` has the options of a command, and more examples.".into(),
    ];
    root.help_template(template.join("\n")).mut_subcommands(with_examples)
}

fn command_lines(root: &clap::Command, is_listed: impl Fn(&str) -> bool) -> Vec<String> {
    let width = root.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let style = *Styles::default().get_literal();
    let line = |command: &clap::Command| {
        let about = command.get_about().cloned().unwrap_or_default();
        format!("{style}{:width$}{style:#}  {about}", command.get_name())
    };
    root.get_subcommands().filter(|command| is_listed(command.get_name())).map(line).collect()
}

fn with_examples(command: clap::Command) -> clap::Command {
    let call = format!("tokmill {}", command.get_name());
    let examples: Vec<_> = EXAMPLES.iter().filter(|line| line.contains(&call)).map(|&line| line.to_owned()).collect();
    if examples.is_empty() { command } else { command.after_help(section("Examples", examples)) }
}

/// clap takes the styles out again where the output cannot show them.
fn section(heading: &str, lines: impl IntoIterator<Item = String>) -> String {
    let style = *Styles::default().get_header();
    let body: String = lines.into_iter().map(|line| format!("  {line}\n")).collect();
    format!("{style}{heading}:{style:#}\n{body}")
}
