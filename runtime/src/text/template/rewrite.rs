//! Prepares a template's source for minijinja.

use minijinja::{
    Error, ErrorKind,
    machinery::{Span, Token, tokenize},
    syntax::SyntaxConfig,
};

use super::guards::{ATTRIBUTE_FILTER, VARIABLE_FILTER};

/// minijinja bounds nested brackets and blocks, but recurses freely along a chain of operators or of `elif`s.
const MAX_TOKENS_IN_TAG: usize = 1024;
const MAX_ELIFS: usize = 256;

/// A range of the source, and what takes its place.
type Edit = (u32, u32, String);

/// Unifies line ends as Jinja does, makes `generation` blocks plain ones, and guards every assignment.
pub fn rewrite(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    let mut source = source.replace("\r\n", "\n").replace('\r', "\n");
    for (start, end, text) in edits(&source, syntax)?.into_iter().rev() {
        source.replace_range(start as usize..end as usize, &text);
    }
    Ok(source)
}

fn edits(source: &str, syntax: &SyntaxConfig) -> Result<Vec<Edit>, Error> {
    let (mut edits, mut tag, mut elifs) = (Vec::new(), Vec::new(), 0);
    for token in tokenize(source, false, syntax.clone()) {
        match token? {
            (Token::BlockEnd, _) => {
                elifs += usize::from(matches!(tag[..], [(Token::Ident("elif"), _), ..]));
                edit_statement(&tag, &mut edits);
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

fn edit_statement(tag: &[(Token, Span)], edits: &mut Vec<Edit>) {
    let replace = |span: &Span, text: &str| (span.start_offset, span.end_offset, text.to_owned());
    let append = |span: &Span, text: String| (span.end_offset, span.end_offset, text);
    match tag {
        // These only mark the assistant's text for training.
        [(Token::Ident("generation"), span)] => edits.push(replace(span, "if true")),
        [(Token::Ident("endgeneration"), span)] => edits.push(replace(span, "endif")),
        [(Token::Ident("set"), _), .., (_, last)] => {
            // A filter before any `=` makes it the block form, which assigns text.
            let sign = tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe));
            let Some((target, [(Token::Assign, sign), _, ..])) = sign.map(|sign| tag.split_at(sign)) else { return };
            // Left alone, this is a syntax error. Wrapped, it would slip out of the guard.
            if closes_unopened(tag) {
                return;
            }
            let is_attribute = target.iter().any(|(token, _)| matches!(token, Token::Dot));
            let filter = if is_attribute { ATTRIBUTE_FILTER } else { VARIABLE_FILTER };
            edits.extend([append(sign, "(".into()), append(last, format!(")|{filter} "))]);
        }
        _ => {}
    }
}

fn closes_unopened(tag: &[(Token, Span)]) -> bool {
    let open = tag.iter().try_fold(0_usize, |open, (token, _)| match token {
        Token::ParenOpen => Some(open + 1),
        Token::ParenClose => open.checked_sub(1),
        _ => Some(open),
    });
    open.is_none()
}
