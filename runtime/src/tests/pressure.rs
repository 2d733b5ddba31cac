//! A pool that is too small for all its sequences loses time, and never a reply.

use std::sync::Arc;

use super::{
    batching::{finish, scheduler},
    sharing::text,
    spans::made_up_rows,
    *,
};
use crate::{
    Draft, ErrorKind, GenerateOptions, Result,
    backend::{Bias, ByPiece, Piece},
    plan::PAGE,
    scheduler::{Span, SpanRows, SpanSource, Steering},
    state::{SpanKey, StatePool},
    wait::BoxFuture,
    weights::Random,
};

const CONTEXT: usize = 256;
const SLOTS: usize = 4;

/// A model whose pool holds so many pages, and seven banks, for which three sequences compete.
pub(super) fn cramped(builder: ModelBuilder, pages: usize) -> Model {
    let mut model = load(builder);
    let engine = Arc::get_mut(&mut model.engine).unwrap();
    let pieces = ByPiece::from_fn(|piece| if piece == Piece::Bank { 7 } else { pages });
    Arc::get_mut(&mut engine.state).unwrap().limits.cramp(pieces, 3);
    model
}

/// What a request is made from, so that it can be made again.
#[derive(Clone, Default)]
struct Recipe {
    prompt: Vec<u32>,
    pictures: Vec<Picture>,
    preamble: usize,
    max_tokens: usize,
    seed: u64,
}

/// A span over whatever tokens lie there.
#[derive(Clone, Copy)]
struct Picture {
    start: usize,
    seed: u8,
    values_per_token: usize,
}

impl Picture {
    const ROWS: usize = 2;
    const COLUMNS: usize = 9;
    const TOKENS: usize = Self::ROWS * Self::COLUMNS;
    /// The second lies across two pages, and the third follows it directly.
    const STARTS: [usize; 4] = [20, PAGE - 8, PAGE - 8 + Self::TOKENS, 2 * PAGE];

    fn span(self) -> Span {
        let key = SpanKey { start: self.start, identity: [self.seed].into() };
        Span { key, rows: Self::ROWS, columns: Self::COLUMNS, source: Arc::new(self) }
    }
}

impl SpanSource for Picture {
    fn rows(self: Arc<Self>) -> BoxFuture<'static, Result<SpanRows>> {
        Box::pin(async move { Ok(made_up_rows(self.seed.into(), Self::TOKENS * self.values_per_token).into()) })
    }
}

impl Recipe {
    /// Prompts with the same tokens mostly have the same pictures. Now and then one differs, or is missing.
    fn with_pictures(mut self, model: &Model) -> Self {
        let mut random = Random(self.seed);
        let values_per_token = model.engine.trunk.overlays.iter().map(|overlay| overlay.base.width).sum();
        for start in Picture::STARTS {
            let Some(&seed) = [0, 0, 0, 1].get(random.below(5)) else { continue };
            if values_per_token > 0 && start + Picture::TOKENS <= self.prompt.len() {
                self.pictures.push(Picture { start, seed, values_per_token });
            }
        }
        self
    }

    /// It starts with some or all of an earlier sequence, or with nothing.
    fn random(random: &mut Random, earlier: &[Vec<u32>]) -> Self {
        let recent = &earlier[earlier.len().saturating_sub(4)..];
        let start = recent.get(random.below(recent.len() + 1)).map_or(&[][..], Vec::as_slice);
        let kept = if random.below(2) == 0 { start.len() } else { random.below(start.len() + 1) };
        let mut prompt = start[..kept.min(CONTEXT / 2)].to_vec();
        prompt.extend(text(random.below(200) as u32, 1 + random.below(PAGE)));
        let preamble = random.below(prompt.len());
        Self { prompt, pictures: Vec::new(), preamble, max_tokens: 1 + random.below(PAGE), seed: random.bits() }
    }

    /// Half are drawn on the device, and half report log-probabilities, which show the least change in any value.
    /// Some score their prompts too.
    fn request(&self) -> Request {
        let sampler = Sampler {
            temperature: 0.7,
            top_k: 5,
            repetition_penalty: 0.6,
            presence_penalty: 1.0,
            frequency_penalty: 0.3,
            seed: self.seed,
            ..Sampler::GREEDY
        };
        let biases = [Bias { token: (self.seed % 200) as u32, amount: 3.0 }].into();
        Request {
            spans: self.pictures.iter().copied().map(Picture::span).collect(),
            preamble: self.preamble,
            stable: self.prompt.len() - 1,
            sampler,
            steering: Steering { alternatives: self.seed.is_multiple_of(2).then_some(0), biases, guide: None },
            prompt_alternatives: self.seed.is_multiple_of(5).then_some(0),
            ..Request::greedy(self.prompt.clone(), self.max_tokens)
        }
    }
}

