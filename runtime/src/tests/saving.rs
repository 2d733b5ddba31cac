//! Saving and restoring. A state always comes back into another load of the model, which has computed nothing.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Waker},
    thread,
    time::Duration,
};

use serde_json::json;

use super::{gguf_editor::Gguf, *};
use crate::{Chat, Draft, Error, ErrorKind, GenerateOptions, KvCache, Message, Quantization, Usage};

const DENSE: &str = "qwen3/model.gguf";
const WINDOWED: &str = "gemma3/model.gguf";
const RECURRENT: &str = "qwen35/model.gguf";
const SPARSE: &str = "qwen38-flash-next/model.gguf";
const WITH_HEAD: &str = "bonsai2/ptq1_0.gguf";
const CONTEXT: usize = 512;
/// It fills more than a page, and more than any miniature's window.
const SYSTEM: &str = "You keep the lamp on the reef, and you write down each ship that passes in the fog. \
    At dusk you climb the tower, and at dawn you put out the light and tell the harbour what you saw.";
/// The most tokens of a prefill that a later prompt may compute again, since its last token runs for the logits.
const RECOMPUTED: usize = 1;

fn on_cpu(path: impl AsRef<Path>) -> ModelBuilder {
    builder(path, Backend::Cpu).context(CONTEXT)
}

fn brief() -> GenerateOptions {
    GenerateOptions::new().max_tokens(6).logprobs(0)
}

fn new_chat(builder: &ModelBuilder) -> Chat {
    load(builder.clone()).chat().wait().unwrap()
}

/// A reply, with all that could show a difference in the state.
#[derive(Debug)]
struct Answer {
    tokens: Vec<u32>,
    logprobs: Vec<f32>,
    usage: Usage,
}

fn ask(chat: &mut Chat, text: &str) -> Answer {
    let mut reply = chat.send(text, &brief()).unwrap();
    reply.text().wait().unwrap();
    Answer {
        tokens: reply.logprobs().iter().map(|entry| entry.token).collect(),
        logprobs: reply.logprobs().iter().map(|entry| entry.logprob).collect(),
        usage: reply.usage(),
    }
}

/// A saved state, in a folder of its own.
struct Saved {
    folder: TempDir,
    /// The tokens that were prefilled.
    tokens: usize,
}

impl Saved {
    fn of(chat: &mut Chat) -> Self {
        let tokens = chat.prefill(&brief()).wait().unwrap().prompt;
        let saved = Self { folder: TempDir::new().unwrap(), tokens };
        chat.save(saved.path()).wait().unwrap();
        saved
    }

    fn system_prompt(builder: &ModelBuilder) -> Self {
        Self::of(&mut new_chat(builder).with_system(SYSTEM))
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("keeper.state")
    }

    fn restore(&self, builder: &ModelBuilder) -> crate::Result<Chat> {
        let mut chat = new_chat(builder);
        chat.restore(self.path()).wait().map(|()| chat)
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }
}

#[track_caller]
fn assert_refused(error: &Error, cause: &str) {
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{message}");
    assert!(message.contains("keeper.state: ") && message.contains(cause), "{message}");
}

/// The next replies of a restored chat, and of a fresh model that is given only the messages.
#[track_caller]
fn restored_and_fresh(path: &Path, builder: &ModelBuilder, cached: usize) -> [Answer; 2] {
    let mut chat = new_chat(builder);
    chat.restore(path).wait().unwrap();
    let fresh = ask(&mut new_chat(builder).with_messages(chat.messages().to_vec()), "the reef");
    let restored = ask(&mut chat, "the reef");
    assert_eq!(fresh.usage.cached, 0);
    assert!(restored.usage.cached + RECOMPUTED >= cached, "{:?} of {cached}", restored.usage);
    [restored, fresh]
}

#[track_caller]
fn assert_resumes_exactly(saved: &Saved, builder: &ModelBuilder) {
    let [restored, fresh] = restored_and_fresh(&saved.path(), builder, saved.tokens);
    assert!(!fresh.tokens.is_empty());
    assert_eq!(restored.tokens, fresh.tokens);
    assert_eq!(restored.logprobs, fresh.logprobs);
}

