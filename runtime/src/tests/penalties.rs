//! Biases, and the penalties for presence and frequency, in whole replies.

use serde_json::json;

use super::{gguf_editor::Gguf, *};
use crate::{
    Draft, GenerateOptions, Prompt,
    backend::{Bias, MAX_BIASES},
};

const PROMPT: [u32; 6] = [50, 60, 50, 70, 60, 50];
const REPLY: usize = 24;
const BAN: f32 = f32::NEG_INFINITY;

fn options() -> GenerateOptions {
    GenerateOptions::new().max_tokens(REPLY)
}

fn request(model: &Model, options: &GenerateOptions) -> Request {
    model.prepare(Prompt::Tokens(&PROMPT), options).unwrap().generation.request.unwrap()
}

fn run(sequence: &mut Scheduler, request: Request) -> Vec<u32> {
    sequence.begin(0, request);
    batching::finish(sequence, 1);
    assert!(sequence[0].failure.is_none(), "{:?}", sequence[0].failure);
    sequence[0].tokens()[PROMPT.len()..].to_vec()
}

/// The tokens of a reply, end tokens or not.
fn reply(model: &Model, options: &GenerateOptions) -> Vec<u32> {
    run(&mut sequence(model), request(model, options))
}

fn reply_of(builder: ModelBuilder, options: &GenerateOptions) -> Vec<u32> {
    reply(&load(builder), options)
}

/// Three tokens are far ahead of all others, so the reply goes round among them as the penalties say, and drafts abound.
fn replies_follow_the_formula(backend: Backend) {
    const BIASES: [(u32, f32); 3] = [(50, 100.0), (60, 104.0), (70, 97.0)];
    const PRESENCE: f32 = 9.0;
    const FREQUENCY: f32 = 3.0;
    let biased = BIASES.iter().fold(options(), |options, &(token, bias)| options.logit_bias(token, bias));
    let penalized = biased.presence_penalty(PRESENCE).frequency_penalty(FREQUENCY);
    let qwen = || builder("qwen3/model.gguf", backend);
    let model = load(qwen());
    let mut slot = sequence(&model);
    let mut in_slot = |options: &GenerateOptions| run(&mut slot, request(&model, options));
    let plain = in_slot(&options());
    let tokens = in_slot(&penalized);
    assert_eq!(tokens.len(), REPLY);

    let rows =
        logits(&mut sequence(&load(builder("qwen3/model.gguf", Backend::Cpu))), &[&PROMPT[..], &tokens].concat(), 64);
    for (index, row) in rows[PROMPT.len() - 1..][..REPLY].iter().enumerate() {
        let score = |&(token, bias): &(u32, f32)| {
            let count = tokens[..index].iter().filter(|&&earlier| earlier == token).count() as f32;
            row[token as usize] + bias - count * FREQUENCY - count.min(1.0) * PRESENCE
        };
        let best = BIASES.iter().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap();
        assert_eq!(tokens[index], best.0, "token {index} of {tokens:?}");
    }

    assert_eq!(in_slot(&penalized.clone().logprobs(0)), tokens, "on the host");
    // The slot's next replies have other biases, and then none.
    assert_eq!(in_slot(&options().logit_bias(80, 100.0)), [80; REPLY]);
    assert_eq!(in_slot(&options()), plain);

    let model = load(qwen().draft(Draft::Ngram));
    let mut drafting = sequence(&model);
    assert_eq!(run(&mut drafting, request(&model, &penalized)), tokens);
    assert!(drafting[0].counts.accepted > 0);
}

on_each_backend!(replies_follow_the_formula);