/// Takes a slot's state to the host, empties the pool of all that is idle, and brings the state back.
fn save_and_restore(batch: &mut Scheduler, pool: &Arc<StatePool>, slot: usize) -> bool {
    let export = batch.export(slot).unwrap();
    let outline = export.outline().clone();
    let sections: Vec<_> = (0..export.section_sizes().len()).map(|index| export.read(index).wait().unwrap()).collect();
    drop(export);
    pool.forget();
    let import = match pool.import(outline.clone()).wait() {
        Ok(import) => import,
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
            return false;
        }
    };
    for (index, bytes) in sections.iter().enumerate() {
        import.write(index, bytes).wait().unwrap();
    }
    batch.restore(slot, import);
    assert_eq!(batch.export(slot).unwrap().outline().tokens, outline.tokens);
    !outline.tokens.is_empty()
}

/// What a run has met, so that the test knows that it has tested it.
#[derive(Debug, Default)]
struct Met {
    reuses: usize,
    reused_pictures: usize,
    setbacks: usize,
    cancels: usize,
    restores: usize,
}

fn run_at_random(path: &str, draft: Draft, seed: u64, met: &mut Met) {
    const REQUESTS: usize = 24;
    let model = cramped(builder(path, Backend::Cpu).threads(NonZero::<usize>::MIN).draft(draft), 6);
    let pool = &model.engine.state;
    let mut fresh = sequence(&load(builder(path, Backend::Cpu).threads(NonZero::<usize>::MIN)));
    let mut batch = scheduler(&model, SLOTS);
    let mut random = Random(seed);
    let mut running: [Option<Recipe>; SLOTS] = Default::default();
    let mut ended = Vec::new();

    while ended.len() < REQUESTS {
        let slot = random.below(SLOTS);
        if running[slot].is_none() && random.below(3) == 0 {
            let recipe = Recipe::random(&mut random, &ended).with_pictures(&model);
            batch.begin(slot, recipe.request());
            running[slot] = Some(recipe);
        } else if running[slot].is_some() && random.below(80) == 0 {
            batch[slot].stop();
            met.cancels += 1;
        }

        let ran: Vec<_> = (0..SLOTS).filter(|&slot| batch[slot].is_running()).collect();
        batch.advance().wait().unwrap();
        met.setbacks += ran.into_iter().filter(|&slot| !batch[slot].is_running() && !batch[slot].is_over()).count();

        for slot in 0..SLOTS {
            let Some(recipe) = running[slot].take_if(|_| batch[slot].is_over()) else { continue };
            let scores = scoring::take_scores(&mut batch, slot);
            let sequence = &batch[slot];
            assert!(sequence.failure.is_none(), "{path}, seed {seed}: {:?}", sequence.failure);
            let max_tokens = sequence.tokens().len() - recipe.prompt.len();
            fresh.begin(0, Request { most_reused: 0, max_tokens, ..recipe.request() });
            finish(&mut fresh, 1);
            assert_eq!(sequence.tokens(), fresh[0].tokens(), "{path}, seed {seed}");
            let drawn =
                |batch: &Scheduler, slot: usize| Vec::from_iter(batch[slot].logprobs.iter().map(|token| token.logprob));
            assert_eq!(drawn(&batch, slot), drawn(&fresh, 0), "{path}, seed {seed}");
            // A prompt that was cancelled has only its first scores.
            let all_scores = scoring::take_scores(&mut fresh, 0);
            assert!(
                all_scores.starts_with(&scores) && (max_tokens == 0 || scores == all_scores),
                "{path}, seed {seed}"
            );

            met.reuses += usize::from(sequence.counts.reused > 0);
            met.reused_pictures +=
                recipe.pictures.iter().filter(|picture| picture.start < sequence.counts.reused).count();
            ended.push(sequence.tokens().to_vec());
            if random.below(3) == 0 {
                met.restores += usize::from(save_and_restore(&mut batch, pool, slot));
            }
        }
    }

    drop(batch);
    pool.forget();
    for piece in Piece::ALL {
        let usage = pool.usage(piece);
        assert_eq!([usage.used, usage.held], [0, 0], "{path}, seed {seed}: {piece:?} leaks");
        assert!(usage.capacity <= pool.most(piece));
    }
}

