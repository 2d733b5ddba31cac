//! Prepares a template's source for minijinja.

use minijinja::{
    Error, ErrorKind,
    machinery::{Span, Token, tokenize},
    syntax::SyntaxConfig,
};

// minijinja bounds nested brackets and blocks, but recurses freely along a chain of operators or of `elif`s.
const MAX_TOKENS_IN_TAG: usize = 1024;
const MAX_ELIFS: usize = 256;

/// A change to the source.
struct Edit {
    span: Span,
    replacement: &'static str,
}

/// Unifies line ends as Jinja does, makes `generation` blocks plain ones, and refuses what is too long to parse.
pub fn preprocess(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    let mut source = source.replace("\r\n", "\n").replace('\r', "\n");
    // Going from the last edit to the first keeps the offsets of the remaining ones valid.
    for Edit { span, replacement } in scan_tags(&source, syntax)?.into_iter().rev() {
        source.replace_range(span.start_offset as usize..span.end_offset as usize, replacement);
    }
    Ok(source)
}

/// Checks the tags against the limits, and lists the edits that they need.
fn scan_tags(source: &str, syntax: &SyntaxConfig) -> Result<Vec<Edit>, Error> {
    let mut edits = Vec::new();
    let mut tag = Vec::new();
    let mut elifs = 0;
    for token in tokenize(source, false, syntax.clone()) {
        match token? {
            (Token::BlockEnd, _) => {
                match tag[..] {
                    [(Token::Ident("elif"), _), ..] => elifs += 1,
                    // These only mark the assistant's text for training.
                    [(Token::Ident("generation"), span)] => edits.push(Edit { span, replacement: "if true" }),
                    [(Token::Ident("endgeneration"), span)] => edits.push(Edit { span, replacement: "endif" }),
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
