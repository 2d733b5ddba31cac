//! The binary, as a user runs it.

mod batch;
mod chat;
mod help;
mod question;

#[cfg(unix)]
use std::io::Read;
use std::{
    fs,
    io::Write,
    process::{Child, Command, Output, Stdio},
};

use serde_json::{Value, json};

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models");
const RECITER: &str = "bonsai2/ptq1_0.gguf";
const OPENING: &str = "The keeper climbs";

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokmill"));
    command.args(args).current_dir(MODELS).env("HF_HUB_OFFLINE", "1").env("TOKMILL_STRICT", "1");
    command.env("TOKMILL_HISTORY", "");
    command
}

fn start(args: &[&str]) -> Child {
    command(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn call(args: &[&str], input: &[u8]) -> Output {
    if input.is_empty() {
        return command(args).stdin(Stdio::null()).output().unwrap();
    }
    let mut child = start(args);
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

fn text(args: &[&str], input: &[u8]) -> String {
    let output = call(args, input);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(args: &[&str], input: &[u8]) -> Value {
    serde_json::from_str(&text(args, input)).unwrap()
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A reply of `run` without what differs from one call to the next.
fn untimed(mut reply: Value) -> Value {
    reply.as_object_mut().unwrap().remove("timings").unwrap();
    reply
}

#[test]
fn a_prompt_comes_from_an_argument_a_pipe_or_any_editors_file() {
    let run = |more: &[&str], input| text(&[&["run", RECITER, "--raw", "--stop", " at dusk"], more].concat(), input);
    assert_eq!(run(&["--prompt", OPENING], b""), " the tower\n");
    assert_eq!(run(&[], b"The keeper climbs\n"), " the tower\n");

    let file = tempfile::NamedTempFile::new().unwrap();
    let saved = format!("\u{feff}{OPENING}\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect();
    for bytes in [saved.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(run(&["--prompt-file", file.path().to_str().unwrap()], b""), " the tower\n");
    }
}

#[test]
fn run_reports_its_drafts() {
    let reply =
        json(&["run", RECITER, "--raw", "--prompt", OPENING, "--max-tokens", "30", "--draft", "mtp", "--json"], b"");
    assert!(reply["text"].as_str().unwrap().starts_with(" the tower at dusk"));
    assert_eq!((&reply["generated_tokens"], &reply["finish_reason"]), (&json!(30), &json!("length")));
    assert!((10..=reply["drafted"].as_u64().unwrap()).contains(&reply["accepted"].as_u64().unwrap()));
}

#[test]
fn a_seed_and_a_system_message_each_decide_the_reply() {
    let run = |more: &[&str]| {
        text(&[&["run", "qwen3/hf", "--prompt", "hi", "--temperature", "1", "--max-tokens", "12"], more].concat(), b"")
    };
    assert_eq!(run(&["--seed", "1"]), run(&["--seed", "1"]));
    assert_ne!(run(&["--seed", "1"]), run(&["--seed", "2"]));
    assert_ne!(run(&["--seed", "1"]), run(&["--seed", "1", "--system", "Ring the bell."]));
}

#[test]
fn a_bias_and_each_penalty_reach_the_sampler() {
    let [first, second]: [u32; 2] =
        serde_json::from_value(json(&["tokenize", "qwen3/hf", "--no-special"], b"qz")).unwrap();
    let biases = [format!("--logit-bias={first}=100"), format!("--logit-bias={second}+60")];
    let run = ["run", "qwen3/hf", "hi", "--backend=cpu", "--max-tokens=3", &biases[0], &biases[1]];
    let run = |more: &[&str]| text(&[&run[..], more].concat(), b"");
    assert_eq!(run(&[]), "qqq\n");
    assert_eq!(run(&["--logit-bias", &format!("{first}-inf")]), "zzz\n");
    assert_eq!(run(&["--presence-penalty", "25"]), "qqq\n");
    assert_eq!(run(&["--frequency-penalty", "25"]), "qqz\n");
    assert_eq!(run(&["--presence-penalty", "55"]), "qzq\n");
}

#[test]
fn chat_remembers_until_it_is_cleared() {
    let chat = |lines: &str| text(&["chat", "qwen3/hf", "--max-tokens", "8"], lines.as_bytes());
    let first = chat("fog\n");
    let second = chat("reef\n");
    assert_eq!(chat("fog\n/clear\nreef\n"), format!("{first}{second}"));
    let both = chat("fog\nreef\n");
    assert!(both.starts_with(&first) && both != format!("{first}{second}"));
}

#[test]
fn chat_warns_once_where_the_makers_advise_against_greedy_decoding() {
    let warnings = |more: &[&str]| {
        let output = call(&[&["chat", "qwen3/model.gguf", "--max-tokens", "1"], more].concat(), b"fog\nreef\n");
        String::from_utf8_lossy(&output.stderr).matches("decodes greedily").count()
    };
    assert_eq!(warnings(&[]), 1);
    assert_eq!(warnings(&["--temperature", "0"]), 0);
}

#[test]
fn a_template_from_a_file_gets_its_variables_and_continues_a_message() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "{{ article }} {{ messages[0].content }}<|im_end|>").unwrap();
    let template = ["--chat-template", file.path().to_str().unwrap(), "--template-variables", r#"{"article": "The"}"#];
    let messages = ["--messages", r#"[{"role": "assistant", "content": "keeper climbs"}]"#, "--continue-final-message"];
    assert_eq!(
        text(&[&["run", RECITER, "--stop", " at dusk"], &template[..], &messages].concat(), b""),
        " the tower\n"
    );
}

#[cfg(unix)]
#[test]
fn ctrl_c_stops_the_reply_and_not_the_chat() {
    // The model repeats a token for ever, so the reply is still going when the signal comes.
    let mut child = start(&["chat", "mistral/hf", "--context", "1000000", "--backend", "cpu"]);
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"hi\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert!(Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap().success());
    input.write_all(b"/exit\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains("[stopped]"), "{output:?}");
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let mut child = start(&["run", RECITER, "--raw", "--prompt", OPENING, "--backend", "cpu"]);
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("pipe"), "{output:?}");
}

#[test]
fn failures_exit_with_1_and_misuse_with_2() {
    let cases = [
        (&["run", "models/absent.gguf", "--prompt", "a"][..], 1, "absent.gguf"),
        (&["run", "qwen3/hf", "--prompt", "a", "--top-p", "2"], 1, "top-p"),
        (&["logits", "qwen3/hf", "--tokens", "1,301", "--out", "unused"], 1, "vocabulary"),
        (&["run", "qwen3/hf", "--disable", "merge,magic"], 2, "magic"),
        (&["run", "qwen3/hf", "a", "--logit-bias", "fog=1"], 2, "a token's id"),
        (&["run", "qwen3/hf", "a", "--parallel", "2"], 2, "--parallel"),
        (&["run"], 2, "MODEL"),
    ];
    for (args, code, cause) in cases {
        let output = call(args, b"");
        let named = String::from_utf8_lossy(&output.stderr).contains(cause);
        assert!(output.status.code() == Some(code) && named && output.stdout.is_empty(), "{output:?}");
    }
}

#[test]
fn perplexity_agrees_with_the_logits() {
    let story = b"The keeper climbs the tower at dusk and rings the fog.";
    let tokens: Vec<usize> = serde_json::from_value(json(&["tokenize", RECITER], story)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let ids = json!(tokens).to_string();
    text(&["logits", RECITER, "--tokens", ids.trim_matches(['[', ']']), "--out", file.path().to_str().unwrap()], b"");
    let file = fs::read(file).unwrap();
    assert!(String::from_utf8_lossy(&file[..128]).contains(&format!("'shape': ({}, 301)", tokens.len())));

    let logits: Vec<f64> = file[128..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect();
    let scored = logits.chunks(301).zip(&tokens[1..]).skip(tokens.len() / 2);
    let chances: Vec<_> =
        scored.map(|(row, &next)| row[next].exp() / row.iter().map(|logit| logit.exp()).sum::<f64>()).collect();
    let expected = chances.iter().product::<f64>().powf(-1.0 / chances.len() as f64);
    let actual = json(&["perplexity", RECITER, "--json"], story)["perplexity"].as_f64().unwrap();
    assert!((actual / expected - 1.0).abs() < 1e-4, "{actual} is not {expected}");
}

#[test]
fn bench_compares_an_optimization_on_and_off() {
    let args = [
        "bench",
        RECITER,
        "--prefill",
        "9",
        "--decode",
        "40",
        "--depth",
        "5",
        "--runs",
        "2",
        "--backend",
        "cpu",
        "--json",
    ];
    let report = json(&[&args[..], &["--ab", "merge", "--columns", "3"]].concat(), b"");
    let plan = json(&["plan", RECITER, "--tokens", "3", "--backend", "cpu", "--json"], b"");
    assert_eq!(report["dispatches_per_token"], plan["dispatches"].as_array().unwrap().len());
    assert!(report["ab"]["off"]["dispatches_per_token"].as_u64() > report["dispatches_per_token"].as_u64());
    assert!(["low", "ratio", "high"].map(|key| report["ab"]["decode"][key].as_f64().unwrap()).is_sorted());
}

#[test]
fn the_descriptive_commands_describe() {
    assert!(
        text(&["devices"], b"")
            .lines()
            .map(|line| line.split(' ').next().unwrap())
            .eq(["cuda", "metal", "wgpu", "cpu"])
    );
    let summary = json(&["inspect", RECITER, "--json"], b"");
    assert_eq!((&summary["architecture"], &summary["rotated"]), (&json!("qwen35"), &json!(true)));
    let variables = json!({ "messages": [{ "role": "user", "content": "hi" }] }).to_string();
    let prompt = text(&["template", "--file", "qwen3/hf/chat_template.jinja"], variables.as_bytes());
    assert_eq!(prompt, "<|im_start|>user\nhi<|im_end|>\n");
}

#[test]
fn inspect_says_whether_a_model_loads_and_in_what_memory() {
    let inspect = |model, context| json(&["inspect", model, "--backend", "cpu", "--context", context, "--json"], b"");
    let short = inspect("qwen3/hf", "64");
    assert_eq!((&short["loads"], &short["backend"], &short["refusal"]), (&json!(true), &json!("cpu"), &Value::Null));
    assert!(inspect("qwen3/hf", "640")["memory"]["total"].as_u64() > short["memory"]["total"].as_u64());
    let room = |size| {
        json(&["inspect", "qwen3/hf", "--backend", "cpu", "--cache-memory", size, "--json"], b"")["room"].as_u64()
    };
    assert_eq!(room("1.5G"), Some(2048));
    assert!((64..2048).contains(&room("256k").unwrap()));

    let folder = tempfile::tempdir().unwrap();
    for file in ["config.json", "model.safetensors"] {
        fs::copy(format!("{MODELS}/qwen3/hf/{file}"), folder.path().join(file)).unwrap();
    }
    let lines = text(&["inspect", folder.path().to_str().unwrap()], b"");
    let verdict = lines.lines().last().unwrap();
    assert!(verdict.starts_with("loads         no: ") && verdict.ends_with("has no tokenizer.json"), "{lines}");
}

#[test]
fn no_gpu_layers_means_the_cpu_and_a_split_without_a_gpu_is_warned_of() {
    let run = |more: &[&str]| call(&[&["run", RECITER, "--raw", "--max-tokens", "1", "--json"], more].concat(), b"The");
    let on_cpu = run(&["--backend", "cuda", "--gpu-layers", "0"]);
    assert_eq!(serde_json::from_slice::<Value>(&on_cpu.stdout).unwrap()["backend"], "cpu");
    assert!(on_cpu.stderr.is_empty());
    let needless = run(&["--backend", "cpu", "--cpu-experts"]);
    assert!(needless.status.success() && String::from_utf8_lossy(&needless.stderr).contains("have no effect"));
}

#[test]
fn formats_and_tools_come_from_files_or_arguments() {
    let run = |more: &[&str]| json(&[&["run", "qwen3/hf", "--context", "900", "--json"], more].concat(), b"hi");
    let schema = tempfile::NamedTempFile::new().unwrap();
    let utf16 = "\u{feff}{\r\n\"const\": [\"é\"]\r\n}".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(&schema, utf16.collect::<Vec<_>>()).unwrap();
    assert_eq!(run(&["--schema", schema.path().to_str().unwrap()])["text"], "[\"é\"]");

    let matched = run(&["--regex", "é", "--logprobs", "3", "--thinking", "off"]);
    assert_eq!((&matched["text"], &matched["logprobs"][1]["bytes"]), (&json!("é"), &json!([0xa9])));
    assert_eq!(matched["logprobs"][0]["top_logprobs"].as_array().unwrap().len(), 3);

    let tools = ["--tools", r#"[{"name": "tide"}, {"name": "time"}]"#, "--tool-choice", "time"];
    let messages = tempfile::NamedTempFile::new().unwrap();
    fs::write(&messages, "\u{feff}[{\"role\": \"user\",\r\n\"content\": \"hi\"}]\r\n").unwrap();
    let called = run(&[&tools[..], &["--messages", messages.path().to_str().unwrap()]].concat());
    assert_eq!((&called["tool_calls"][0]["name"], &called["finish_reason"]), (&json!("time"), &json!("tool_calls")));
    // The second line is the first call's result.
    let calls = text(&[&["chat", "qwen3/hf", "--context", "900"], &tools[..]].concat(), b"hi\nnoon\n");
    assert!(calls.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["name"].clone()).eq(["time"; 2]));
}

#[test]
fn a_model_that_loops_ends_at_the_default_bound_and_says_so() {
    // This miniature never ends a reply, and its short window keeps each token cheap.
    let folder = tempfile::tempdir().unwrap();
    for file in ["model.safetensors", "tokenizer.json"] {
        fs::copy(format!("{MODELS}/mistral/hf/{file}"), folder.path().join(file)).unwrap();
    }
    let mut config: Value =
        serde_json::from_slice(&fs::read(format!("{MODELS}/mistral/hf/config.json")).unwrap()).unwrap();
    config["max_position_embeddings"] = 131_072.into();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let output = call(&["run", folder.path().to_str().unwrap(), "--raw", "--backend", "cpu", "--threads", "1"], b"a");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("cut off after 32768 tokens"), "{said}");
}

#[test]
fn a_full_chat_says_that_it_drops_turns() {
    let output =
        call(&["chat", "qwen3/hf", "--context", "100", "--max-tokens", "4"], "the lamp\n".repeat(9).as_bytes());
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("messages were dropped"), "{said}");
}

fn has_wgpu() -> bool {
    let devices = text(&["devices"], b"");
    let is_there = devices.lines().any(|line| line.starts_with("wgpu") && !line.contains("unavailable"));
    if !is_there {
        assert!(!std::env::var("TOKMILL_REQUIRE").is_ok_and(|required| required.contains("wgpu")), "{devices}");
        // Past the harness, which hides what a passing test prints.
        std::io::stderr().write_all(b"SKIPPED: wgpu has no adapter\n").unwrap();
    }
    is_there
}

/// What a command prints of a Q4_0 model on `wgpu`, with an empty kernel cache. On lavapipe, vectors of 128 and 512
/// bits make subgroups of 4 and of 16, with which it lists cooperative matrices that it cannot run.
fn on_new_device(arguments: &[&str], vector_bits: &str) -> Value {
    let cache = tempfile::tempdir().unwrap();
    let mut command = command(arguments);
    command.args(["qwen3/model.gguf", "--quantize=q4_0", "--backend=wgpu", "--context=64", "--json"]);
    command.env("LP_NATIVE_VECTOR_WIDTH", vector_bits).env("TOKMILL_CACHE", cache.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn tune_checks_and_times_every_variant_with_narrow_subgroups() {
    if !has_wgpu() {
        return;
    }
    let tuned = on_new_device(&["tune"], "128");
    let timings = tuned["timings"].as_array().unwrap();
    assert!(timings.iter().all(|timing| timing["seconds"].is_f64()), "{tuned}");
    let matvecs: Vec<_> = timings.iter().filter(|timing| timing["kernel"] == "Q4_0 mat-vec").collect();
    assert!(matvecs.len() >= 2, "{tuned}");
    assert_eq!(matvecs.iter().filter(|timing| timing["chosen"] == true).count(), 1);
}

#[test]
fn the_self_check_passes_with_wide_subgroups() {
    if !has_wgpu() {
        return;
    }
    let plan = on_new_device(&["plan", "--tokens=1"], "512");
    assert!(plan["dispatches"].as_array().unwrap().iter().any(|dispatch| dispatch["kernel"] == "matvec"), "{plan}");
}

#[test]
fn plan_prints_the_source_of_a_steps_kernels() {
    if !has_wgpu() {
        return;
    }
    let mut plan = command(&["plan", "qwen3/model.gguf", "--backend=wgpu", "--tokens=1", "--source"]);
    let printed = String::from_utf8(plan.env("TOKMILL_SELF_CHECK", "0").output().unwrap().stdout).unwrap();
    assert!(printed.contains("@compute") && printed.contains("fn scores_of("), "{printed}");
    assert!(!printed.contains("#include") && !printed.contains("{{"));
}

const LONG_SYSTEM: &str = "You keep the lamp on the reef, and you write down each ship that passes in the fog.";

#[test]
fn a_prompt_cache_is_created_reused_and_updated_and_changes_no_reply() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keeper.state");
    let cache = ["--prompt-cache", path.to_str().unwrap()];
    let run = |prompt: &str, more: &[&str]| {
        let command = ["run", "qwen35/model.gguf", "--backend", "cpu", "--max-tokens", "4", "--json", "--system"];
        untimed(json(&[&command[..], &[LONG_SYSTEM, "--prompt", prompt], more].concat(), b""))
    };
    let computed = |reply: &Value| reply["prompt_tokens"].as_u64().unwrap() - reply["cached_tokens"].as_u64().unwrap();
    assert_eq!(run("fog", &cache)["cached_tokens"], 0);

    let before = fs::read(&path).unwrap();
    let fresh = run("the reef", &[]);
    let shared = run("the reef", &[&cache[..], &["--prompt-cache-ro"]].concat());
    assert!(2 * computed(&shared) < computed(&fresh), "{shared}");
    assert_eq!(fs::read(&path).unwrap(), before);

    assert_eq!(run("the reef", &cache), shared);
    let repeated = run("the reef", &cache);
    assert!(computed(&repeated) < computed(&shared), "{repeated}");
    assert_eq!([&shared["text"], &repeated["text"]], [&fresh["text"]; 2]);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_chat_goes_on_from_its_prompt_cache_only_if_it_is_asked_to() {
    // An empty file counts as a missing one.
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let chat = |lines: &str, more: &[&str]| {
        text(&[&["chat", "qwen3/hf", "--backend", "cpu", "--max-tokens", "8"], more].concat(), lines.as_bytes())
    };
    let cache = ["--prompt-cache", file.to_str().unwrap()];
    let resume = [&cache[..], &["--resume"]].concat();
    let first = chat("fog\n", &cache);
    // Leaving before the first turn keeps the saved conversation.
    chat("", &cache);
    assert_eq!(first + &chat("reef\n", &resume), chat("fog\nreef\n", &[]));
    assert_eq!(chat("reef\n", &cache), chat("reef\n", &[]));
}

fn cached_chat<'a>(file: &'a tempfile::TempPath, more: &[&'a str]) -> Vec<&'a str> {
    let command = ["chat", "qwen3/hf", "--backend", "cpu", "--max-tokens", "4", "--prompt-cache"];
    [&command[..], &[file.to_str().unwrap()], more].concat()
}

#[track_caller]
fn assert_has_one_turn(file: &tempfile::TempPath) {
    let output = call(&cached_chat(file, &["--resume", "--prompt-cache-ro"]), b"");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("after 1 saved turn."), "{said}");
}

#[test]
fn run_uses_the_state_of_a_conversation_and_leaves_its_file_alone() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut args = cached_chat(&file, &["--system", LONG_SYSTEM]);
    text(&args, b"fog\n");
    let before = fs::read(&file).unwrap();

    args[0] = "run";
    args.push("--json");
    let output = call(&args, b"reef");
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(reply["cached_tokens"].as_u64().unwrap() > 0, "{reply}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("holds a conversation"));
    assert_eq!(fs::read(&file).unwrap(), before);
}

#[cfg(unix)]
#[test]
fn a_chat_that_a_signal_ends_is_saved() {
    for signal in ["HUP", "TERM"] {
        let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut child = start(&cached_chat(&file, &[]));
        // The input stays open, so only the signal can end the chat.
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"fog\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let kill = format!("kill -s {signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        assert_eq!(child.wait().unwrap().code(), Some(1));
        assert_has_one_turn(&file);
    }
}

#[test]
fn a_chat_is_saved_though_its_next_turn_cannot_be_computed() {
    const ONE_MESSAGE_ONLY: &str =
        "{% if messages | length > 1 %}{{ raise_exception('too many') }}{% endif %}{{ messages[0].content }}";
    let template = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&template, ONE_MESSAGE_ONLY).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let output = call(&cached_chat(&file, &["--chat-template", template.to_str().unwrap()]), b"fog\n");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("cannot be computed ahead"), "{said}");
    assert_has_one_turn(&file);
}

#[test]
fn a_prompt_cache_that_cannot_be_used_is_named_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let assert_fails = |command: &str, model: &str, file: &str, cause: &str| {
        let before = fs::read(path(file)).ok();
        let mut command = self::command(&[command, model, "--backend", "cpu", "--prompt-cache", &path(file)]);
        let output = command.stdin(Stdio::null()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(file) && said.contains(cause), "{said}");
        assert!(output.stdout.is_empty() && fs::read(path(file)).ok() == before);
    };
    text(&["run", RECITER, "--backend", "cpu", "--max-tokens", "1", "--prompt-cache", &path("other.state")], b"hi");
    fs::write(path("notes.txt"), "not a state").unwrap();
    for command in ["run", "chat"] {
        assert_fails(command, "qwen3/hf", "other.state", "another model");
        assert_fails(command, "qwen3/hf", "notes.txt", "not a state that tokmill has saved");
        // The model is missing too, so this shows which is looked at first.
        assert_fails(command, "./absent.gguf", "absent/new.state", "cannot save");
    }
}

/// What the reference gave for the miniature in this folder.
fn case(folder: &str) -> Value {
    serde_json::from_slice(&fs::read(format!("{MODELS}/{folder}/case.json")).unwrap()).unwrap()
}

fn assert_near(actual: &Value, expected: &Value) {
    let [actual, expected] = [actual, expected].map(|list| serde_json::from_value::<Vec<f64>>(list.clone()).unwrap());
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().zip(&expected).all(|(one, other)| (one - other).abs() < 0.003), "{actual:?}");
}

#[test]
fn embed_takes_json_lines_or_arguments_and_warns_of_a_cut() {
    let case = case("../encoders/bert");
    let embed = |more: &[&'static str]| [&["embed", "../encoders/bert/hf", "--backend", "cpu"], more].concat();
    let output = call(&embed(&["--json"]), case["texts"].to_string().as_bytes());
    let vectors: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_near(&vectors[4], &case["vectors"][4]);
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("warning: text 3 was cut to the limit of 48 tokens"));

    let lines = text(&embed(&["--dimensions", "3"]), b"fog\r\nreef\n");
    assert_eq!(lines.lines().map(|line| line.split(' ').count()).collect::<Vec<_>>(), [3, 3]);
    assert_eq!(text(&embed(&["--dimensions", "3", "fog", "reef"]), b""), lines);
    assert_ne!(text(&embed(&["--dimensions", "3", "--prompt-name", "query", "fog", "reef"]), b""), lines);
}

#[test]
fn rerank_gives_raw_scores_in_order_or_a_ranked_list() {
    let case = case("../encoders/bert-reranker");
    let query = case["query"].as_str().unwrap();
    let rerank = ["rerank", "../encoders/bert-reranker/hf", "--backend", "cpu", "--query", query];
    let scores = json(&[&rerank[..], &["--json"]].concat(), case["texts"].to_string().as_bytes());
    assert_near(&scores, &case["scores"]);

    let [worse, better] = [3, 0].map(|index| case["texts"][index].as_str().unwrap());
    let listed = text(&[&rerank[..], &[worse, better]].concat(), b"");
    assert_eq!(listed.lines().map(|line| line.split_once('\t').unwrap().1).collect::<Vec<_>>(), [better, worse]);
}

#[test]
fn run_and_chat_show_images_to_a_model_that_takes_them() {
    let case = case("../vision/qwen35");
    let prompt = case["prompt"].as_str().unwrap();
    let [first, second] = ["../vision/qwen35/0.png", "../vision/qwen35/1.png"];
    let model = ["../vision/qwen35/model.gguf", "--backend", "cpu", "--temperature", "0", "--max-tokens", "4"];
    let question = ["--image", first, "--image", second, "--prompt", prompt, "--json"];
    let run = |more: &[&str]| json(&[&["run"], &model[..], &question, more].concat(), b"");
    let reply = run(&["--mmproj", "../vision/qwen35/mmproj-f16.gguf"]);
    assert_eq!(reply["text"], case["text"]);
    assert_eq!(reply["prompt_tokens"], case["prompt_tokens"].as_array().unwrap().len());
    assert!(run(&["--max-image-tokens", "4"])["prompt_tokens"].as_u64() < reply["prompt_tokens"].as_u64());

    let lines = format!("/image {first}\n/image '{second}'\n{prompt}\n");
    assert_eq!(text(&[&["chat"], &model[..]].concat(), lines.as_bytes()).trim_end(), case["text"]);

    let refused = call(&[&["run", "qwen3/hf"], &question[..]].concat(), b"");
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("takes no images"));
}
