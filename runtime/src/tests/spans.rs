//! Images in prompts, with a tower that makes up its rows and counts its work.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::*;
use crate::{
    Cancel, Chat, Draft, ErrorKind, Event, Finish, GenerateOptions, Image, Message, Prompt, Result, Usage,
    cancel::CancelOnDrop,
    error::ensure,
    image::{LayoutPiece, Vision},
    wait::{BoxFuture, unblock},
    weights::Random,
};

const PLAIN: &str = "llama/model.gguf";
const DEEPSTACK: &str = "qwen3-vl/model.gguf";
const RECURRENT: &str = "qwen35/model.gguf";
const WITH_HEAD: &str = "bonsai2/ptq1_0.gguf";
const TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for p in m.content %}\
    {% if p.type == 'image' %}<|endoftext|>{% else %}{{ p.text }}{% endif %}{% endfor %}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
/// The rows and the columns of a tile's tokens.
const TILE: [usize; 2] = [3, 7];
const TILE_TOKENS: usize = TILE[0] * TILE[1];
/// The tower fails on an image of this shade.
const FAULTY: u8 = 13;
/// It works on an image of this shade until it is stopped.
const ENDLESS: u8 = 14;

/// An image has a tile for each pixel of its width, and its height makes each so many times as tall.
struct Tower {
    width: usize,
    deepstack_layers: usize,
    tiles_encoded: AtomicUsize,
    stopped: Cancel,
}

impl Vision for Tower {
    fn placeholder(&self) -> &str {
        "<|endoftext|>"
    }

    fn layout(&self, width: u32, height: u32) -> Result<Vec<LayoutPiece>> {
        let tile =
            [LayoutPiece::Span { rows: TILE[0] * height as usize, columns: TILE[1] }, LayoutPiece::Text("\n".into())];
        Ok((0..width).flat_map(|_| tile.clone()).collect())
    }

    fn encode<'a>(&'a self, image: &'a Image, span: usize) -> BoxFuture<'a, Result<Vec<f32>>> {
        Box::pin(async move {
            let shade = image.to_rgb()?[0];
            ensure!(shade != FAULTY, Device, "the tower has failed");
            if shade == ENDLESS {
                // As the real tower does, it blocks another thread until its future is dropped.
                let _abandoned = CancelOnDrop(self.stopped.clone());
                let stopped = self.stopped.clone();
                unblock(async move { assert!(soon(|| stopped.is_cancelled())) }).await;
            }
            // Rows that come later take another path than those that are there at once.
            unblock(async {}).await;
            self.tiles_encoded.fetch_add(1, Relaxed);
            let tokens = TILE_TOKENS * image.height() as usize;
            Ok(made_up_rows(100 * u64::from(shade) + span as u64, tokens * self.width * (1 + self.deepstack_layers)))
        })
    }

    fn row_width(&self) -> usize {
        self.width
    }

    fn deepstack_layers(&self) -> usize {
        self.deepstack_layers
    }

    fn identity(&self) -> u128 {
        1
    }
}

/// Whether `has_happened` comes true within some minutes.
fn soon(has_happened: impl Fn() -> bool) -> bool {
    (0..60_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(5));
        has_happened()
    })
}

pub(super) fn made_up_rows(seed: u64, values: usize) -> Vec<f32> {
    let mut random = Random(seed);
    (0..values).map(|_| random.below(200) as f32 / 100.0 - 1.0).collect()
}

struct Seeing {
    model: Model,
    tower: Arc<Tower>,
}

/// The log-probabilities show the least change in any value.
struct Answer {
    logprobs: Vec<f32>,
    usage: Usage,
}

impl Seeing {
    fn new(builder: ModelBuilder) -> Self {
        Self::with(load(builder.chat_template(TEMPLATE)))
    }

    fn with(model: Model) -> Self {
        let overlays = &model.engine.trunk.overlays;
        let tower = Tower {
            width: overlays[0].base.width,
            deepstack_layers: overlays.len() - 1,
            tiles_encoded: 0.into(),
            stopped: Cancel::new(),
        };
        let tower = Arc::new(tower);
        model.install_vision(tower.clone());
        Self { model, tower }
    }

    fn on_cpu(path: &str) -> Self {
        Self::new(builder(path, Backend::Cpu))
    }

    fn chat(&self) -> Chat {
        self.model.chat().wait().unwrap()
    }

    fn answer(&self, message: Message) -> Answer {
        send(&mut self.chat(), message)
    }

