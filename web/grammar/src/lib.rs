//! `tokmill-grammar` as a module of its own, which `web/wasm` calls through JavaScript. A failure throws its message.
#![cfg(target_family = "wasm")]
#![allow(missing_docs, reason = "each item is the one of its name in that crate")]

use tokmill_grammar::Result;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Compiler(tokmill_grammar::Compiler);

#[wasm_bindgen]
impl Compiler {
    /// `words` has them one after another.
    pub fn open(words: &[u8], lengths: &[usize], ends: &[u32]) -> Result<Self> {
        let mut rest = words;
        let words = lengths.iter().map(|&length| rest.split_off(..length).unwrap_or_default().to_vec());
        tokmill_grammar::Compiler::new(words.collect(), ends).map(Self)
    }

    pub fn compile(&self, lark: &str, regexes: Vec<String>) -> Result<Matcher> {
        self.0.compile(lark, &regexes).map(Matcher)
    }
}

#[wasm_bindgen]
pub struct Matcher(tokmill_grammar::Matcher);

#[wasm_bindgen]
impl Matcher {
    pub fn allowed(&mut self) -> Result<Vec<u32>> {
        self.0.allowed()
    }

    pub fn take(&mut self, token: u32) -> Result<()> {
        self.0.take(token)
    }
}