/// Another device or release rounds differently, so only the first token's odds are compared.
#[track_caller]
fn assert_resumes_closely(path: &Path, builder: &ModelBuilder, cached: usize) {
    const TOLERANCE: f32 = 0.02;
    let [restored, fresh] = restored_and_fresh(path, builder, cached);
    assert_eq!(restored.tokens[0], fresh.tokens[0]);
    assert!((restored.logprobs[0] - fresh.logprobs[0]).abs() < TOLERANCE, "{restored:?} and {fresh:?}");
}

#[test]
fn a_system_prompt_and_a_chat_resume_exactly_with_every_kind_of_state() {
    let builders = [
        on_cpu(DENSE),
        on_cpu(WINDOWED),
        on_cpu(RECURRENT),
        on_cpu(SPARSE),
        on_cpu(DENSE).kv_cache(KvCache::Q8_0),
        on_cpu(WINDOWED).kv_cache(KvCache::Q4_0),
        on_cpu(WITH_HEAD).draft(Draft::Mtp),
    ];
    for builder in builders {
        let saved = Saved::system_prompt(&builder);
        assert!(saved.tokens > crate::plan::PAGE, "{} tokens", saved.tokens);
        assert_resumes_exactly(&saved, &builder);

        let mut chat = saved.restore(&builder).unwrap();
        ask(&mut chat, "the lamp");
        let saved = Saved::of(&mut chat);
        assert_eq!(saved.restore(&builder).unwrap().messages(), chat.messages());
        assert_resumes_exactly(&saved, &builder);
    }
}

#[test]
fn a_state_that_was_saved_after_a_question_serves_another_question() {
    for builder in [WINDOWED, RECURRENT].map(on_cpu) {
        let mut saved = Saved::system_prompt(&builder);
        let mut session = load(builder.clone()).session().wait().unwrap();
        let messages = [Message::system(SYSTEM), Message::user("which ships passed in the night?")];
        session.respond(&messages, &brief()).unwrap().text().wait().unwrap();
        session.save(saved.path()).wait().unwrap();

        // A session's file has no messages, so the chat keeps its own.
        let mut chat = new_chat(&builder).with_system(SYSTEM);
        chat.restore(saved.path()).wait().unwrap();
        let restored = ask(&mut chat, "the reef");
        // The opening of the user's turn may lie past the checkpoint.
        saved.tokens -= "<|im_start|>user\n".len();
        assert!(restored.usage.cached >= saved.tokens, "{:?} of {}", restored.usage, saved.tokens);
        assert_eq!(restored.logprobs, ask(&mut new_chat(&builder).with_system(SYSTEM), "the reef").logprobs);
    }
}

#[test]
fn a_chat_that_has_computed_nothing_keeps_its_messages() {
    let builder = on_cpu(RECURRENT);
    let saved = Saved { folder: TempDir::new().unwrap(), tokens: 0 };
    new_chat(&builder).with_system(SYSTEM).save(saved.path()).wait().unwrap();
    assert_eq!(saved.restore(&builder).unwrap().messages(), [Message::system(SYSTEM)]);
    assert_resumes_exactly(&saved, &builder);
}

#[test]
fn a_state_goes_from_the_cpu_to_a_gpu_and_back() {
    if !is_available(Backend::Wgpu) {
        return;
    }
    for path in [WINDOWED, RECURRENT] {
        let cpu = on_cpu(path);
        let from_cpu = Saved::system_prompt(&cpu);
        let mut on_gpu = from_cpu.restore(&cpu.clone().backend(Backend::Wgpu).without_self_check()).unwrap();
        let fresh = ask(&mut new_chat(&cpu).with_system(SYSTEM), "the lamp");
        let answer = ask(&mut on_gpu, "the lamp");
        assert!(answer.usage.cached + RECOMPUTED >= from_cpu.tokens, "{:?}", answer.usage);
        assert_eq!(answer.tokens[0], fresh.tokens[0]);

        let from_gpu = Saved::of(&mut on_gpu);
        assert_resumes_closely(&from_gpu.path(), &cpu, from_gpu.tokens);
    }
}

