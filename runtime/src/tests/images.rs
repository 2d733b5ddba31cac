//! Replies to images, against those of `transformers`.

use super::*;
use crate::{ContentPart, GenerateOptions, Image, Message, Prompt};

/// The most that a log-probability may be off.
const TOLERANCE: f32 = 0.01;
const ALTERNATIVES: usize = 20;

#[derive(Deserialize)]
struct ImageCase {
    images: [String; 2],
    prompt: String,
    /// Both images come before the prompt.
    #[serde(flatten)]
    leading: Expected,
    /// Each image follows a copy of the prompt.
    mixed: Expected,
}

#[derive(Deserialize)]
struct Expected {
    prompt_tokens: Vec<u32>,
    tokens: Vec<u32>,
}

fn assert_replies_match(name: &str, format: &str) {
    let folder = fixtures().join("vision").join(name);
    let case: ImageCase = serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let model = load(builder(folder.join(format), Backend::Cpu));
    let [first, second] = case.images.map(|file| ContentPart::Image(Image::open(folder.join(file)).unwrap()));
    let text = ContentPart::Text(case.prompt);
    let leading = vec![first.clone(), second.clone(), text.clone()];
    let mixed = vec![text.clone(), first, text, second];

    for (parts, expected, file) in [(leading, case.leading, "logits.npy"), (mixed, case.mixed, "mixed-logits.npy")] {
        let options = GenerateOptions::new().temperature(0.0).max_tokens(expected.tokens.len()).logprobs(ALTERNATIVES);
        let prepared = model.prepare(Prompt::Messages(&[Message::user("").with_parts(parts)]), &options).unwrap();
        assert_eq!(prepared.prompt_tokens(), expected.prompt_tokens, "{name}/{format}");

        let mut session = model.session().wait().unwrap();
        let mut reply = session.start(prepared).unwrap();
        reply.text().wait().unwrap();
        assert_eq!(
            Vec::from_iter(reply.logprobs().iter().map(|entry| entry.token)),
            expected.tokens,
            "{name}/{format}"
        );
        for (entry, logits) in reply.logprobs().iter().zip(read_npy(&folder.join(file)).chunks(model.vocabulary())) {
            let log_total = logits.iter().map(|logit| logit.exp()).sum::<f32>().ln();
            let errors = entry.top.iter().map(|other| (other.logprob - logits[other.token as usize] + log_total).abs());
            let error = errors.fold(0.0, f32::max);
            assert!(error < TOLERANCE, "{name}/{format} is off {file} by {error}");
        }
    }
}

#[test]
fn every_family_replies_as_in_transformers_in_both_formats() {
    for name in ["qwen35", "qwen3-vl", "smolvlm"] {
        for format in ["hf", "model.gguf"] {
            assert_replies_match(name, format);
        }
    }
}
