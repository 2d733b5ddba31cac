//! Uses llguidance to find which tokens a grammar allows next.
//!
//! It is a crate of its own because a browser loads it as a second module, and only when a reply needs it.

use std::{
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use llguidance::{
    ParserFactory,
    api::TopLevelGrammar,
    regex_to_lark,
    toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie},
};

/// llguidance takes a token that starts with this byte for a special one. The byte is in no UTF-8 text.
const SPECIAL_MARKER: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
/// Bounds the parser's items at one position. This is enough for an object of 500 optional properties.
const MAX_ITEMS_IN_ROW: usize = 4000;
const COMPILER_STACK_BYTES: usize = 64 << 20;
/// As in JSON Schema, `\d` and `\w` match only ASCII.
const ASCII_CLASSES: &str = "dw";

/// A result whose error is a message for the user.
pub type Result<T> = std::result::Result<T, String>;

/// A vocabulary, indexed once for all grammars.
pub struct Compiler(ParserFactory);

/// One reply's place in its grammar.
pub struct Matcher(llguidance::Matcher);

impl Compiler {
    /// `token_bytes` has the text of each token. A token with none is never allowed, and an end token only at the end.
    pub fn new(mut token_bytes: Vec<Vec<u8>>, end_tokens: &[u32]) -> Result<Self> {
        let end_tokens: Vec<_> = end_tokens.iter().copied().filter(|&id| (id as usize) < token_bytes.len()).collect();
        let first_end_token = *end_tokens.first().ok_or("the model has no end token")?;
        mark_end_tokens(&mut token_bytes, &end_tokens);

        let index_vocabulary = || {
            let info = TokRxInfo::new(token_bytes.len() as u32, first_end_token);
            let trie = TokTrie::from(&info, &token_bytes).with_eos_tokens(&end_tokens);
            let vocabulary: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
            ParserFactory::new_simple(&vocabulary).map_err(user_message)
        };
        let indexed =
            catch_unwind(AssertUnwindSafe(index_vocabulary)).map_err(|_| "its vocabulary cannot be indexed")?;
        let mut factory = indexed?;
        factory.quiet();
        let limits = factory.limits_mut();
        limits.verbose_errors = false;
        limits.max_items_in_row = MAX_ITEMS_IN_ROW;
        Ok(Self(factory))
    }

    /// `lark` is in llguidance's dialect, and may name `regexes` as `REGEX_0` and so on.
    pub fn compile(&self, lark: &str, regexes: &[String]) -> Result<Matcher> {
        let mut lark = lark.to_owned();
        for (index, regex) in regexes.iter().enumerate() {
            lark += &format!("\nREGEX_{index}: /{}/", regex_to_lark(regex, ASCII_CLASSES));
        }
        on_a_deep_stack(|| {
            let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark)).map_err(user_message)?;
            let mut matcher = Matcher(llguidance::Matcher::new(Ok(parser)));
            // A grammar that nothing matches fails only when its first tokens are asked for.
            matcher.allowed()?;
            Ok(matcher)
        })
    }
}

/// Makes the end tokens the only ones that llguidance takes for special.
fn mark_end_tokens(token_bytes: &mut [Vec<u8>], end_tokens: &[u32]) {
    for bytes in token_bytes.iter_mut() {
        if bytes.contains(&SPECIAL_MARKER) {
            bytes.clear();
        }
    }
    for &id in end_tokens {
        token_bytes[id as usize] = [&[SPECIAL_MARKER], format!("<end{id}>").as_bytes()].concat();
    }
}

/// llguidance recurses along a schema's references, and the caller's stack may be small.
fn on_a_deep_stack(compile: impl FnOnce() -> Result<Matcher> + Send) -> Result<Matcher> {
    if cfg!(target_family = "wasm") {
        return compile();
    }
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
        let compiling = builder.spawn_scoped(scope, compile).map_err(user_message)?;
        compiling.join().unwrap_or_else(|_| Err("llguidance failed on it".into()))
    })
}

impl Matcher {
    /// The tokens that may come next, as a mask with a bit for each token, from the lowest bit of the first word on.
    pub fn allowed(&mut self) -> Result<Vec<u32>> {
        let mask = self.0.compute_mask_or_eos().map_err(user_message)?;
        Ok(mask.as_slice().to_vec())
    }

    /// Moves past a token that was allowed.
    pub fn take(&mut self, token: u32) -> Result<()> {
        if self.0.is_stopped() {
            return Ok(());
        }
        self.0.consume_token(token).map_err(user_message)
    }
}

/// The message of `error` without its positions in the grammar and its quotes from it. The user never saw the grammar.
fn user_message(error: impl Display) -> String {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().take_while(|line| !is_quoted_line(line)).map(str::trim).collect();
    let text = lines.join(" ");
    let mut message = text.trim_end();
    while let Some(rest) = strip_position(message) {
        message = rest;
    }
    message.to_owned()
}

/// llguidance quotes a line of the grammar as `12 | text`.
fn is_quoted_line(line: &str) -> bool {
    line.split_once(" | ").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok())
}

/// The text after a leading position, which llguidance writes as `at 12(3): `.
fn strip_position(message: &str) -> Option<&str> {
    let (_, rest) = message.strip_prefix("at ")?.split_once("): ")?;
    Some(rest)
}
