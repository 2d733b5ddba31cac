//! Chooses the old turns that a conversation drops when it outgrows the context.

use std::ops::Range;

use super::{GenerateOptions, Model};
use crate::{
    Message, Result,
    text::{count_opening_instructions, is_exhausted},
};

/// The room that is kept for a reply with no `max_tokens`.
const USUAL_REPLY_TOKENS: usize = 8192;
/// A message of the user's that is longer than the context over this counts as a pasted text.
const PASTED_DIVISOR: usize = 4;
/// To keep such a text, a reply gets only this much room, or the context over the divisor if that is more.
const BRIEF_REPLY_TOKENS: usize = 128;
const BRIEF_REPLY_DIVISOR: usize = 32;
/// At most the context over this is kept free for a reply.
const REPLY_DIVISOR: usize = 4;
/// These three give only estimates of a message's tokens.
const BYTES_PER_TOKEN: usize = 4;
const TEMPLATE_TOKENS_PER_MESSAGE: usize = 4;
const TOKENS_PER_IMAGE: usize = 256;

/// The messages that must go to make room for a reply. They are whole turns, and the oldest.
///
/// The system messages at the start and the last turn always stay, even if they do not fit.
pub(super) fn messages_to_drop(model: &Model, messages: &[Message], options: &GenerateOptions) -> Result<Range<usize>> {
    let prompt_length = |messages: &[Message]| match model.fit_chat(messages, options).and_then(|fit| fit.prompt()) {
        Ok(prompt) => Ok(Some(prompt.tokens.len())),
        Err(error) if is_exhausted(&error) => Ok(None),
        // Its text is far too long, or its images alone are too many.
        Err(error) if error.is_context_full() => Ok(Some(usize::MAX)),
        Err(error) => Err(error),
    };
    let context = model.context();
    let dropped = choose(messages, room_for_prompt(context, options.max_tokens), &prompt_length)?;
    if dropped.is_empty() || options.max_tokens.is_some() {
        return Ok(dropped);
    }
    let tokenizer = model.tokenizer()?;
    let tokens_in = |message: &Message| tokenizer.encode(message.content(), false).map_or(0, |tokens| tokens.len());
    spare_pasted_text(messages, dropped, context, &tokens_in, &prompt_length)
}

fn room_for_prompt(context: usize, max_tokens: Option<usize>) -> usize {
    context - max_tokens.unwrap_or(USUAL_REPLY_TOKENS).min(context / REPLY_DIVISOR)
}

/// A question about a pasted text is better answered briefly than without the text. So the newest long message of the
/// user's among the `dropped` stays, with all after it, if that leaves room for a brief reply.
fn spare_pasted_text(
    messages: &[Message],
    dropped: Range<usize>,
    context: usize,
    tokens_in: &dyn Fn(&Message) -> usize,
    prompt_length: PromptLength,
) -> Result<Range<usize>> {
    // Much more than fits should reach neither the tokenizer nor the template.
    let mut estimated = 0;
    let within_reach = (dropped.start..messages.len()).rev().take_while(|&index| {
        estimated += estimate(&messages[index]);
        estimated <= 2 * context
    });
    let is_pasted = |message: &Message| message.role() == "user" && tokens_in(message) > context / PASTED_DIVISOR;
    let Some(pasted) = within_reach.filter(|index| dropped.contains(index)).find(|&index| is_pasted(&messages[index]))
    else {
        return Ok(dropped);
    };
    let before_it = dropped.start..pasted;
    let brief_reply = (context / BRIEF_REPLY_DIVISOR).clamp(BRIEF_REPLY_TOKENS, USUAL_REPLY_TOKENS);
    let room = room_for_prompt(context, Some(brief_reply));
    let fits = prompt_length(&without(messages, before_it.clone()))?.is_some_and(|length| length <= room);
    Ok(if fits { before_it } else { dropped })
}

/// A message's tokens, going by its size in bytes.
fn estimate(message: &Message) -> usize {
    let calls: usize = message.tool_calls().iter().map(|call| call.arguments.len()).sum();
    let text = (message.content().len() + calls) / BYTES_PER_TOKEN;
    text + message.images().count() * TOKENS_PER_IMAGE + TEMPLATE_TOKENS_PER_MESSAGE
}

/// The tokens in the prompt for some messages, or `None` if they are more than the template can write.
type PromptLength<'a> = &'a dyn Fn(&[Message]) -> Result<Option<usize>>;