/// These files are never written again: every later release must read them.
#[test]
fn the_files_of_version_1_still_open() {
    const TOKENS: usize = 70;
    for (file, model) in [("windowed", WINDOWED), ("sparse", SPARSE)] {
        assert_resumes_closely(&fixtures().join(format!("saved/v1-{file}.state")), &on_cpu(model), TOKENS);
    }
}

#[test]
fn a_copy_of_the_model_matches_under_any_name_and_with_any_settings_that_leave_the_state_alone() {
    let saved = Saved::system_prompt(&on_cpu(DENSE));
    let mut copy = Gguf::read(&fixture(DENSE));
    copy.set("general.name", "another name");
    let renamed = saved.folder.path().join("renamed.bin");
    copy.write(&renamed);
    let in_memory = ModelBuilder::from_bytes(fs::read(fixture(DENSE)).unwrap()).backend(Backend::Cpu);
    let drafting = on_cpu(DENSE).draft(Draft::Ngram).threads(NonZero::new(1).unwrap());
    for builder in [on_cpu(renamed), in_memory, drafting, on_cpu(DENSE).context(saved.tokens + 60)] {
        assert_resumes_exactly(&saved, &builder);
    }
}

#[test]
fn another_model_is_refused_though_one_weight_or_one_setting_differs() {
    const CAUSE: &str = "it belongs to another model";
    let saved = Saved::system_prompt(&on_cpu(DENSE));
    let changed = saved.folder.path().join("changed.gguf");
    let assert_differs = |change: &dyn Fn(&mut Gguf)| {
        let mut model = Gguf::read(&fixture(DENSE));
        change(&mut model);
        model.write(&changed);
        assert_refused(&saved.restore(&on_cpu(&changed)).unwrap_err(), CAUSE);
    };
    for name in ["token_embd.weight", "blk.0.attn_k_norm.weight", "blk.1.ffn_down.weight"] {
        assert_differs(&|model| model.tensors.get_mut(name).unwrap().bytes[20] ^= 1);
    }
    assert_differs(&|model| model.set("*.rope.freq_base", 12345.0));
    assert_refused(&saved.restore(&on_cpu(RECURRENT)).unwrap_err(), CAUSE);

    let saved = Saved::system_prompt(&on_cpu("qwen3/hf"));
    let moved = edited("qwen3", "config.json", json!({ "_name_or_path": "/elsewhere" }));
    saved.restore(&on_cpu(&moved)).unwrap();
    let other = edited("qwen3", "config.json", json!({ "rms_norm_eps": 0.001 }));
    assert_refused(&saved.restore(&on_cpu(&other)).unwrap_err(), CAUSE);
}

#[test]
fn another_setting_is_refused_by_its_name() {
    let builder = on_cpu(WITH_HEAD);
    let saved = Saved::system_prompt(&builder);
    let refusals = [
        (
            builder.clone().kv_cache(KvCache::Q8_0),
            r#"its KV cache type is "f16", but the model was loaded with "q8_0""#,
        ),
        (builder.clone().quantize(Quantization::Q4_0), "its load-time quantisation is"),
        (builder.clone().draft(Draft::Mtp), "its draft head is"),
        (builder.context(20), "tokens, but the context holds 20"),
    ];
    for (other, cause) in refusals {
        assert_refused(&saved.restore(&other).unwrap_err(), cause);
    }
}

#[test]
fn a_model_that_was_overwritten_after_its_load_saves_as_the_model_that_was_loaded() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    let mut model = Gguf::read(&fixture(DENSE));
    model.write(&path);
    let mut chat = new_chat(&on_cpu(&path)).with_system(SYSTEM);
    model.tensors.get_mut("token_embd.weight").unwrap().bytes[0] ^= 1;
    model.write(&path);

    let saved = Saved::of(&mut chat);
    assert_resumes_exactly(&saved, &on_cpu(DENSE));
    assert_refused(&saved.restore(&on_cpu(&path)).unwrap_err(), "it belongs to another model");
}

