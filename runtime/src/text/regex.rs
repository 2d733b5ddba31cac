//! Regular expressions, matched by a lazy DFA alone.
//!
//! The library's usual regex picks among several engines, which a browser would all have to download. For a
//! tokenizer's patterns it picks this one.

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use regex_automata::{
    Input, Match,
    hybrid::{
        BuildError,
        dfa::DFA,
        regex::{self, Cache},
    },
    nfa::thompson::{NFA, WhichCaptures},
    util::{pool::Pool, syntax},
};

/// A short pattern can have a huge automaton, as `(a{1000}){1000}` has.
const MAX_AUTOMATON_BYTES: usize = 10 << 20;

type NewCache = Box<dyn Fn() -> Cache + Send + Sync + UnwindSafe + RefUnwindSafe>;

pub(super) struct Regex {
    automata: Arc<regex::Regex>,
    /// The states that searches have built. Each thread that is searching has a cache of its own.
    caches: Pool<Cache, NewCache>,
}

impl Regex {
    /// It matches any of `patterns`, and prefers the earlier ones.
    pub fn new(patterns: &[&str], syntax: syntax::Config) -> Result<Self, Box<BuildError>> {
        let nfa = NFA::config().which_captures(WhichCaptures::None).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        // A large automaton then gets the cache that it needs, where it would be refused.
        let dfa = DFA::config().skip_cache_capacity_check(true);
        let automata = Arc::new(regex::Regex::builder().syntax(syntax).thompson(nfa).dfa(dfa).build_many(patterns)?);
        let shared = automata.clone();
        Ok(Self { automata, caches: Pool::new(Box::new(move || shared.create_cache())) })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.automata.is_match(&mut self.caches.get(), text)
    }

    /// The first match at or after `from` that is not empty.
    pub fn find_nonempty(&self, text: &str, from: usize) -> Option<Match> {
        let mut cache = self.caches.get();
        self.automata.find_iter(&mut cache, Input::new(text).range(from..)).find(|found| !found.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_automaton_matches_and_a_huge_one_is_refused() {
        let compile = |pattern| Regex::new(&[pattern], syntax::Config::new());
        let large = compile(r"^\p{L}{100}$").unwrap();
        assert!(large.is_match(&"é".repeat(100)));
        assert!(!large.is_match(&"é".repeat(99)));
        assert!(compile("((a{1000}){1000}){1000}").is_err());
    }
}