fn choose(messages: &[Message], room: usize, prompt_length: PromptLength) -> Result<Range<usize>> {
    let turns = Turns::new(messages);
    let length_with = |count| prompt_length(&turns.newest(count));
    if turns.count() <= 1 {
        return Ok(0..0);
    }

    // The search starts from the newest turns, so the template never sees much more of a history than fits.
    let mut too_many = turns.guess_at_fitting(room);
    let overflow = loop {
        let length = length_with(too_many)?;
        if length.is_none_or(|length| length > room) {
            break length;
        }
        if too_many == turns.count() {
            return Ok(0..0);
        }
        too_many = turns.count().min(2 * too_many);
    };

    // A drop costs a prefill of all that stays. So the old turns keep only a half to two thirds of the room that is
    // left for them, and many turns pass before the next drop.
    let least = length_with(1)?.unwrap_or(room);
    let for_old_turns = room.saturating_sub(least);
    let most = least + for_old_turns * 2 / 3;
    // If the template gave up, a search for more would only end at its limit again.
    let enough = if overflow.is_some() { least + for_old_turns / 2 } else { least };
    let mut kept = 1;
    while too_many - kept > 1 {
        let middle = kept.midpoint(too_many);
        match length_with(middle)?.filter(|&length| length <= most) {
            Some(length) if length >= enough => return Ok(turns.before_newest(middle)),
            Some(_) => kept = middle,
            None => too_many = middle,
        }
    }
    // The next turn is long, and without it less than half of the room would be in use. So it stays if it fits.
    let fits_with_next = length_with(too_many)?.is_some_and(|length| length <= room);
    Ok(turns.before_newest(if fits_with_next { too_many } else { kept }))
}

/// A conversation as turns. A turn runs up to the next user's message, so a call keeps its result.
struct Turns<'a> {
    messages: &'a [Message],
    /// The index of each turn's first message.
    starts: Vec<usize>,
}

impl<'a> Turns<'a> {
    fn new(messages: &'a [Message]) -> Self {
        let first = count_opening_instructions(messages);
        let starts = (first..messages.len()).filter(|&index| index == first || messages[index].role() == "user");
        Self { messages, starts: starts.collect() }
    }

    fn count(&self) -> usize {
        self.starts.len()
    }

    /// The messages of all turns but the newest `count`, which is at least 1.
    fn before_newest(&self, count: usize) -> Range<usize> {
        self.starts[0]..self.starts[self.count() - count]
    }

    /// The opening system messages, and the newest `count` turns.
    fn newest(&self, count: usize) -> Vec<Message> {
        without(self.messages, self.before_newest(count))
    }

    /// How many of the newest turns seem to fit in `room` tokens, by their size in bytes. It is at least 1.
    fn guess_at_fitting(&self, room: usize) -> usize {
        let mut tokens = 0;
        let last_too_many = self.messages.iter().rposition(|message| {
            tokens += estimate(message);
            tokens > room
        });
        self.starts.iter().filter(|&&start| Some(start) > last_too_many).count().max(1)
    }
}

