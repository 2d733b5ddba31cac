//! Where a reply's grammar is compiled: natively in this process, and in a browser in a second module.

use std::slice;

use super::{Language, Model};
use crate::{
    ErrorKind, Result,
    scheduler::Guide,
    text::{AllowedCalls, AnswerFormat, ChatTemplate, Grammar, ReplyForm, Thought},
};

/// Compiles grammars for one vocabulary.
pub trait GuideCompiler: Send + Sync {
    /// `lark` is a grammar in llguidance's syntax, which may name `regexes` as `REGEX_0` and so on.
    fn guide(&self, lark: &str, regexes: &[String]) -> Result<Box<dyn Guide>>;
}

impl Language {
    pub(super) fn reply_form(&self) -> ReplyForm {
        self.template.as_ref().map_or(ReplyForm::PLAIN, ChatTemplate::reply_form)
    }
}

impl Model {
    /// The text of each token that the model can give.
    #[cfg(any(feature = "grammar", target_family = "wasm"))]
    pub(super) fn token_texts(&self, language: &Language) -> Vec<Vec<u8>> {
        let form = language.reply_form();
        (0..self.vocabulary() as u32).map(|token| form.token_text(&language.tokenizer.inner, token)).collect()
    }

    /// The guide of a reply. A tool that is not strict never fails it, but is held to less of its schema.
    pub(super) fn guide(
        &self,
        thought: Thought,
        format: Option<&AnswerFormat>,
        calls: AllowedCalls,
    ) -> Result<Box<dyn Guide>> {
        match self.compile(thought, format, calls) {
            Err(error) if error.kind() == ErrorKind::InvalidInput && calls.tools.iter().any(|tool| !tool.strict) => {}
            outcome => return outcome,
        }
        let mut tools = calls.tools.to_vec();
        for tool in &mut tools {
            for looser in tool.looser_versions() {
                let alone = AllowedCalls { tools: slice::from_ref(tool), required: true, ..calls };
                if self.compile(Thought::Never, None, alone).is_ok() {
                    break;
                }
                *tool = looser;
            }
        }
        self.compile(thought, format, AllowedCalls { tools: &tools, ..calls })
    }

    /// The first call also indexes the vocabulary.
    fn compile(&self, thought: Thought, format: Option<&AnswerFormat>, calls: AllowedCalls) -> Result<Box<dyn Guide>> {
        let grammar = Grammar::new(thought, format, calls)?;
        let language = self.language()?;
        let compiler = language.guide_compiler.get_or_init(|| built_in::open(self, language));
        let compiler = compiler.as_ref().map_err(Clone::clone)?;
        let guide = compiler.guide(&grammar.lark, &grammar.regexes);
        guide.map_err(|error| error.within("the schema, regex or tools cannot be enforced"))
    }
}

#[cfg(feature = "grammar")]
mod built_in {
    use tokmill_grammar::{Compiler, Matcher};

    use super::{Guide, GuideCompiler, Language, Model, Result};
    use crate::{Error, error::error};

    pub fn open(model: &Model, language: &Language) -> Result<Box<dyn GuideCompiler>> {
        let compiler = Compiler::new(model.token_texts(language), &language.end_tokens);
        Ok(Box::new(compiler.map_err(|why| error!(Unsupported, "this model cannot follow a format: {why}"))?))
    }

    impl GuideCompiler for Compiler {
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
    use super::{GuideCompiler, Language, Model, Result};

    pub fn open(_: &Model, _: &Language) -> Result<Box<dyn GuideCompiler>> {
        crate::error::bail!(Unavailable, "formats and required tool calls need tokmill's `grammar` feature")
    }
}
