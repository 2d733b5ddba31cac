//! Prepares a template's source for minijinja.

use minijinja::{
    Error, ErrorKind,
    machinery::{Span, Token, tokenize},
    syntax::SyntaxConfig,
};

/// minijinja bounds nested brackets and blocks, but recurses freely along a chain of operators or of `elif`s.
const MAX_TOKENS_IN_TAG: usize = 1024;
const MAX_ELIFS: usize = 256;

/// A range of the source, and what takes its place.
type Edit = (Span, &'static str);

/// Unifies line ends as Jinja does, makes `generation` blocks plain ones, and refuses what is too long to parse.
pub fn rewrite(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    let mut source = source.replace("\r\n", "\n").replace('\r', "\n");
    for (span, text) in edits(&source, syntax)?.into_iter().rev() {
        source.replace_range(span.start_offset as usize..span.end_offset as usize, text);
    }
    Ok(source)
}

fn edits(source: &str, syntax: &SyntaxConfig) -> Result<Vec<Edit>, Error> {
    let (mut edits, mut tag, mut elifs) = (Vec::new(), Vec::new(), 0);
    for token in tokenize(source, false, syntax.clone()) {
        match token? {
            (Token::BlockEnd, _) => {
                match tag[..] {
                    [(Token::Ident("elif"), _), ..] => elifs += 1,
                    // These only mark the assistant's text for training.
                    [(Token::Ident("generation"), span)] => edits.push((span, "if true")),
                    [(Token::Ident("endgeneration"), span)] => edits.push((span, "endif")),
                    _ => {}
                }
                tag.clear();
            }
            (Token::TemplateData(_) | Token::BlockStart | Token::VariableStart | Token::VariableEnd, _) => tag.clear(),
            token => tag.push(token),
        }
        if tag.len() > MAX_TOKENS_IN_TAG {
            return Err(Error::new(ErrorKind::SyntaxError, "an expression is too long"));
        }
        if elifs > MAX_ELIFS {
            return Err(Error::new(ErrorKind::SyntaxError, "there are too many elif branches"));
        }
    }
    Ok(edits)
}
