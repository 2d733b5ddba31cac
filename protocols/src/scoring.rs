//! Bounds the log-probabilities of a request, which can take far more memory than its body or its text.

use tokmill::PreparedReply;

use crate::{Error, Result};

/// A token counts as this many entries, beside one for each of its alternatives.
const ENTRIES_PER_TOKEN: usize = 2;

/// The log-probabilities that a request asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scoring {
    /// How many alternatives each token has.
    pub top: usize,
    /// Whether the tokens of the prompts are scored too.
    pub has_prompts: bool,
    /// What fits in a few hundred megabytes, as the request's dialect writes them.
    pub max_entries: usize,
}

impl Scoring {
    /// Gives the replies equal shares of the bound. It fails if one could pass its share, unless it `may_shorten` it.
    pub fn bound(self, replies: &mut [PreparedReply], context: usize, may_shorten: bool) -> Result<()> {
        let Self { top, has_prompts, max_entries } = self;
        let max_tokens = max_entries / (ENTRIES_PER_TOKEN + top);
        let too_many = || {
            let message = format!(
                "with {top} alternatives, a request can have the log-probabilities of {max_tokens} tokens in all; \
                 ask for fewer alternatives, choices or tokens"
            );
            Error::invalid(message).about("logprobs")
        };
        let prompts = replies.iter().map(|reply| reply.prompt_tokens().len());
        let in_prompts = if has_prompts { prompts.sum() } else { 0 };
        let share = max_tokens.checked_sub(in_prompts).ok_or_else(too_many)? / replies.len();
        for reply in replies {
            let has_room_for_more = reply.prompt_tokens().len() + share < context;
            if has_room_for_more && reply.shorten(share) && !may_shorten {
                return Err(too_many());
            }
        }
        Ok(())
    }
}