/// `TOKMILL_TEST_SEEDS` runs more seeds than one.
#[test]
fn random_arrivals_cancels_evictions_and_restores_change_no_reply() {
    /// These run only until every kind of event has happened.
    const SPARE_SEEDS: u64 = 4;
    let seeds = std::env::var("TOKMILL_TEST_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let models = [
        ("qwen3/model.gguf", Draft::None),
        ("qwen35/model.gguf", Draft::Ngram),
        ("gemma3/model.gguf", Draft::Ngram),
        ("qwen38-flash-next/hf", Draft::None),
        ("bonsai2/ptq1_0.gguf", Draft::Mtp),
    ];
    let mut reused_pictures = 0;
    for (index, (path, draft)) in (0..).zip(models) {
        let mut met = Met::default();
        let has_met_all = |met: &Met| met.reuses > 0 && met.setbacks > 0 && met.cancels > 0 && met.restores > 0;
        for seed in 0..seeds + SPARE_SEEDS {
            if seed >= seeds && has_met_all(&met) {
                break;
            }
            run_at_random(path, draft, 10 * seed + index, &mut met);
        }
        assert!(has_met_all(&met), "{path}: {met:?}");
        reused_pictures += met.reused_pictures;
    }
    assert!(reused_pictures > 0);
}

/// On a GPU too, since the reply so far is computed again with the kernels that first computed it.
fn a_reply_that_is_set_back_goes_on_unchanged(backend: Backend) {
    let model = cramped(builder("qwen35/model.gguf", backend), 3);
    let recipes =
        [2, 4].map(|seed| Recipe { prompt: text(seed as u32, PAGE - 6), max_tokens: 12, seed, ..Recipe::default() });
    let mut batch = scheduler(&model, 2);
    for (slot, recipe) in recipes.iter().enumerate() {
        batch.begin(slot, recipe.request());
    }
    while batch[1].is_running() || batch[1].logprobs.is_empty() {
        batch.advance().wait().unwrap();
    }
    assert!(!batch[1].is_over());
    model.engine.state.forget();
    finish(&mut batch, 2);

    let drawn = |batch: &Scheduler, slot: usize| Vec::from_iter(batch[slot].logprobs.iter().map(|token| token.logprob));
    let interrupted = drawn(&batch, 1);
    batch.begin(0, Request { most_reused: 0, ..recipes[1].request() });
    finish(&mut batch, 2);
    assert_eq!(interrupted, drawn(&batch, 0));
}

on_each_backend!(a_reply_that_is_set_back_goes_on_unchanged);

#[test]
fn the_prefix_that_was_used_longest_ago_goes_first_and_from_its_end() {
    let model = cramped(builder("qwen3/model.gguf", Backend::Cpu), 8);
    let mut session = sequence(&model);
    let mut reused = |seed: u32, pages: usize| {
        generate(&mut session, &text(seed, pages * PAGE), 1, Sampler::GREEDY);
        session[0].counts.reused
    };
    assert_eq!([reused(1, 3), reused(2, 3), reused(1, 3)], [0, 0, 3 * PAGE - 1]);
    assert_eq!([reused(3, 3), reused(2, 3)], [0, 2 * PAGE]);
}

#[test]
fn a_session_gets_an_error_while_another_holds_the_pool() {
    let model = cramped(builder("qwen3/model.gguf", Backend::Cpu), 5);
    let options = GenerateOptions::new().temperature(0.0).max_tokens(8);
    let mut first = model.session().wait().unwrap();
    let mut second = model.session().wait().unwrap();
    let expected = first.complete_tokens(&text(1, 200), &options).unwrap().text().wait().unwrap();

    let mut running = first.complete_tokens(&text(1, 200), &options).unwrap();
    running.step().wait().unwrap();
    let error = second.complete_tokens(&text(2, 200), &options).unwrap().text().wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    assert_eq!(running.text().wait().unwrap(), expected);
    drop(running);

    // A reply that is dropped half way holds nothing either.
    first.complete_tokens(&text(1, 200), &options).unwrap().step().wait().unwrap();
    second.complete_tokens(&text(2, 200), &options).unwrap().text().wait().unwrap();
}

