//! `run --batch`.

use super::*;

const RUN: [&str; 4] = ["run", "qwen3/hf", "--backend", "cpu"];

fn batch(run: &[&str], lines: &str) -> (Vec<Value>, Output) {
    let output = call(&[run, &["--batch", "-"]].concat(), lines.as_bytes());
    let results = serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    (results, output)
}

fn column(results: &[Value], name: &str) -> Value {
    results.iter().map(|result| result[name].clone()).collect()
}

#[test]
fn each_form_of_line_gets_the_reply_of_a_single_run_in_order() {
    let user = |text| json!([{ "role": "user", "content": text }]);
    // The first reply is the longest, so later ones end before it.
    let cases: [(Value, &[&str]); 6] = [
        (json!({ "id": 7, "prompt": "fog", "max_tokens": 40 }), &["fog", "--max-tokens=40", "--system=Keep watch."]),
        (json!("reef"), &["reef", "--max-tokens=5", "--system=Keep watch."]),
        (json!({ "prompt": "reef", "system": "Ring." }), &["reef", "--max-tokens=5", "--system=Ring."]),
        (user("lamp"), &["lamp", "--max-tokens=5", "--system=Keep watch."]),
        (
            json!({ "messages": user("lamp"), "temperature": 1, "seed": 3 }),
            &["lamp", "--max-tokens=5", "--system=Keep watch.", "--temperature=1", "--seed=3"],
        ),
        (
            json!({ "custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": {
                "model": "any", "messages": user("tide"), "max_completion_tokens": 2,
            }}),
            &["tide", "--max-tokens=2", "--system=Keep watch."],
        ),
    ];
    let lines: String = cases.iter().map(|(line, _)| format!("{line}\r\n\r\n")).collect();
    let options = ["--max-tokens=5", "--system=Keep watch.", "--parallel=3", "--logprobs=1"];
    let (results, output) = batch(&[&RUN[..], &options].concat(), &format!("\u{feff}{lines}"));
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_eq!(column(&results, "line"), json!([1, 3, 5, 7, 9, 11]));
    assert_eq!([&results[0]["id"], &results[5]["custom_id"]], [&json!(7), &json!("a")]);
    assert_eq!(results[0]["generated_tokens"], 40);
    for (result, (line, args)) in results.iter().zip(&cases) {
        let single = json(&[&RUN[..], &["--json", "--logprobs=1"], args].concat(), b"");
        for name in ["text", "logprobs", "finish_reason", "prompt_tokens", "generated_tokens"] {
            assert_eq!(result[name], single[name], "{name} of {line}");
        }
    }
}

#[test]
fn a_line_that_fails_keeps_its_place_and_stops_no_other() {
    let too_long = json!({ "id": "long", "prompt": "fog ".repeat(200) }).to_string();
    let lines = [
        (r#"{"prompt": "fog", "answer": 1}"#, None),
        (r#"{"prompt": "fog""#, Some("not JSON")),
        (r#"{"question": "fog"}"#, Some("a prompt")),
        (r#"{"prompt": "fog", "top_p": 2}"#, Some("top-p")),
        (r#"{"prompt": "fog", "n": 2}"#, Some("n must be 1")),
        (r#"{"url": "/v1/embeddings", "body": {"input": "fog"}}"#, Some("url")),
        (&too_long, Some("context")),
        (r#"{"prompt": "reef", "answer": 2}"#, None),
    ];
    let run = [&RUN[..], &["--max-tokens=2", "--context=64"]].concat();
    let (results, output) = batch(&run, &lines.map(|(line, _)| line).join("\n"));
    assert_eq!(results.len(), lines.len());
    for (result, (_, cause)) in results.iter().zip(lines) {
        match cause {
            Some(cause) => assert!(result["error"].as_str().unwrap().contains(cause), "{result}"),
            None => assert_eq!(result["generated_tokens"], 2),
        }
    }
    assert_eq!(results[6]["id"], "long");
    let said = said(&output);
    assert!(output.status.code() == Some(1) && said.contains("line 2: ") && said.contains("6 of 8 lines"), "{said}");
    assert_eq!(said.matches("answer").count(), 1, "{said}");
}

#[test]
fn a_raw_batch_continues_each_prompt() {
    let run = ["run", RECITER, "--backend", "cpu", "--raw", "--stop", " dusk"];
    let (results, _) = batch(&run, "\"The keeper climbs\"\n\"The keeper climbs the tower\"\n");
    assert_eq!(column(&results, "text"), json!([" the tower at", " at"]));
}

#[test]
fn a_batch_reads_a_prompt_cache_but_saves_none() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let run =
        [&RUN[..], &["--max-tokens=1", "--system", LONG_SYSTEM, "--prompt-cache", file.to_str().unwrap()]].concat();
    text(&run, b"fog");
    let (results, _) = batch(&[&run[..], &["--prompt-cache-ro"]].concat(), r#""reef""#);
    assert!(results[0]["cached_tokens"].as_u64().unwrap() > 0);
    let refused = call(&[&run[..], &["--batch", "-"]].concat(), b"");
    assert!(refused.status.code() == Some(1) && said(&refused).contains("--prompt-cache-ro"), "{refused:?}");
}