#[test]
fn a_model_that_was_written_to_during_its_load_is_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    Gguf::read(&fixture(DENSE)).write(&path);
    let file = fs::File::options().write(true).open(&path).unwrap();
    let touching = on_cpu(&path).on_progress(move |_| file.set_modified(std::time::UNIX_EPOCH).unwrap());

    let error = touching.load().wait().unwrap_err();
    assert!(error.to_string().contains("model.gguf has changed since it was opened"), "{error}");
}

#[test]
fn a_load_frees_the_bytes_that_it_was_given_and_still_knows_its_model() {
    for (path, draft) in [(DENSE, Draft::None), (WINDOWED, Draft::None), (WITH_HEAD, Draft::Mtp)] {
        let bytes: Arc<[u8]> = fs::read(fixture(path)).unwrap().into();
        let watched = Arc::downgrade(&bytes);
        let mut chat = load(ModelBuilder::from_bytes(bytes).backend(Backend::Cpu).draft(draft)).chat().wait().unwrap();
        assert_eq!(watched.strong_count(), 0, "{path}");
        let saved = Saved::of(&mut new_chat(&on_cpu(path).draft(draft)).with_system("Be brief."));
        chat.restore(saved.path()).wait().unwrap();
        assert!(ask(&mut chat, "fog").usage.cached > 0);
    }
}

#[test]
fn a_reader_that_is_not_local_is_sampled_only_for_the_first_save() {
    struct Remote {
        bytes: Vec<u8>,
        reads: Arc<AtomicUsize>,
    }
    impl crate::RangeReader for Remote {
        fn size(&self) -> u64 {
            self.bytes.len() as u64
        }

        async fn read_at(&self, offset: u64, buffer: &mut [u8]) -> std::io::Result<()> {
            self.reads.fetch_add(1, Relaxed);
            buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
            Ok(())
        }
    }
    let reads = Arc::new(AtomicUsize::new(0));
    let reader = Remote { bytes: fs::read(fixture(DENSE)).unwrap(), reads: reads.clone() };
    let files = crate::ModelFiles::new("remote").with_reader("model.gguf", reader);
    let mut chat = new_chat(&ModelBuilder::from_files(files).backend(Backend::Cpu)).with_system(SYSTEM);
    reads.store(0, Relaxed);

    assert_resumes_exactly(&Saved::of(&mut chat), &on_cpu(DENSE));
    assert!(reads.swap(0, Relaxed) > 0);
    Saved::of(&mut chat);
    assert_eq!(reads.load(Relaxed), 0);
}

#[test]
fn a_damaged_file_is_refused_with_its_cause_and_changes_nothing() {
    /// Every byte up to here is tried, which covers the preamble and the start of the header.
    const START: usize = 80;
    const RANDOM_PLACES: usize = 150;
    let builder = on_cpu(RECURRENT);
    let saved = Saved::system_prompt(&builder);
    let whole = fs::read(saved.path()).unwrap();
    let mut chat = new_chat(&builder).with_system("Be brief.");
    let own_tokens = chat.prefill(&brief()).wait().unwrap().prompt;
    let mut assert_refuses = |bytes: &[u8], cause: &str| {
        fs::write(saved.path(), bytes).unwrap();
        assert_refused(&chat.restore(saved.path()).wait().unwrap_err(), cause);
    };

    let seeded = (0..RANDOM_PLACES).map(|seed| crate::checkpoint::hash(&[&seed.to_le_bytes()]) as usize % whole.len());
    for place in (0..START).chain(seeded).chain([whole.len() - 1]) {
        assert_refuses(&whole[..place], if place == 0 { "it is empty" } else { "it is truncated" });
        let mut flipped = whole.clone();
        flipped[place] ^= 1 << (place % 8);
        let cause = match place {
            0..8 => "it is not a state that tokmill has saved",
            8..12 => "it has version",
            _ => "it is damaged",
        };
        assert_refuses(&flipped, cause);
    }
    assert_refuses(&[&whole[..8], &2u32.to_le_bytes()[..], b"anything"].concat(), "it has version 2 of the format");
    assert_refuses(&[&whole[..], b"\n"].concat(), "bytes after its end");
    assert_refuses(&fs::read(fixture(RECURRENT)).unwrap(), "it is not a state");

    assert_eq!(chat.messages(), [Message::system("Be brief.")]);
    let after = ask(&mut chat, "the lamp");
    assert!(after.usage.cached + RECOMPUTED >= own_tokens);
    assert_eq!(after.logprobs, ask(&mut new_chat(&builder).with_system("Be brief."), "the lamp").logprobs);
    assert!(ask(&mut chat.with_messages([Message::system(SYSTEM)]), "the lamp").usage.cached < own_tokens);
}