#[test]
fn the_budget_bounds_the_context_unless_one_was_asked_for() {
    let unlimited = || Model::builder(fixture("qwen3/model.gguf")).backend(Backend::Cpu);
    let model = load(unlimited());
    let graphs = [&*model.engine.trunk];
    let page_bytes = model.engine.device.rooms(&graphs)[0].piece_bytes[Piece::Page];

    // One page is for the copy of a page in which a prompt parts from another.
    let small = load(unlimited().cache_memory(4 * page_bytes));
    assert_eq!(small.context(), 3 * PAGE);
    for seed in 0..4 {
        generate(&mut sequence(&small), &[text(0, 70), text(seed, 100)].concat(), PAGE, Sampler::GREEDY);
    }
    assert_eq!(small.engine.state.usage(Piece::Page).capacity, 4);

    for builder in [unlimited().cache_memory(4 * page_bytes).context(4 * PAGE), unlimited().cache_memory(1)] {
        assert_eq!(builder.load().wait().unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}

#[test]
fn prompts_that_lack_banks_do_not_keep_an_older_one_from_its_turn() {
    const REQUESTS: usize = 7;
    let model = cramped(builder("qwen35/model.gguf", Backend::Cpu), 40);
    let mut batch = scheduler(&model, REQUESTS);
    // The first takes a bank for each place where another parts from it, and so all that there are.
    batch.begin(0, Request::greedy(text(1, 250), 2));
    for slot in 1..REQUESTS {
        batch.begin(slot, Request::greedy([text(1, 20 * slot), text(slot as u32 + 1, 130)].concat(), 2));
    }
    for _ in 0..100 {
        batch.advance().wait().unwrap();
    }
    assert!((0..REQUESTS).all(|slot| batch[slot].is_over() && batch[slot].failure.is_none()));
}

#[test]
fn short_requests_do_not_evict_the_checkpoint_of_a_long_chat() {
    let model = cramped(builder("qwen35/model.gguf", Backend::Cpu), 100);
    let mut session = sequence(&model);
    let system = text(1, 70);
    let mut ask = |question: Vec<u32>| {
        let prompt = [system.clone(), question].concat();
        session.begin(0, Request { preamble: system.len(), stable: prompt.len() - 1, ..Request::greedy(prompt, 2) });
        finish(&mut session, 1);
        session[0].counts.reused
    };
    ask(text(2, 150));
    // They leave 24 checkpoints, and the pool has 7 banks.
    for seed in 3..15 {
        assert_eq!(ask(text(seed, 2)), system.len());
    }
    assert!(ask(text(2, 170)) >= system.len() + 149);
}

#[test]
fn a_saved_state_needs_room_only_for_its_last_checkpoint() {
    let load_it = || builder("qwen35/model.gguf", Backend::Cpu);
    let mut roomy = sequence(&load(load_it()));
    roomy.begin(0, Request { preamble: 20, stable: 40, ..Request::greedy(text(1, 60), 1) });
    finish(&mut roomy, 1);
    let export = roomy.export(0).unwrap();
    assert_eq!(export.outline().banks, [20, 40, 60]);

    let mut model = load(load_it());
    let engine = Arc::get_mut(&mut model.engine).unwrap();
    Arc::get_mut(&mut engine.state).unwrap().limits.cramp(ByPiece::from_fn(|_| 2), 1);
    let import = model.engine.state.import(export.outline().clone()).wait().unwrap();
    for index in 0..import.section_sizes().len() {
        import.write(index, &export.read(index).wait().unwrap()).wait().unwrap();
    }
    let mut tight = sequence(&model);
    tight.restore(0, import);
    let replies = [&mut tight, &mut roomy].map(|session| {
        session.begin(0, Request::greedy(text(1, 61), 3));
        finish(session, 1);
        assert_eq!(session[0].counts.reused, 60);
        session[0].tokens().to_vec()
    });
    assert_eq!(replies[0], replies[1]);
}

#[test]
fn short_requests_of_a_windowed_model_run_together_in_a_small_pool() {
    let model = cramped(builder("gemma3/model.gguf", Backend::Cpu), 6);
    let mut batch = scheduler(&model, SLOTS);
    for slot in 0..SLOTS {
        batch.begin(slot, Request::greedy(text(slot as u32, 5), 10));
    }
    assert_eq!(finish(&mut batch, SLOTS), 10);
}
