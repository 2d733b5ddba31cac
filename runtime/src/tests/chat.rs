//! Conversations: prefix reuse, stops, cancellation and the limits of the context.

use serde_json::json;

use super::*;
use crate::{
    Cancel, Chat, Draft, ErrorKind, Finish, GenerateOptions, Message, Prompt, ReasoningEffort, Reply, Session, Tool,
    Usage,
};

fn options(max_tokens: usize) -> GenerateOptions {
    GenerateOptions::new().max_tokens(max_tokens)
}

/// A reply that has been read to its end.
#[derive(Debug, PartialEq)]
struct Outcome {
    text: String,
    finish: Finish,
    usage: Usage,
}

fn read_all(mut reply: Reply) -> Outcome {
    let text = block_on(reply.text()).unwrap();
    Outcome { text, finish: reply.finish().unwrap(), usage: reply.usage() }
}

fn say(chat: &mut Chat, text: &str, max_tokens: usize) -> Outcome {
    read_all(chat.send(text, &options(max_tokens)).unwrap())
}

fn complete(session: &mut Session, prompt: &str, options: &GenerateOptions) -> Outcome {
    read_all(session.complete(prompt, options).unwrap())
}

fn a_longer_prompt_costs_only_its_new_tokens(backend: Backend) {
    for path in ["qwen3/model.gguf", "qwen35/model.gguf"] {
        let model = load(builder(path, backend));
        let mut used = sequence(&model);
        let mut fresh = sequence(&model);
        let first = [vec![9], generate(&mut used, &[9], 10, Sampler::GREEDY), vec![4, 5]].concat();
        let next = generate(&mut used, &first, 10, Sampler::GREEDY);
        assert_eq!(used[0].counts.reused, 10, "{path}");
        // Fed through the same kernels, a fresh sequence has the same bits.
        let rows = logits(&mut fresh, &[&first[..], &next].concat(), 1);
        for (row, token) in rows[first.len() - 1..].iter().zip(next) {
            assert!(row.iter().all(|logit| *logit <= row[token as usize]), "{path}");
        }
    }
}

/// The recurrent state has run ahead of each ending here, by steps in flight or by accepted drafts.
fn a_reply_that_ends_early_can_be_continued(backend: Backend) {
    let Recital { prompt, text } = case("bonsai2").recites.unwrap();
    let (before, _) = text.split_once(" at dusk").unwrap();
    for draft in [Draft::None, Draft::Mtp] {
        let mut session = block_on(load(builder("bonsai2/ptq1_0.gguf", backend).draft(draft)).session()).unwrap();
        let stopped = complete(&mut session, &prompt, &options(99).stop("never").stop(" at dusk"));
        assert_eq!(stopped.text, before);
        assert_eq!(stopped.finish, Finish::Stop);

        let said = format!("{before} at dusk");
        let Outcome { text: rest, usage, .. } = complete(&mut session, &format!("{prompt}{said}"), &options(8));
        assert!(!rest.is_empty() && text.starts_with(&(said + &rest)), "{rest}");
        assert_eq!(usage.cached, usage.prompt - 1);

        for is_cancelled in [true, false] {
            let cancel = Cancel::new();
            let mut reply = session.complete(&prompt, &options(99).cancel_on(&cancel)).unwrap();
            for _ in 0..7 {
                assert!(block_on(reply.next()).unwrap().is_some());
            }
            if is_cancelled {
                cancel.cancel();
                assert_eq!(block_on(reply.next()).unwrap(), None);
                assert_eq!(reply.finish(), Some(Finish::Cancelled));
            }
            drop(reply);
            let again = complete(&mut session, &prompt, &options(20)).text;
            assert!(again.len() > 20 && text.starts_with(&again), "{again}");
        }
    }
}

