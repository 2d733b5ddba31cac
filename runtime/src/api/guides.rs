//! Where a reply's grammar is compiled: natively in this process, and in a browser in a second module.

use crate::{Model, Result, scheduler::Guide, text::Grammar};

/// Compiles grammars for one vocabulary.
pub trait Guides: Send + Sync {
    /// `lark` may name `regexes` as `REGEX_0` and so on.
    fn guide(&self, lark: &str, regexes: &[String]) -> Result<Box<dyn Guide>>;
}

impl Model {
    /// The text of each token that the model can give.
    pub(crate) fn words(&self) -> Vec<Vec<u8>> {
        (0..self.engine.vocabulary as u32).map(|token| self.language.tokenizer.bytes(token)).collect()
    }

    /// The first call indexes the vocabulary.
    pub(super) fn guide(&self, grammar: &Grammar) -> Result<Box<dyn Guide>> {
        let guides = self.language.guides.get_or_init(|| built_in::open(self)).as_ref().map_err(Clone::clone)?;
        let refused = |error: crate::Error| error.within("the schema, regex or tools cannot be enforced");
        guides.guide(&grammar.lark, &grammar.regexes).map_err(refused)
    }
}

#[cfg(feature = "grammar")]
mod built_in {
    use tokmill_grammar::{Compiler, Matcher};

    use super::{Guide, Guides, Model, Result};
    use crate::{Error, error::error};

    pub fn open(model: &Model) -> Result<Box<dyn Guides>> {
        let compiler = Compiler::new(model.words(), &model.language.end_tokens);
        Ok(Box::new(compiler.map_err(|why| error!(Unsupported, "this model cannot follow a format: {why}"))?))
    }

    impl Guides for Compiler {
        fn guide(&self, lark: &str, regexes: &[String]) -> Result<Box<dyn Guide>> {
            Ok(Box::new(self.compile(lark, regexes).map_err(|why| error!(InvalidInput, "{why}"))?))
        }
    }

    impl Guide for Matcher {
        fn allowed(&mut self) -> Result<Vec<u32>> {
            Matcher::allowed(self).map_err(stuck)
        }

        fn take(&mut self, token: u32) -> Result<()> {
            Matcher::take(self, token).map_err(stuck)
        }
    }

    fn stuck(why: String) -> Error {
        error!(InvalidInput, "the reply cannot go on in its format: {why}")
    }
}

#[cfg(not(feature = "grammar"))]
mod built_in {
    use super::{Guides, Model, Result};

    pub fn open(_: &Model) -> Result<Box<dyn Guides>> {
        crate::error::bail!(Unavailable, "formats and required tool calls need tokmill's `grammar` feature")
    }
}
