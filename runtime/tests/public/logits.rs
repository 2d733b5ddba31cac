//! The logits of given tokens.

use tokmill::Draft;

use super::*;

fn some_tokens(count: u32) -> Vec<u32> {
    (0..count).map(|index| index * 7 % 290).collect()
}

#[test]
fn logits_give_the_tokens_and_probabilities_of_a_greedy_reply() {
    let model = load(builder("qwen35/model.gguf"));
    let mut tokens = some_tokens(9);
    let mut session = model.session().wait().unwrap();
    let mut reply = session.complete_tokens(&tokens, &up_to(6).temperature(0.0).logprobs(0)).unwrap();
    reply.text().wait().unwrap();
    assert_eq!(reply.logprobs().len(), 6);

    let last_of_prompt = tokens.len() - 1;
    tokens.extend(reply.logprobs().iter().map(|drawn| drawn.token));
    let rows = all_logits(&model, &tokens);
    assert_eq!(rows.len(), tokens.len());
    for (row, drawn) in rows[last_of_prompt..].iter().zip(reply.logprobs()) {
        assert_eq!(row.len(), model.vocabulary());
        let best = row[drawn.token as usize];
        assert!(row.iter().all(|&logit| logit <= best));
        let logprob = -row.iter().map(|logit| (logit - best).exp()).sum::<f32>().ln();
        assert!((logprob - drawn.logprob).abs() < 1e-4, "{logprob} is not {}", drawn.logprob);
    }
}

#[test]
fn on_the_cpu_neither_the_size_of_a_step_nor_the_sessions_past_matters() {
    let model = load(builder("qwen35/model.gguf"));
    let tokens = some_tokens(23);
    let expected = all_logits(&model, &tokens);
    let mut session = model.session().wait().unwrap();
    for size in [1, 5, 23, usize::MAX] {
        session.complete_tokens(&tokens[..7], &up_to(3)).unwrap().text().wait().unwrap();
        let logits = session.logits(&tokens).unwrap().tokens_per_step(NonZero::new(size).unwrap());
        assert!(read_rows(logits) == expected, "{size}");
    }
}

#[test]
fn dropping_a_pending_read_loses_no_row() {
    let model = load(builder("qwen35/model.gguf"));
    let tokens = some_tokens(200);
    let mut session = model.session().wait().unwrap();
    let mut logits = session.logits(&tokens).unwrap().tokens_per_step(NonZero::new(30).unwrap());
    let mut rows = Vec::new();
    let mut dropped = 0;
    loop {
        match poll_once(logits.next()).map(Result::unwrap) {
            Some(Some(row)) => rows.push(row.to_vec()),
            Some(None) => break,
            None => dropped += 1,
        }
    }
    assert!(dropped > 0);
    assert!(rows == all_logits(&model, &tokens));
}

#[test]
fn a_session_replies_as_usual_after_logits_that_were_read_whole_or_in_part() {
    for draft in [Draft::None, Draft::Mtp] {
        let load = || load(builder("bonsai2/ptq1_0.gguf").draft(draft));
        let tokens = load().tokenizer().unwrap().encode("The keeper climbs", true).unwrap();
        for rows_read in [0, 2, tokens.len()] {
            let mut session = load().session().wait().unwrap();
            let mut logits = session.logits(&tokens).unwrap().tokens_per_step(NonZero::<usize>::MIN);
            for _ in 0..rows_read {
                assert!(logits.next().wait().unwrap().is_some());
            }
            let mut reply = session.complete_tokens(&tokens, &up_to(99).stop(" at dusk")).unwrap();
            assert_eq!(reply.text().wait().unwrap(), " the tower", "{draft:?} after {rows_read} rows");
            // The MTP head has not seen the tokens, so they must run again.
            assert!(draft != Draft::Mtp || reply.usage().cached == 0, "after {rows_read} rows");
        }
    }
}

#[test]
fn a_model_without_its_tokenizer_gives_logits_but_no_replies() {
    let model = load(builder(FOLDER).without_tokenizer());
    assert!(all_logits(&model, &[5, 17]) == all_logits(&load(builder(FOLDER)), &[5, 17]));
    assert!(!model.has_chat_template());
    assert_error(&model.tokenizer().unwrap_err(), ErrorKind::InvalidInput, "without its tokenizer");
    let refusal = model.session().wait().unwrap().complete_tokens(&[5], &up_to(1)).unwrap_err();
    assert_error(&refusal, ErrorKind::InvalidInput, "without its tokenizer");
}