fn a_template_that_drops_reasoning_keeps_the_earlier_turns(backend: Backend) {
    let folder = edited("qwen35", "config.json", json!({}));
    let template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n\
        {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}";
    fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    let model = load(builder(folder.path(), backend).context(512));
    let mut chat = block_on(model.chat()).unwrap();
    // The tokens up to the end of the last question stay cached, though the reply after them is rewritten.
    let mut asked = 0;
    for question in ["the lamp", "the reef", "the bell"] {
        assert_eq!(say(&mut chat, question, 12).usage.cached, asked);
        let so_far = &chat.messages()[..chat.messages().len() - 1];
        asked = model.fit_chat(so_far, &options(12)).unwrap().history().unwrap().len();
        let mut fresh = block_on(model.session()).unwrap();
        let mut reply = fresh.respond(so_far, &options(12)).unwrap();
        block_on(reply.text()).unwrap();
        assert!(!reply.message().reasoning().is_empty() && Some(reply.message()) == chat.messages().last());
    }
}

fn prompts_at_the_edges_of_a_step_and_of_the_context(backend: Backend) {
    let model = load(builder("qwen35/model.gguf", backend).context(300));
    let mut sequence = sequence(&model);
    let step = model.engine.device.capabilities().prefill_columns;
    let tokens: Vec<u32> = (0..301).map(|index| index * 7 % 290).collect();
    let rows = logits(&mut sequence, &tokens[..300], 300);
    for length in [step - 1, step, step + 1, 299] {
        model.engine.state.forget();
        let row = &rows[length - 1];
        let next = generate(&mut sequence, &tokens[..length], 2, Sampler::GREEDY);
        assert_eq!(next.len(), 2.min(300 - length));
        assert!(row.iter().all(|logit| *logit < row[next[0] as usize] + 0.02), "{length}");
    }
    assert_eq!(generate(&mut sequence, &tokens[..300], 2, Sampler::GREEDY), [0; 0]);
    assert_eq!(model.engine.check(&tokens).unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn threads_share_a_model(backend: Backend) {
    let model = load(builder("qwen3/model.gguf", backend));
    let reply = |prompt| complete(&mut block_on(model.session()).unwrap(), prompt, &options(12)).text;
    let prompts = ["a", "b", "c"];
    let together = std::thread::scope(|scope| {
        prompts.map(|prompt| scope.spawn(move || reply(prompt))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, prompts.map(reply));
}

on_each_backend!(
    a_longer_prompt_costs_only_its_new_tokens,
    a_reply_that_ends_early_can_be_continued,
    a_template_that_drops_reasoning_keeps_the_earlier_turns,
    prompts_at_the_edges_of_a_step_and_of_the_context,
    threads_share_a_model,
);

#[test]
fn a_full_chat_drops_its_oldest_turns_but_not_its_system_message() {
    let mut chat = block_on(load(builder("qwen3/hf", Backend::Cpu).context(128)).chat()).unwrap().with_system("be");
    for turn in 0..8 {
        let before = chat.messages().len();
        let reply = chat.send(format!("turn {turn}"), &options(6)).unwrap();
        let dropped = reply.dropped_messages();
        assert!(read_all(reply).usage.prompt <= 122);
        assert_eq!(chat.messages().len(), before + 2 - dropped);
    }
    let kept = chat.messages().to_vec();
    assert!(kept.len() < 17);
    assert_eq!(kept[0], Message::system("be"));
    assert_eq!(kept[kept.len() - 2], Message::user("turn 7"));
    let error = chat.send("x".repeat(999), &options(6)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.overflow().is_some_and(|overflow| overflow.tokens > 999 && overflow.limit == 128));
    assert_eq!(chat.messages(), kept);
}

#[test]
fn a_pasted_text_stays_for_a_question_about_it() {
    let model = load(builder("qwen3/hf", Backend::Cpu).context(2048));
    let mut messages = vec![Message::user("x".repeat(1700)), Message::assistant("yes"), Message::user("why")];
    let mut session = block_on(model.session()).unwrap();
    let reply = session.respond_trimming(&mut messages, &GenerateOptions::new()).unwrap();
    assert_eq!(reply.dropped_messages(), 0);
    assert!(reply.usage().prompt > 2048 * 3 / 4);
}

#[test]
fn a_chat_with_more_turns_than_its_template_can_write_goes_on() {
    let costly = "{% for a in messages %}{{ a.content }}{% for b in messages %}{% for c in messages %}\
        {% endfor %}{% endfor %}{% endfor %}";
    let model = load(builder("qwen3/hf", Backend::Cpu).context(2048).chat_template(costly));
    let mut messages = vec![Message::user("a"); 80];
    assert_eq!(model.prepare(Prompt::Messages(&messages), &options(1)).unwrap_err().kind(), ErrorKind::Template);
    let mut session = block_on(model.session()).unwrap();
    assert_eq!(session.respond_trimming(&mut messages, &options(1)).unwrap().dropped_messages(), 40);
}

fn request(model: &Model, prompt: Prompt, options: &GenerateOptions) -> Request {
    model.prepare(prompt, options).unwrap().generation.request.unwrap()
}

#[test]
fn conversations_with_the_same_instructions_and_tools_have_the_same_preamble() {
    let model = load(builder("qwen3/hf", Backend::Cpu).context(1024));
    let options = options(1).tool(Tool::new("ring", "Rings the bell", json!({ "type": "object" })).unwrap());
    let [first, second] = ["the lamp", " a reef"].map(|question| {
        request(&model, Prompt::Messages(&[Message::system("be brief"), Message::user(question)]), &options)
    });
    let shared = first.prompt.iter().zip(&second.prompt).take_while(|(first, second)| first == second).count();
    assert_eq!([first.preamble, second.preamble], [shared - 1; 2]);
    let preamble = model.tokenizer().unwrap().decode(&first.prompt[..first.preamble]);
    assert!(preamble.contains("be brief") && preamble.contains("Rings the bell"), "{preamble}");
    assert_eq!(request(&model, Prompt::Text("the lamp"), &GenerateOptions::new()).preamble, 0);

    let picky = "{{ messages[0].content if messages[0].content is startingwith('hi') else raise_exception('no') }}";
    let model = load(builder("qwen3/hf", Backend::Cpu).chat_template(picky));
    assert_eq!(request(&model, Prompt::Messages(&[Message::user("hi there")]), &GenerateOptions::new()).preamble, 0);
}

#[test]
fn a_reply_is_bounded_by_its_options_or_by_a_chosen_context_or_else_by_default() {
    let folder = edited("qwen3", "config.json", json!({ "max_position_embeddings": 50_000 }));
    let unchosen = || Model::builder(folder.path()).backend(Backend::Cpu);
    let bound = |builder, options| request(&load(builder), Prompt::Text("the"), &options).max_tokens;
    assert_eq!(bound(unchosen(), GenerateOptions::new()), 32_768);
    assert_eq!(bound(unchosen(), options(40_000)), 40_000);
    assert_eq!(bound(unchosen().context(45_000), GenerateOptions::new()), 45_000);
}

#[test]
fn the_models_own_defaults_and_end_tokens_apply() {
    let reply = |settings, options: GenerateOptions| {
        let folder = edited("qwen3", "generation_config.json", settings);
        complete(&mut block_on(load(builder(folder.path(), Backend::Cpu)).session()).unwrap(), "the", &options.seed(1))
    };
    let hot = json!({ "do_sample": true, "temperature": 2.0, "top_k": 9 });
    let greedy = reply(json!({}), options(16));
    assert_eq!(reply(hot.clone(), options(16)), reply(json!({}), options(16).temperature(2.0).top_k(9)));
    assert_ne!(reply(hot.clone(), options(16)), greedy);
    assert_eq!(reply(hot, options(16).temperature(0.0)), greedy);
    let Outcome { text, finish, usage } = reply(json!({ "eos_token_id": (0..301).collect::<Vec<_>>() }), options(16));
    assert_eq!((&*text, finish, usage.generated), ("", Finish::Stop, 1));
    assert_eq!(reply(json!({}), options(0)).finish, Finish::Length);
}

#[test]
fn a_template_that_is_given_gets_the_effort_and_the_variables() {
    let source = "{{ reasoning_effort }} {{ enable_thinking }} {{ mood }} {{ messages[0].content }}";
    for path in ["qwen3/model.gguf", "qwen3/hf"] {
        let model = load(builder(path, Backend::Cpu).chat_template(source));
        let prompt = |options: GenerateOptions| {
            let prepared = model.prepare(Prompt::Messages(&[Message::user("hi")]), &options)?;
            model.tokenizer().map(|tokenizer| tokenizer.decode(prepared.prompt_tokens()))
        };
        let variables = options(1)
            .template_variables(json!({ "mood": "glad", "enable_thinking": false }))
            .template_variables(json!({ "mood": "calm", "reasoning_effort": "brief" }));
        assert_eq!(prompt(variables.clone()).unwrap(), "brief False calm hi");
        assert_eq!(prompt(variables.reasoning_effort(ReasoningEffort::High)).unwrap(), "high True calm hi");
        assert_eq!(prompt(options(1).reasoning_effort(ReasoningEffort::None)).unwrap(), "none False  hi");
        let nulls = json!({ "mood": null, "enable_thinking": null, "reasoning_effort": null });
        assert_eq!(prompt(options(1).template_variables(nulls)).unwrap(), "  None hi");
        assert_eq!(prompt(options(1).template_variables("[]")).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let go_template = builder("qwen3/hf", Backend::Cpu).chat_template("{{ .Prompt }}");
    assert_eq!(block_on(go_template.load()).unwrap_err().kind(), ErrorKind::Template);
}

#[test]
fn a_continued_message_stays_one_message_of_the_history() {
    let Recital { prompt, text } = case("bonsai2").recites.unwrap();
    let bare = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}";
    let mut chat = block_on(load(builder("bonsai2/ptq1_0.gguf", Backend::Cpu).chat_template(bare)).chat()).unwrap();
    let continuing = options(4).continue_final_message(true);
    let first = read_all(chat.send_messages([Message::assistant(&prompt)], &continuing).unwrap()).text;
    let second = read_all(chat.send_messages([], &continuing).unwrap()).text;
    assert!(first.starts_with(' ') && !second.is_empty());
    assert!(text.starts_with(&format!("{first}{second}")));
    assert_eq!(chat.messages(), [Message::assistant(format!("{prompt}{first}{second}"))]);

    chat.clear();
    read_all(chat.send_messages([Message::assistant("<think>\nhm")], &continuing).unwrap());
    let [thinking] = chat.messages() else { panic!("{:?}", chat.messages()) };
    assert_eq!(thinking.content(), "");
    assert!(thinking.reasoning().strip_prefix("hm").is_some_and(|more| !more.is_empty()));
}

#[test]
fn advice_against_greedy_decoding_comes_only_when_nobody_has_chosen() {
    let advises = |family, settings, options: GenerateOptions| {
        let folder = edited(family, "generation_config.json", settings);
        load(builder(folder.path(), Backend::Cpu)).sampling_advice(&options).is_some()
    };
    assert!(advises("qwen3", json!({}), options(1)));
    assert!(!advises("qwen3", json!({}), options(1).temperature(0.0)));
    assert!(!advises("qwen3", json!({ "top_k": 20 }), options(1)));
    assert!(!advises("mistral", json!({}), options(1)));
}

#[test]
fn futures_can_move_between_threads() {
    fn send<T: Send>(future: T) -> T {
        future
    }
    let text = block_on(send(async {
        let mut chat = builder("qwen3/hf", Backend::Cpu).load().await?.chat().await?;
        chat.send("hi", &options(0))?.text().await
    }));
    assert_eq!(text.unwrap(), "");
}
