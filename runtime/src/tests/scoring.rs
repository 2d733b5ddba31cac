//! The log-probabilities of a prompt's own tokens.

use super::{
    batching::{finish, scheduler},
    sharing::text,
    *,
};
use crate::{Draft, Event, Finish, GenerateOptions, Logprob, Prompt, Session, Usage};

const TOP: usize = 3;

fn scored(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::new().max_tokens(max_tokens).prompt_logprobs(TOP).logprobs(0)
}

fn events(session: &mut Session, prompt: &[u32], options: &GenerateOptions) -> (Vec<Event>, Usage) {
    let mut reply = session.complete_tokens(prompt, options).unwrap();
    let events = std::iter::from_fn(|| reply.next_event().wait().unwrap()).collect();
    assert!(matches!(reply.finish(), Some(Finish::Length | Finish::Stop)));
    (events, reply.usage())
}

/// The scores with which the events begin.
fn scores(events: &[Event]) -> Vec<Logprob> {
    let score = |event: &Event| if let Event::PromptLogprob(score) = event { Some(score.clone()) } else { None };
    events.iter().map_while(score).collect()
}

/// Checks scores against the log-softmax of `rows`.
#[track_caller]
fn assert_scores(scores: &[Logprob], prompt: &[u32], rows: &[Vec<f32>], tolerance: f64) {
    assert_eq!(Vec::from_iter(scores.iter().map(|score| score.token)), prompt[1..]);
    for (score, row) in scores.iter().zip(rows) {
        let total: f64 = row.iter().map(|&logit| f64::from(logit).exp()).sum();
        let is_near = |ours: &Logprob, logit: f32| (f64::from(ours.logprob - logit) + total.ln()).abs() < tolerance;
        let mut ranked = row.clone();
        ranked.sort_by(|a, b| b.total_cmp(a));
        assert!(is_near(score, row[score.token as usize]), "{score:?}");
        assert_eq!(score.top.len(), TOP);
        for (alternative, logit) in score.top.iter().zip(ranked) {
            assert!(is_near(alternative, logit) && is_near(alternative, row[alternative.token as usize]), "{score:?}");
        }
    }
}

fn scores_match_transformers_and_change_no_reply(backend: Backend) {
    let model = load(builder("qwen3/model.gguf", backend));
    let prompt = case("qwen3").tokens;
    let mut session = model.session().wait().unwrap();
    let (plain, _) = events(&mut session, &prompt, &GenerateOptions::new().max_tokens(4).logprobs(0));
    // The prompt is cached by now.
    let (all, usage) = events(&mut session, &prompt, &scored(4));
    assert_eq!(usage.cached, 0);
    let reference = read_npy(&fixture("qwen3/logits.npy"));
    let rows: Vec<_> = reference.chunks(model.vocabulary()).map(<[f32]>::to_vec).collect();
    assert_scores(&scores(&all), &prompt, &rows, 0.02);
    assert_eq!(all[prompt.len() - 1..], plain);

    // A score depends neither on the tokens after it nor on how many a step has.
    for length in [1, 2, 4, 20] {
        let (start, usage) = events(&mut session, &prompt[..length], &scored(0));
        assert_eq!((&start[..], usage.generated), (&all[..length - 1], 0));
    }
}

/// The prompts do not fit in one round, and two of the scored ones start alike.
fn scoring_in_a_batch_changes_nothing(backend: Backend) {
    let model = load(builder("qwen3/model.gguf", backend));
    let plain = GenerateOptions::new().max_tokens(6).logprobs(0);
    let requests = [
        (text(1, 3), plain.clone()),
        (text(2, 30), scored(0)),
        (text(3, 9), plain),
        (text(2, 240), scored(2)),
        (text(4, 3), scored(3).temperature(1.0).seed(1)),
    ];
    let mut batch = model.batch(requests.len()).wait().unwrap();
    let mut add = |(prompt, options): &(Vec<u32>, GenerateOptions)| {
        batch.add(model.prepare(Prompt::Tokens(prompt), options).unwrap()).unwrap()
    };
    let ids = requests.each_ref().map(&mut add);
    while batch.step().wait().unwrap() {}
    let updates = batch.take_updates();

    let mut session = model.session().wait().unwrap();
    for (id, (prompt, options)) in ids.into_iter().zip(&requests) {
        let together = updates.iter().filter(|update| update.id == id).flat_map(|update| update.events.clone());
        model.engine.state.forget();
        assert_eq!(Vec::from_iter(together), events(&mut session, prompt, options).0, "{} tokens", prompt.len());
    }
}

