//! Which tokens a grammar allows next, by llguidance.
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

/// A failure is its message.
pub type Result<T> = std::result::Result<T, String>;

/// A vocabulary, indexed once for all grammars.
pub struct Compiler(ParserFactory);

/// One reply's place in its grammar.
pub struct Matcher(llguidance::Matcher);

impl Compiler {
    /// `words` has the text of each token. One with none is never allowed, and one of `ends` only at the end.
    pub fn new(mut words: Vec<Vec<u8>>, ends: &[u32]) -> Result<Self> {
        const SPECIAL: u8 = TokTrie::SPECIAL_TOKEN_MARKER;
        let ends: Vec<_> = ends.iter().copied().filter(|&end| (end as usize) < words.len()).collect();
        let info = TokRxInfo::new(words.len() as u32, *ends.first().ok_or("the model has no end token")?);
        // That byte is in no UTF-8 text.
        words.iter_mut().filter(|word| word.contains(&SPECIAL)).for_each(Vec::clear);
        for &end in &ends {
            words[end as usize] = [&[SPECIAL], format!("<end{end}>").as_bytes()].concat();
        }
        let index = || {
            let trie = TokTrie::from(&info, &words).with_eos_tokens(&ends);
            ParserFactory::new_simple(&(Arc::new(ApproximateTokEnv::new(trie)) as TokEnv)).map_err(brief)
        };
        let mut factory = catch_unwind(AssertUnwindSafe(index)).map_err(|_| "its vocabulary cannot be indexed")??;
        let limits = factory.quiet().limits_mut();
        // Enough for an object of 500 optional properties.
        (limits.verbose_errors, limits.max_items_in_row) = (false, 4000);
        Ok(Self(factory))
    }

    /// `lark` is in llguidance's dialect, and may name `regexes` as `REGEX_0` and so on.
    pub fn compile(&self, lark: &str, regexes: &[String]) -> Result<Matcher> {
        // As in JSON Schema, `\d` and `\w` are ASCII.
        let terminal = |(index, regex): (_, &String)| format!("\nREGEX_{index}: /{}/", regex_to_lark(regex, "dw"));
        let lark = lark.to_owned() + &regexes.iter().enumerate().map(terminal).collect::<String>();
        on_a_deep_stack(|| {
            let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark)).map_err(brief)?;
            let mut matcher = Matcher(llguidance::Matcher::new(Ok(parser)));
            // A grammar that nothing matches shows only now.
            matcher.allowed().map(|_| matcher)
        })
    }
}

/// llguidance recurses along a schema's references, and the caller's stack may be small.
fn on_a_deep_stack(compile: impl FnOnce() -> Result<Matcher> + Send) -> Result<Matcher> {
    if cfg!(target_family = "wasm") {
        return compile();
    }
    thread::scope(|scope| {
        let compiling = thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, compile).map_err(brief)?;
        compiling.join().unwrap_or_else(|_| Err("llguidance failed on it".into()))
    })
}

impl Matcher {
    /// A bit for each token, from the lowest bit of the first word on.
    pub fn allowed(&mut self) -> Result<Vec<u32>> {
        Ok(self.0.compute_mask_or_eos().map_err(brief)?.as_slice().to_vec())
    }

    /// Moves past a token that was allowed.
    pub fn take(&mut self, token: u32) -> Result<()> {
        if self.0.is_stopped() { Ok(()) } else { self.0.consume_token(token).map_err(brief) }
    }
}

/// Without the places in the grammar, and the lines of it, which the user did not write.
fn brief(error: impl Display) -> String {
    let text = error.to_string();
    let is_quoted =
        |line: &&str| line.split_once(" | ").is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok());
    let text = text.lines().take_while(|line| !is_quoted(line)).map(str::trim).collect::<Vec<_>>().join(" ");
    let mut rest = text.trim_end();
    while let Some((_, after)) = rest.strip_prefix("at ").and_then(|place| place.split_once("): ")) {
        rest = after;
    }
    rest.to_owned()
}
