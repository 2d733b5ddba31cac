//! Computing a conversation ahead of the turn that will need it.

use super::{Chat, GenerateOptions, Model, Reply, Session, Usage, prepare::Marks, spans::has_images};
use crate::{
    ErrorKind, Message, Result,
    text::{EncodedPrompt, ReplyForm, Thought},
    wait::unblock,
};

/// Two users' messages that differ from their first token on.
const STAND_INS: [&str; 2] = ["a", "0"];

impl Session {
    /// Computes `messages` and generates nothing, so that a reply to them, or to the user's next message after them,
    /// finds them cached. They may be a system message alone.
    ///
    /// Give the `options` that the reply will have, since tools and reasoning change the prompt. The result's `prompt`
    /// counts the tokens, and `cached` those that needed no work. Cancelling ends it early, without an error.
    pub async fn prefill(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Usage> {
        if has_images(messages) {
            let model = self.model.clone();
            let cancel = options.cancel.clone();
            match unblock(async move { model.vision_unless(&cancel) }).await {
                Err(error) if error.kind() == ErrorKind::Cancelled => return Ok(Usage::default()),
                loaded => _ = loaded?,
            }
        }
        let mut reply = self.start_prefill(messages, options)?;
        reply.text().await?;
        Ok(Usage { generated: 0, ..reply.usage() })
    }

    pub(super) fn start_prefill(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Reply<'_>> {
        let (prompt, marks) = start_of_next_prompt(&self.model, messages, options)?;
        let one_token = GenerateOptions::new().max_tokens(1).cancel_on(&options.cancel);
        let generation = self.model.prepare_encoded(prompt, Some(marks), ReplyForm::PLAIN, &one_token)?;
        Ok(Reply::new(generation, self))
    }
}

impl Chat {
    /// Computes the history and generates nothing, as [`Session::prefill`] does.
    pub async fn prefill(&mut self, options: &GenerateOptions) -> Result<Usage> {
        self.session.prefill(&self.messages, options).await
    }
}

/// The tokens that the next prompt will start with, whatever the user says.
///
/// Many templates refuse a system message alone, or write a past reply differently once a new turn follows it. So this
/// renders two possible next turns, and takes what they share.
fn start_of_next_prompt(
    model: &Model,
    messages: &[Message],
    options: &GenerateOptions,
) -> Result<(EncodedPrompt, Marks)> {
    let awaits_reply = messages.last().is_some_and(|last| matches!(last.role(), "user" | "tool"));
    let awaits_user = !awaits_reply && !options.continues_final_message;
    let [first, second] = STAND_INS.map(|text| {
        let stand_in = awaits_user.then(|| Message::user(text));
        Vec::from_iter(messages.iter().cloned().chain(stand_in))
    });
    let conversation = model.fit_chat(&first, options)?;
    let EncodedPrompt { mut tokens, mut spans, .. } = conversation.prompt()?;
    if awaits_user {
        let other = model.fit_chat(&second, options)?.prompt()?.tokens;
        let shared = tokens.iter().zip(&other).take_while(|(ours, theirs)| ours == theirs).count();
        tokens.truncate(shared.max(1));
        spans.retain(|span| span.end() <= tokens.len());
    }
    let marks = Marks::of(&conversation, &tokens);
    Ok((EncodedPrompt { tokens, spans, thought: Thought::Never }, marks))
}
