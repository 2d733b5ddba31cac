//! Sequences share the prefixes that any of them has computed, and that changes no reply.

use super::{
    batching::{finish, scheduler},
    *,
};
use crate::{backend::Piece, plan::PAGE, scheduler::Steering};

const DENSE: &str = "qwen3/model.gguf";
const RECURRENT: &str = "qwen35/model.gguf";
const WINDOWED: &str = "gemma3/model.gguf";

/// Texts with different seeds differ in their first token.
pub(super) fn text(seed: u32, length: usize) -> Vec<u32> {
    (0..length as u32).map(|index| (seed + index * (index + seed)) % 251).collect()
}

/// Its log-probabilities show the least change in any cached value.
fn exact(prompt: Vec<u32>) -> Request {
    let steering = Steering { alternatives: Some(0), ..Steering::default() };
    Request { stable: prompt.len() - 1, steering, ..Request::greedy(prompt, 3) }
}

fn logprobs(batch: &Scheduler, slot: usize) -> Vec<f32> {
    assert!(batch[slot].failure.is_none(), "{:?}", batch[slot].failure);
    batch[slot].logprobs.iter().map(|logprobs| logprobs.logprob).collect()
}

/// Runs a request in a session of its own, and gives the tokens that it reused.
fn reused(model: &Model, request: Request) -> usize {
    let mut session = sequence(model);
    session.begin(0, request);
    finish(&mut session, 1);
    session[0].counts.reused
}

fn a_shared_prefix_changes_no_bit(backend: Backend) {
    const SYSTEM: usize = 2 * PAGE + 9;
    let question = |seed| Request { preamble: SYSTEM, ..exact([text(1, SYSTEM), text(seed, 2)].concat()) };
    for path in [RECURRENT, WINDOWED] {
        let model = load(builder(path, backend));
        let mut first = sequence(&model);
        let mut second = sequence(&model);
        first.begin(0, Request { most_reused: 0, ..question(2) });
        finish(&mut first, 1);
        let expected = logprobs(&first, 0);

        model.engine.state.forget();
        first.begin(0, question(3));
        finish(&mut first, 1);
        for expected_reuse in [SYSTEM, SYSTEM + 1] {
            second.begin(0, question(2));
            finish(&mut second, 1);
            assert_eq!(second[0].counts.reused, expected_reuse, "{path}");
            assert_eq!(logprobs(&second, 0), expected, "{path}");
        }
    }
}

on_each_backend!(a_shared_prefix_changes_no_bit);

#[test]
fn requests_that_arrive_together_compute_and_store_their_prefix_once() {
    const SHARED: usize = 5 * PAGE + 20;
    const REQUESTS: usize = 8;
    for path in [DENSE, RECURRENT, WINDOWED] {
        let model = load(builder(path, Backend::Cpu).context(512));
        let mut batch = scheduler(&model, REQUESTS);
        // No mark says where they part.
        for slot in 0..REQUESTS {
            batch.begin(slot, exact([text(1, SHARED), text(10 + slot as u32, 5)].concat()));
        }
        finish(&mut batch, REQUESTS);
        let reused = Vec::from_iter((0..REQUESTS).map(|slot| batch[slot].counts.reused));
        assert_eq!(reused, [&[0][..], &[SHARED; REQUESTS - 1]].concat(), "{path}");
        assert_eq!(model.engine.state.usage(Piece::Page).used, SHARED / PAGE + REQUESTS, "{path}");
    }
}

#[test]
fn prompts_that_part_where_there_is_no_checkpoint_leave_one_there() {
    const SHARED: usize = 100;
    for path in [RECURRENT, WINDOWED] {
        let model = load(builder(path, Backend::Cpu).context(512));
        let reuses = [2, 3, 4].map(|seed| reused(&model, exact([text(1, SHARED), text(seed, 300)].concat())));
        assert_eq!(reuses, [0, 0, SHARED], "{path}");
    }
}

#[test]
fn a_recurrent_chat_goes_on_from_the_end_of_any_turn() {
    let model = load(builder(RECURRENT, Backend::Cpu));
    let mut session = sequence(&model);
    let mut chat = Vec::new();
    let mut ends = Vec::new();
    for turn in 0..4 {
        chat.extend(text(turn, 40));
        let reply = generate(&mut session, &chat, 5, Sampler::GREEDY);
        assert_eq!(session[0].counts.reused, ends.last().copied().unwrap_or(0));
        chat.extend(reply);
        // The reply's last token was drawn, but never computed.
        ends.push(chat.len() - 1);
    }
    for end in ends {
        assert_eq!(reused(&model, exact([&chat[..=end], &text(9, 10)].concat())), end);
    }
}

#[test]
fn a_sliding_window_keeps_its_pages_and_no_more() {
    const LENGTH: usize = 2000;
    let model = load(builder(WINDOWED, Backend::Cpu).context(2048));
    let pool = &model.engine.state;
    let mut session = sequence(&model);
    let mut chat = text(1, LENGTH / 2);
    while chat.len() < LENGTH {
        let reply = generate(&mut session, &chat, 5, Sampler::GREEDY);
        assert!(pool.usage(Piece::WindowPage).used <= 3, "{:?}", pool.usage(Piece::WindowPage));
        chat.extend(reply.into_iter().chain(text(2, 95)));
    }
    assert_eq!(session[0].counts.reused, LENGTH - 196);
    assert!(pool.usage(Piece::Page).used >= (LENGTH - 100) / PAGE);
    assert!(pool.usage(Piece::WindowPage).capacity <= pool.usage(Piece::Page).used * 6 / 10);
}

#[test]
fn a_window_stays_where_another_conversation_parts_and_while_tools_run() {
    const DOCUMENT: usize = 3 * PAGE + 10;
    let model = load(builder(WINDOWED, Backend::Cpu).context(512));
    let about = |document, question: Vec<u32>| exact([text(document, DOCUMENT), question].concat());
    let reuses = [text(2, 20), text(3, 300), text(4, 20)].map(|question| reused(&model, about(1, question)));
    assert_eq!(reuses, [0, DOCUMENT, DOCUMENT]);

    // The template leaves the call's reasoning out again, once the next question has come.
    reused(&model, Request { max_tokens: 1, ..about(5, Vec::new()) });
    reused(&model, Request { is_within_turn: true, ..about(5, text(6, 300)) });
    assert_eq!(reused(&model, about(5, text(7, 300))), DOCUMENT);
}

fn sessions_on_several_threads_share_a_growing_pool(backend: Backend) {
    let prompt = |seed| [text(1, 70), text(seed, 130)].concat();
    let seeds = [[2, 3, 4, 5], [6, 7, 8, 9], [10, 11, 12, 2]];
    let answer = |model: &Model, seeds: [u32; 4]| {
        let mut session = sequence(model);
        seeds.map(|seed| {
            session.begin(0, exact(prompt(seed)));
            finish(&mut session, 1);
            logprobs(&session, 0)
        })
    };
    let model = &load(builder(DENSE, backend));
    let together = std::thread::scope(|scope| {
        seeds.map(|seeds| scope.spawn(move || answer(model, seeds))).map(|thread| thread.join().unwrap())
    });
    model.engine.state.forget();
    assert_eq!(together, seeds.map(|seeds| answer(model, seeds)));
}

on_each_backend!(sessions_on_several_threads_share_a_growing_pool);