    fn tiles_encoded(&self) -> usize {
        self.tower.tiles_encoded.load(Relaxed)
    }
}

fn image(shade: u8, tiles: u32) -> Image {
    Image::from_rgba(tiles, 1, [shade, 0, 0, 255].repeat(tiles as usize)).unwrap()
}

/// Its one tile has more tokens than any step takes.
fn tall_image() -> Image {
    const HEIGHT: usize = 13;
    Image::from_rgba(1, HEIGHT as u32, [255; 4 * HEIGHT]).unwrap()
}

fn about(image: Image, question: &str) -> Message {
    Message::user(question).with_images([image])
}

fn brief() -> GenerateOptions {
    GenerateOptions::new().temperature(0.0).max_tokens(6).logprobs(0)
}

fn send(chat: &mut Chat, message: Message) -> Answer {
    let mut reply = chat.send_messages([message], &brief()).unwrap();
    reply.text().wait().unwrap();
    assert!(!reply.logprobs().is_empty());
    Answer { logprobs: reply.logprobs().iter().map(|entry| entry.logprob).collect(), usage: reply.usage() }
}

#[test]
fn the_same_image_is_shared_and_another_of_its_size_is_not() {
    for path in [PLAIN, DEEPSTACK, RECURRENT] {
        let seeing = Seeing::on_cpu(path);
        let first = seeing.answer(about(image(1, 4), "the lamp"));
        let other_image = seeing.answer(about(image(2, 4), "the lamp"));
        let other_question = seeing.answer(about(image(1, 4), "a reef"));
        assert_eq!(seeing.tiles_encoded(), 8, "{path}");
        assert_ne!(other_image.logprobs, first.logprobs, "{path}");
        assert!(other_image.usage.cached < TILE_TOKENS / 2, "{path}");
        assert!(other_question.usage.cached > 4 * TILE_TOKENS, "{path}");

        let alone = |message| Seeing::on_cpu(path).answer(message).logprobs;
        assert_eq!(other_image.logprobs, alone(about(image(2, 4), "the lamp")), "{path}");
        assert_eq!(other_question.logprobs, alone(about(image(1, 4), "a reef")), "{path}");
    }
}

#[test]
fn tokens_that_only_spell_an_image_do_not_get_its_state() {
    let seeing = Seeing::on_cpu(PLAIN);
    let message = about(image(1, 4), "the lamp");
    seeing.answer(message.clone());
    let tokens = seeing.model.prepare(Prompt::Messages(&[message]), &brief()).unwrap().prompt_tokens().to_vec();
    let mut session = seeing.model.session().wait().unwrap();
    let mut reply = session.complete_tokens(&tokens, &brief()).unwrap();
    reply.text().wait().unwrap();
    assert!(reply.usage().cached < TILE_TOKENS / 2);
}

/// The cuts fall before, between and after the layers to which rows are added.
#[cfg(not(target_family = "wasm"))]
#[test]
fn splitting_a_model_changes_no_bit_after_an_image() {
    let builder = builder(DEEPSTACK, Backend::Cpu).chat_template(TEMPLATE);
    let answer = |model| Seeing::with(model).answer(about(image(1, 2), "the lamp")).logprobs;
    let expected = answer(load(builder.clone()));
    for on_gpu in 1..=builder.inspect().wait().unwrap().layers {
        assert_eq!(answer(super::split::on_two_cpus(builder.clone().gpu_layers(on_gpu))), expected, "{on_gpu}");
    }
}

#[test]
fn drafts_after_an_image_change_no_bit() {
    let answer = |draft| {
        let seeing = Seeing::new(builder(WITH_HEAD, Backend::Cpu).draft(draft));
        let mut chat = seeing.chat();
        let mut reply = chat.send_messages([about(image(1, 2), "the lamp")], &brief().max_tokens(40)).unwrap();
        reply.text().wait().unwrap();
        assert_eq!(reply.usage().drafted > 0, draft != Draft::None);
        Vec::from_iter(reply.logprobs().iter().map(|entry| entry.logprob))
    };
    let plain = answer(Draft::None);
    assert_eq!(answer(Draft::Mtp), plain);
    assert_eq!(answer(Draft::Ngram), plain);
}