pub(super) fn without(messages: &[Message], dropped: Range<usize>) -> Vec<Message> {
    [&messages[..dropped.start], &messages[dropped.end..]].concat()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;

    use super::*;
    use crate::ToolCall;

    /// A token for each byte, and one for each message.
    fn tokens_of(messages: &[Message]) -> usize {
        messages.iter().map(|message| message.content().len() + 1).sum()
    }

    /// A system message of `system` tokens, and a turn of four messages for each of `turns`, of 4 tokens more.
    fn chat(system: usize, turns: impl IntoIterator<Item = usize>) -> Vec<Message> {
        let mut messages = vec![Message::system("s".repeat(system - 1))];
        for bytes in turns {
            messages.push(Message::user("u".repeat(bytes)));
            messages.push(Message::assistant("").with_tool_calls([ToolCall::new("1", "f", "{}")]));
            messages.extend([Message::tool("1", ""), Message::assistant("")]);
        }
        messages
    }

    /// What stays, and the number of messages in each list that was rendered.
    fn trim(messages: &[Message], room: usize, most_messages: usize) -> (Vec<Message>, Vec<usize>) {
        let rendered = RefCell::new(Vec::new());
        let prompt_length = |messages: &[Message]| {
            rendered.borrow_mut().push(messages.len());
            Ok((messages.len() <= most_messages).then(|| tokens_of(messages)))
        };
        let dropped = choose(messages, room, &prompt_length).unwrap();
        (without(messages, dropped), rendered.take())
    }

    #[test]
    fn the_work_depends_on_the_context_and_not_on_the_history() {
        let rendered = |turns, room| trim(&chat(10, vec![36; turns]), room, usize::MAX).1;
        assert_eq!(rendered(1000, 3000), rendered(64_000, 3000));
        for room in [3000, 30_000, 120_000] {
            let fitting = room / 40 * 4;
            let work = rendered(4000, room);
            assert!(work.iter().sum::<usize>() < 6 * fitting, "{work:?}");
        }
        assert_eq!(rendered(50, 3000).len(), 1);
    }

    #[test]
    fn a_long_system_message_leaves_the_turns_their_share_of_the_rest() {
        let (kept, _) = trim(&chat(8000, [6; 1000]), 10_010, usize::MAX);
        assert!((9010..=9343).contains(&tokens_of(&kept)), "{}", tokens_of(&kept));
    }

    #[test]
    fn a_history_that_exhausts_its_template_loses_turns_too() {
        let (kept, rendered) = trim(&chat(10, [6; 1001]), 100_000, 4001);
        assert_eq!(kept.len(), 1 + 501 * 4);
        assert_eq!(rendered.len(), 3);
    }

    #[test]
    fn a_reply_has_room_for_its_most_tokens_up_to_a_quarter_of_the_context() {
        assert_eq!(room_for_prompt(4096, None), 3072);
        assert_eq!(room_for_prompt(4096, Some(96)), 4000);
        assert_eq!(room_for_prompt(131_072, None), 131_072 - 8192);
        assert_eq!(room_for_prompt(131_072, Some(20_000)), 111_072);
        assert_eq!(room_for_prompt(131_072, Some(usize::MAX)), 98_304);
    }

    #[test]
    fn only_a_pasted_text_takes_room_from_the_reply() {
        const CONTEXT: usize = 4096;
        let dropped_of = |texts: &[(usize, usize)]| {
            let text = |tokens: usize| "word".repeat(tokens);
            let turn =
                |&(asked, answered): &(usize, usize)| [Message::user(text(asked)), Message::assistant(text(answered))];
            let messages: Vec<_> = texts.iter().flat_map(turn).chain([Message::user("Why?")]).collect();
            let length = |messages: &[Message]| Ok(Some(messages.iter().map(estimate).sum()));
            let dropped = choose(&messages, room_for_prompt(CONTEXT, None), &length).unwrap();
            spare_pasted_text(&messages, dropped, CONTEXT, &estimate, &length).unwrap()
        };
        assert_eq!(dropped_of(&[(3700, 10), (10, 10)]), 0..0);
        assert_eq!(dropped_of(&[(300, 300), (3700, 10)]), 0..2);
        // It leaves no room even for a brief reply.
        assert_eq!(dropped_of(&[(4000, 10)]), 0..2);
        assert_eq!(dropped_of(&[(10, 3700)]), 0..2);
        assert!(!dropped_of(&[(300, 200); 7]).is_empty());
    }

    #[test]
    fn a_long_turn_that_fits_outlasts_the_turns_before_it() {
        let (kept, _) = trim(&chat(10, [200, 200, 900, 20]), 1000, usize::MAX);
        assert_eq!(kept, chat(10, [900, 20]));
    }

    proptest! {
        #[test]
        fn whole_turns_go_and_only_if_the_chat_does_not_fit(
            turns in prop::collection::vec(prop_oneof![9 => 0..40usize, 1 => 0..900usize], 0..40),
            room in 1..2000usize,
        ) {
            let messages = chat(10, turns.clone());
            let (kept, _) = trim(&messages, room, usize::MAX);
            prop_assert_eq!(kept == messages, tokens_of(&messages) <= room || turns.len() <= 1);
            let count = kept.len() / 4;
            prop_assert_eq!(&kept, &chat(10, turns[turns.len() - count..].to_vec()));
            prop_assert!(count >= turns.len().min(1) && (tokens_of(&kept) <= room || count <= 1));
            if kept != messages {
                // Half of the room for old turns is in use, unless one turn more would not fit.
                let least = 10 + turns[turns.len() - 1] + 4;
                let with_one_more = tokens_of(&kept) + turns[turns.len() - count - 1] + 4;
                prop_assert!(with_one_more > room || tokens_of(&kept) >= least.midpoint(room));
            }
        }
    }
}