#[test]
fn a_ban_holds_against_any_setting_and_a_later_bias_lifts_it() {
    let model = load(builder("qwen3/model.gguf", Backend::Cpu));
    let others = (0..model.vocabulary() as u32).filter(|&token| token != 80);
    let only_one = others.fold(options(), |options, token| options.logit_bias(token, BAN));
    for repetition_penalty in [1e-6, 1e6] {
        let extreme = only_one.clone().temperature(1e6).repetition_penalty(repetition_penalty).frequency_penalty(100.0);
        assert_eq!(reply(&model, &extreme), [80; REPLY]);
    }
    let lifted = only_one.logit_bias(90, f32::INFINITY).logit_bias(80, BAN);
    assert_eq!(reply(&model, &lifted), [90; REPLY]);
}

/// No miniature has so many tokens, so the list goes straight to the scheduler.
#[test]
fn the_host_draws_for_more_biases_than_a_device_keeps() {
    let model = load(builder("qwen3/model.gguf", Backend::Cpu));
    let mut request = request(&model, &options());
    let tokens = (1000..).take(MAX_BIASES).chain([80]);
    request.steering.biases = tokens.map(|token| Bias { token, amount: 100.0 }).collect();
    assert_eq!(run(&mut sequence(&model), request), [80; REPLY]);
}

#[cfg(feature = "grammar")]
#[test]
fn a_format_outranks_biases_which_choose_within_it() {
    let model = load(builder("qwen3/model.gguf", Backend::Cpu));
    let [one, two, other] = ["1", "2", "x"].map(|text| model.tokenizer().unwrap().encode(text, false).unwrap()[0]);
    let mut session = model.session().wait().unwrap();
    let mut answer = |options: GenerateOptions| {
        let options = options.regex("[12]{4}").logit_bias(other, f32::INFINITY);
        session.complete_tokens(&PROMPT, &options).unwrap().text().wait().unwrap()
    };
    assert_eq!(answer(options().logit_bias(one, BAN)), "2222");
    assert_eq!(answer(options().logit_bias(two, BAN)), "1111");
    assert_eq!(answer(options().logit_bias(two, 50.0).frequency_penalty(100.0)), "2121");
    let all_banned = answer(options().logit_bias(one, BAN).logit_bias(two, BAN).temperature(1.0));
    assert!(all_banned.len() == 4 && all_banned.chars().all(|digit| "12".contains(digit)), "{all_banned}");
}

#[test]
fn a_models_own_penalties_apply_unless_the_caller_sets_them() {
    let stock = || builder("qwen3/hf", Backend::Cpu);
    let plain = reply_of(stock(), &options());
    let cases = [
        ("presence_penalty", options().presence_penalty(-9.0), options().presence_penalty(0.0)),
        ("frequency_penalty", options().frequency_penalty(-9.0), options().frequency_penalty(0.0)),
    ];
    for (key, same, neutral) in cases {
        let folder = edited("qwen3", "generation_config.json", json!({ key: -9 }));
        let by_default = reply_of(builder(folder.path(), Backend::Cpu), &options());
        assert_ne!(by_default, plain);
        assert_eq!(by_default, reply_of(stock(), &same));
        assert_eq!(reply_of(builder(folder.path(), Backend::Cpu), &neutral), plain);
    }
}

#[test]
fn suppressed_tokens_are_banned_unless_the_caller_gives_them_a_bias() {
    const UNKNOWN: u32 = 9999;
    let first = reply_of(builder("qwen3/hf", Backend::Cpu), &options())[0];
    let folder = edited("qwen3", "generation_config.json", json!({ "suppress_tokens": [first, UNKNOWN] }));
    let mut file = Gguf::read(&fixture("qwen3/model.gguf"));
    file.set("tokenizer.ggml.suppress_tokens", [first, UNKNOWN].map(u32::cast_signed));
    let scratch = TempDir::new().unwrap();
    let gguf = scratch.path().join("model.gguf");
    file.write(&gguf);
    for path in [folder.path(), &gguf] {
        assert!(!reply_of(builder(path, Backend::Cpu), &options()).contains(&first));
        assert_eq!(reply_of(builder(path, Backend::Cpu), &options().logit_bias(first, 0.0))[0], first);
    }
}