on_each_backend!(scores_match_transformers_and_change_no_reply, scoring_in_a_batch_changes_nothing);

/// They have recurrent state with a draft head, a sliding window, layers without a cache, and RoPE for long sequences.
#[test]
fn every_kind_of_state_scores_a_prompt_that_fills_the_context() {
    let cases = [
        ("bonsai2/ptq1_0.gguf", Draft::Mtp),
        ("gemma3/model.gguf", Draft::Ngram),
        ("gemma4/model.gguf", Draft::None),
        ("phi4-mini/model.gguf", Draft::None),
    ];
    for (path, draft) in cases {
        let model = load(builder(path, Backend::Cpu).draft(draft).context(80));
        let prompt = text(5, model.context());
        let mut session = model.session().wait().unwrap();
        let (all, usage) = events(&mut session, &prompt, &scored(5));
        assert_eq!((all.len(), usage.generated), (prompt.len() - 1, 0), "{path}");
        assert_scores(&scores(&all), &prompt, &logits(&mut sequence(&model), &prompt, 64), 1e-4);

        // What scoring leaves in the cache is sound.
        let plain = GenerateOptions::new().max_tokens(5).logprobs(0);
        let (all, _) = events(&mut session, &prompt[..70], &scored(5));
        let (cached, _) = events(&mut session, &prompt[..70], &plain);
        model.engine.state.forget();
        assert_eq!(events(&mut session, &prompt[..70], &plain).0, cached, "{path}");
        assert_eq!(all[69..], cached, "{path}");
    }
}

pub(super) fn take_scores(batch: &mut Scheduler, slot: usize) -> Vec<(u32, f32)> {
    batch[slot].take_scores().iter().map(|score| (score.token, score.logprob)).collect()
}

#[test]
fn a_prompt_that_is_set_back_scores_each_token_once() {
    const LENGTH: usize = 180;
    let request = || Request { prompt_alternatives: Some(0), ..Request::greedy(text(2, LENGTH), 2) };
    for is_lost in [false, true] {
        // The first reply soon needs a second page, and the pool has none.
        let model = pressure::cramped(builder("qwen3/model.gguf", Backend::Cpu), 4);
        let mut batch = scheduler(&model, 2);
        batch.begin(0, Request::greedy(text(1, 62), 8));
        batch.advance().wait().unwrap();
        batch.begin(1, request());
        batch.advance().wait().unwrap();
        while batch[1].is_running() {
            batch.advance().wait().unwrap();
        }
        let mut interrupted = take_scores(&mut batch, 1);
        assert!((1..LENGTH - 1).contains(&interrupted.len()), "{}", interrupted.len());
        if is_lost {
            model.engine.state.forget();
        }
        finish(&mut batch, 2);
        interrupted.extend(take_scores(&mut batch, 1));

        batch.begin(0, request());
        finish(&mut batch, 1);
        assert_eq!(interrupted, take_scores(&mut batch, 0));
        assert_eq!(batch[1].tokens(), batch[0].tokens());
    }
}

#[test]
fn the_end_token_is_reported_only_beside_the_prompts_scores() {
    let folder = edited("qwen3", "generation_config.json", serde_json::json!({ "eos_token_id": 80 }));
    let mut session = load(builder(folder.path(), Backend::Cpu)).session().wait().unwrap();
    let ending = GenerateOptions::new().logit_bias(80, 100.0).logprobs(0);
    assert_eq!(events(&mut session, &[5, 6], &ending).0, []);
    let (all, _) = events(&mut session, &[5, 6], &ending.prompt_logprobs(0));
    assert!(matches!(&all[..], [Event::PromptLogprob(_), Event::Logprob(Logprob { token: 80, .. })]), "{all:?}");
}