fn a_batch_goes_on_beside_the_tower_and_a_fault_or_a_cancel_ends_one_reply(backend: Backend) {
    let seeing = Seeing::new(builder(DEEPSTACK, backend).context(512));
    let cancel = Cancel::new();
    let mut batch = seeing.model.batch(4).wait().unwrap();
    let mut add = |message, options: GenerateOptions| {
        batch.add(seeing.model.prepare(Prompt::Messages(&[message]), &options).unwrap()).unwrap()
    };
    let cancelled = add(about(image(ENDLESS, 4), "the lamp"), brief().cancel_on(&cancel));
    let stream = add(Message::user("a"), brief());
    let whole = add(about(tall_image(), "the lamp"), brief());
    let faulty = add(about(image(FAULTY, 4), "the lamp"), brief());

    let mut ends = Vec::new();
    let mut logprobs = Vec::new();
    while !batch.is_empty() {
        let has_stream_ended = !ends.is_empty();
        // Once the stream has ended, a step has nothing to do but wait for the tower, and still returns.
        batch.step().wait().unwrap();
        if has_stream_ended {
            cancel.cancel();
        }
        for update in batch.take_updates() {
            ends.extend(update.finish.map(|finish| (update.id, finish)));
            for event in update.events.into_iter().filter(|_| update.id == whole) {
                if let Event::Logprob(entry) = event {
                    logprobs.push(entry.logprob);
                }
            }
        }
    }
    assert_eq!(ends[..2], [(stream, Finish::Length), (cancelled, Finish::Cancelled)]);
    assert!(ends.contains(&(whole, Finish::Length)) && ends.contains(&(faulty, Finish::Failed)), "{ends:?}");
    assert!(soon(|| seeing.tower.stopped.is_cancelled()));

    // This time its rows are there at once, so the text before them joins their step, and it is cut elsewhere.
    seeing.model.engine.state.forget();
    assert_eq!(logprobs, seeing.answer(about(tall_image(), "the lamp")).logprobs);
}

on_each_backend!(a_batch_goes_on_beside_the_tower_and_a_fault_or_a_cancel_ends_one_reply);

#[test]
fn old_turns_go_by_the_tokens_of_their_images_and_the_rest_are_not_encoded_again() {
    let seeing = Seeing::on_cpu(PLAIN);
    let mut chat = seeing.chat();
    for turn in 0..8 {
        let usage = send(&mut chat, about(image(turn, 1), "a")).usage;
        assert!(usage.prompt + 6 <= seeing.model.context());
    }
    assert!((4..16).contains(&chat.messages().len()), "{}", chat.messages().len());
    assert_eq!(seeing.tiles_encoded(), 8);

    // Each of these fits alone, but no two do.
    let mut chat = seeing.chat().with_messages(vec![about(image(1, 7), "a"); 1000]);
    assert_eq!(chat.send_messages([about(image(2, 7), "a")], &brief()).unwrap().dropped_messages(), 1000);
    assert!(chat.send_messages([about(image(3, 13), "a")], &brief()).unwrap_err().is_context_full());
    assert_eq!(seeing.tiles_encoded(), 8);
}

#[cfg(not(target_family = "wasm"))]
#[test]
fn a_restored_chat_has_its_images_and_encodes_none_again() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("chat.state");
    for path in [DEEPSTACK, RECURRENT] {
        let mut chat = Seeing::on_cpu(path).chat();
        send(&mut chat, about(image(1, 3), "the lamp"));
        chat.prefill(&brief()).wait().unwrap();
        chat.save(&file).wait().unwrap();

        let later = Seeing::on_cpu(path);
        let mut restored = later.chat();
        restored.restore(&file).wait().unwrap();
        assert_eq!(restored.messages(), chat.messages());
        let [resumed, expected] = [&mut restored, &mut chat].map(|chat| send(chat, about(image(2, 1), "a reef")));
        assert_eq!(resumed.logprobs, expected.logprobs, "{path}");
        assert_eq!(later.tiles_encoded(), 1, "{path}");
        assert!(later.answer(about(image(3, 3), "the lamp")).usage.cached < TILE_TOKENS / 2, "{path}");
    }
}

#[test]
fn an_image_needs_a_tower_that_fits_the_model() {
    let refusal = |model: &Model| model.prepare(Prompt::Messages(&[about(image(1, 1), "a")]), &brief()).unwrap_err();
    let model = load(builder(PLAIN, Backend::Cpu));
    assert_eq!(refusal(&model).kind(), ErrorKind::InvalidInput);
    model.install_vision(Seeing::on_cpu(DEEPSTACK).tower);
    assert!(refusal(&model).to_string().contains("is for another model"));
}
