//! `--help` and completions.

use super::*;

/// The lines under a heading.
fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    help.lines().skip_while(|line| *line != heading).skip(1).map_while(|line| line.strip_prefix("  ")).collect()
}

fn names<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    section(help, heading).iter().map(|line| line.split(' ').next().unwrap()).collect()
}

/// The arguments of the call of tokmill in a line of shell.
fn arguments(example: &str) -> Vec<&str> {
    let (_, call) = example.split_once("tokmill ").unwrap();
    let call = call.split(['|', '<', '>', ')']).next().unwrap();
    let is_quoted = [false, true].into_iter().cycle();
    let words = |(text, is_quoted)| if is_quoted { vec![text] } else { str::split_whitespace(text).collect() };
    call.split('"').zip(is_quoted).flat_map(words).collect()
}

#[test]
fn help_sets_the_diagnostics_apart_and_its_examples_use_options_that_exist() {
    let help = text(&["--help"], b"");
    let everyday = names(&help, "Commands:");
    let diagnostic = names(&help, "Diagnostic commands:");
    assert!(everyday.contains(&"run") && !everyday.contains(&"plan") && diagnostic.contains(&"plan"), "{help}");
    assert!(!help.contains('\x1b'));

    let commands = everyday.iter().chain(&diagnostic).filter(|&&name| name != "devices");
    for page in commands.map(|name| text(&[name, "--help"], b"")).chain([help.clone()]) {
        let examples = section(&page, "Examples:");
        assert!(!examples.is_empty(), "{page}");
        for example in examples {
            // The arguments before --help are checked first.
            text(&[&arguments(example)[..], &["--help"]].concat(), b"");
        }
    }
}

#[test]
fn every_shell_gets_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = text(&["completions", shell], b"");
        assert!(["tokmill", "perplexity", "prompt-cache-ro"].iter().all(|word| script.contains(word)), "{shell}");
    }
}