#[test]
fn a_place_that_cannot_be_used_is_named_and_left_as_it_was() {
    let mut chat = new_chat(&on_cpu(DENSE));
    let saved = Saved::of(&mut chat);
    let folder = saved.folder.path();
    let before = fs::read(saved.path()).unwrap();
    let mut permissions = fs::metadata(saved.path()).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(saved.path(), permissions).unwrap();
    ask(&mut chat, "the lamp");

    let missing = folder.join("absent/keeper.state");
    let failures = [
        (chat.save(saved.path()).wait(), ErrorKind::Io, "keeper.state: it is read-only"),
        (chat.save(folder).wait(), ErrorKind::Io, "it is not a regular file"),
        (chat.restore(folder).wait(), ErrorKind::Io, "it is not a regular file"),
        (chat.save(&missing).wait(), ErrorKind::NotFound, "absent/keeper.state"),
        (chat.restore(&missing).wait(), ErrorKind::NotFound, "absent/keeper.state"),
    ];
    for (outcome, kind, cause) in failures {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    }
    assert_eq!(fs::read(saved.path()).unwrap(), before);
    assert_eq!(saved.files(), 1);
}

#[cfg(unix)]
#[test]
fn a_new_file_is_private_and_an_old_one_keeps_its_permissions_and_its_links() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let builder = on_cpu(DENSE);
    let saved = Saved::system_prompt(&builder);
    let mode = || fs::metadata(saved.path()).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(), 0o600);
    fs::set_permissions(saved.path(), PermissionsExt::from_mode(0o640)).unwrap();
    let link = saved.folder.path().join("link");
    symlink(saved.path(), &link).unwrap();

    new_chat(&builder).with_system("Be brief.").save(&link).wait().unwrap();
    assert!(link.is_symlink());
    assert_eq!(mode(), 0o640);
    assert_eq!(saved.restore(&builder).unwrap().messages(), [Message::system("Be brief.")]);
}

#[cfg(unix)]
#[test]
fn a_first_save_through_links_creates_the_file_behind_them() {
    use std::os::unix::fs::symlink;

    let builder = on_cpu(DENSE);
    let saved = Saved { folder: TempDir::new().unwrap(), tokens: 0 };
    let [outer, inner, circle] = ["outer", "inner", "circle"].map(|name| saved.folder.path().join(name));
    symlink(&inner, &outer).unwrap();
    symlink("keeper.state", &inner).unwrap();
    symlink("circle", &circle).unwrap();

    let mut chat = new_chat(&builder).with_system(SYSTEM);
    chat.save(&outer).wait().unwrap();
    assert_eq!(saved.restore(&builder).unwrap().messages(), chat.messages());
    assert_eq!(chat.save(&circle).wait().unwrap_err().kind(), ErrorKind::Io);
    assert!(outer.is_symlink() && inner.is_symlink() && circle.is_symlink());
}

#[test]
fn a_dropped_future_leaves_a_whole_file_and_a_chat_that_works() {
    fn start_and_drop(future: impl Future + Send) -> bool {
        pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }
    let builder = on_cpu(RECURRENT);
    let saved = Saved::system_prompt(&builder);
    let mut chat = new_chat(&builder);
    let has_finished = start_and_drop(chat.restore(saved.path()));
    assert_eq!(chat.messages().len(), usize::from(has_finished));

    chat.restore(saved.path()).wait().unwrap();
    for _ in 0..10 {
        start_and_drop(chat.save(saved.path()));
        saved.restore(&builder).unwrap();
    }
    assert_eq!(ask(&mut chat, "fog").logprobs, ask(&mut new_chat(&builder).with_system(SYSTEM), "fog").logprobs);
    // The abandoned work ends on another thread.
    let ends = (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        saved.files() == 1
    });
    assert!(ends, "a temporary file was left");
}
