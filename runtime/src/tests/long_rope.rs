//! With no chosen context, Phi's RoPE follows a sequence's length. Chosen contexts, which fix it, are the reference.

use super::*;
use crate::{Draft, GenerateOptions, Logprob, Session};

/// The miniature's original context.
const LIMIT: usize = 32;

/// A session on a model with this context.
fn session(backend: Backend, context: Option<usize>, draft: Draft) -> Session {
    let mut builder = builder("phi4-mini/model.gguf", backend).draft(draft);
    builder.options.context = context;
    load(builder).session().wait().unwrap()
}

fn rows(session: &mut Session, tokens: &[u32]) -> Vec<Vec<f32>> {
    let mut logits = session.logits(tokens).unwrap();
    let mut rows = Vec::new();
    while let Some(row) = logits.next().wait().unwrap() {
        rows.push(row.to_vec());
    }
    rows
}

fn reply(session: &mut Session, prompt: &[u32], count: usize) -> Vec<Logprob> {
    let mut reply = session.complete_tokens(prompt, &GenerateOptions::new().max_tokens(count).logprobs(0)).unwrap();
    reply.text().wait().unwrap();
    assert_eq!(reply.logprobs().len(), count);
    reply.logprobs().to_vec()
}

fn logits_on_both_sides_of_the_limit(backend: Backend) {
    let tokens = case("phi4-mini").tokens;
    let [mut free, mut short, mut long] =
        [None, Some(LIMIT), Some(256)].map(|context| session(backend, context, Draft::None));
    let short_rows = rows(&mut short, &tokens[..LIMIT]);
    let long_rows = rows(&mut long, &tokens[..=LIMIT]);
    assert!(short_rows[LIMIT - 1] != long_rows[LIMIT - 1]);
    assert!(rows(&mut free, &tokens[..LIMIT]) == short_rows);
    assert!(rows(&mut free, &tokens[..=LIMIT]) == long_rows);
}

on_each_backend!(logits_on_both_sides_of_the_limit);

#[test]
fn a_reply_that_crosses_the_limit_is_short_before_it_and_long_after() {
    const PROMPT: usize = 24;
    let prompt = &case("phi4-mini").tokens[..PROMPT];
    let [mut free, mut short, mut long] =
        [None, Some(LIMIT), Some(256)].map(|context| session(Backend::Cpu, context, Draft::None));
    let crossing = reply(&mut free, prompt, 16);
    let tokens: Vec<_> = prompt.iter().copied().chain(crossing.iter().map(|drawn| drawn.token)).collect();

    let before = reply(&mut short, prompt, LIMIT - PROMPT);
    assert_eq!(crossing[..LIMIT - PROMPT], before);
    let first_long = LIMIT + 1 - PROMPT;
    assert_eq!(crossing[first_long..], reply(&mut long, &tokens[..=LIMIT], 16 - first_long));
    // The long sequence that is now cached starts with this prompt, but its keys are of no use to it.
    assert_eq!(reply(&mut free, prompt, LIMIT - PROMPT), before);
}

#[test]
fn drafts_change_no_token_at_the_limit() {
    // Every pair of these tokens is in the prompt, so drafts abound. A penalty under 1 keeps the reply among them.
    let prompt = [5, 5, 6, 6, 7, 7, 5, 7, 6, 5];
    let [mut plain, mut drafting] = [Draft::None, Draft::Ngram].map(|draft| session(Backend::Cpu, None, draft));
    for seed in 0..4 {
        let options =
            GenerateOptions::new().max_tokens(30).repetition_penalty(0.2).temperature(4.0).top_k(3).seed(seed);
        let mut reply = drafting.complete_tokens(&prompt, &options).unwrap();
        let expected = plain.complete_tokens(&prompt, &options).unwrap().text().wait().unwrap();
        assert_eq!(reply.text().wait().unwrap(), expected);
        assert!(reply.usage().drafted > 0);
    }
}
