//! The routes about tokens. Where llama.cpp and vLLM both have a route, a response has the members of both.

use serde::Serialize;
use serde_json::{Value, json};
use tokmill::{Cancel, GenerateOptions, Model, Tokenizer};

use crate::{
    Endpoint, Error, Request, Result,
    json::{Case, Fields, images},
    parameters,
};

const ROLES: [&str; 4] = ["bos_token", "eos_token", "pad_token", "unk_token"];
/// The text of tokens can be many times the size of a request, so a response has that of no more than this many.
const MAX_SPELLED_TOKENS: usize = 1 << 18;
const MAX_SPELLED_BYTES: usize = 4 << 20;

/// The response to a request about tokens.
#[derive(Debug)]
pub struct Answer {
    /// The response's body.
    pub json: String,
    /// The names of the request's first unknown parameters, cut short and escaped for a log.
    pub passed_over: Vec<String>,
}

/// The response is written from these types, because a [`Value`] takes many bytes for a number.
#[derive(Serialize)]
struct Tokenized<'a> {
    tokens: Tokens<'a>,
    count: usize,
    max_model_len: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_strs: Option<Vec<String>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Tokens<'a> {
    Ids(&'a [u32]),
    WithPieces(Vec<Token>),
}

#[derive(Serialize)]
struct Token {
    id: u32,
    piece: Piece,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    /// The token is not whole characters.
    Bytes(Vec<u8>),
}

/// Tokenizes llama.cpp's `content`, or vLLM's `prompt` or `messages`. The messages start from `defaults`, as a chat's do.
pub fn tokenize(
    body: &[u8],
    model: &Model,
    defaults: GenerateOptions,
    read_image: images::Reader,
    cancel: &Cancel,
) -> Result<Answer> {
    let mut fields = Fields::parse(body, "the request", Case::Snake)?;
    let tokenizer = model.tokenizer()?;
    let with_pieces = fields.flag("with_pieces")?.unwrap_or(false);
    let with_strings = fields.flag("return_token_strs")?.unwrap_or(false);
    let ids;
    let passed_over;
    if fields.peek("messages").is_some() {
        parameters::check(&mut fields, &[("add_special_tokens", parameters::Harmless::False)])?;
        let request = Request::read(Endpoint::Chat, fields, defaults, read_image)?;
        ids = request.prompt_tokens(model, cancel)?;
        passed_over = request.passed_over;
    } else {
        ids = encode(&mut fields, tokenizer)?;
        fields.text("model")?;
        passed_over = parameters::pass_over(fields);
    }
    if with_pieces || with_strings {
        check_spelled_size(tokenizer, &ids)?;
    }

    let token = |&id| {
        let text = String::from_utf8(tokenizer.token_spelling(id));
        Token { id, piece: text.map_or_else(|faulty| Piece::Bytes(faulty.into_bytes()), Piece::Text) }
    };
    let string = |&id| String::from_utf8_lossy(&tokenizer.token_spelling(id)).into_owned();
    let response = Tokenized {
        tokens: if with_pieces { Tokens::WithPieces(ids.iter().map(token).collect()) } else { Tokens::Ids(&ids) },
        count: ids.len(),
        max_model_len: model.context(),
        token_strs: with_strings.then(|| ids.iter().map(string).collect()),
    };
    // Only a map with keys that are not strings can fail to become JSON.
    Ok(Answer { json: serde_json::to_string(&response).unwrap_or_default(), passed_over })
}

fn encode(fields: &mut Fields, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
    // vLLM adds the BOS unless it is told not to, and llama.cpp only if it is told to.
    let is_vllms_form = fields.peek("prompt").is_some();
    fields.rename("content", "prompt");
    fields.rename("add_special", "add_special_tokens");
    let missing = || Error::invalid("the request has no content, prompt or messages").about("content");
    let text = fields.text("prompt")?.ok_or_else(missing)?;
    let add_special = fields.flag("add_special_tokens")?.unwrap_or(is_vllms_form);
    let parses_special = fields.flag("parse_special")?.unwrap_or(true);
    let encode = if parses_special { Tokenizer::encode } else { Tokenizer::encode_literally };
    Ok(encode(tokenizer, &text, add_special)?)
}

/// Counts the prompt of a request for `endpoint`, as Anthropic's `count_tokens` and OpenAI's `input_tokens` do.
pub fn count(
    endpoint: Endpoint,
    body: &[u8],
    model: &Model,
    defaults: GenerateOptions,
    read_image: images::Reader,
    cancel: &Cancel,
) -> Result<Answer> {
    let request = Request::parse_with_images(endpoint, body, defaults, read_image)?;
    let mut response = json!({ "input_tokens": request.prompt_tokens(model, cancel)?.len() });
    if endpoint == Endpoint::Responses {
        response["object"] = "response.input_tokens".into();
    }
    Ok(Answer { json: response.to_string(), passed_over: request.passed_over })
}

/// Gives the text of `tokens`, with control tokens spelled out, as llama.cpp's `content` and vLLM's `prompt`.
pub fn detokenize(body: &[u8], model: &Model) -> Result<Answer> {
    let mut fields = Fields::parse(body, "the request", Case::Snake)?;
    let tokens: Option<Vec<u32>> = fields.take("tokens", "a list of token ids")?;
    let tokens = tokens.ok_or_else(|| Error::invalid("the request has no tokens").about("tokens"))?;
    let vocabulary = model.vocabulary();
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= vocabulary) {
        return Err(
            Error::invalid(format!("the token {token} is outside the vocabulary of {vocabulary}")).about("tokens")
        );
    }
    fields.text("model")?;
    let tokenizer = model.tokenizer()?;
    check_spelled_size(tokenizer, &tokens).map_err(|error| error.about("tokens"))?;
    let content = join_spellings(tokenizer, &tokens);
    let json = json!({ "content": content, "prompt": without_added_space(&content, tokenizer, &tokens) }).to_string();
    Ok(Answer { json, passed_over: parameters::pass_over(fields) })
}

/// The special tokens and the chat template, under the names that `tokenizer_config.json` has for them.
pub fn tokenizer_info(model: &Model) -> Result<Value> {
    let mut info = json!({ "model_max_length": model.context(), "chat_template": model.chat_template() });
    for role in ROLES {
        info[role] = model.tokenizer()?.special_token(role).into();
    }
    Ok(info)
}

/// The text that would be tokenized as `tokens`.
pub(crate) fn spell(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    without_added_space(&join_spellings(tokenizer, tokens), tokenizer, tokens).into()
}

fn check_spelled_size(tokenizer: &Tokenizer, tokens: &[u32]) -> Result<()> {
    let lengths = tokens.iter().map(|&token| tokenizer.token_spelling(token).len());
    if tokens.len() > MAX_SPELLED_TOKENS || lengths.sum::<usize>() > MAX_SPELLED_BYTES {
        let message = format!("a response can spell {MAX_SPELLED_TOKENS} tokens, of {MAX_SPELLED_BYTES} bytes in all");
        return Err(Error::invalid(message));
    }
    Ok(())
}

fn join_spellings(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    let bytes: Vec<u8> = tokens.iter().flat_map(|&token| tokenizer.token_spelling(token)).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// SentencePiece puts a space before a text. The tokenizer shows that by leaving it out when it decodes.
fn without_added_space<'a>(text: &'a str, tokenizer: &Tokenizer, tokens: &[u32]) -> &'a str {
    let Some(rest) = text.strip_prefix(' ') else { return text };
    let spaces = |text: &[u8]| text.iter().take_while(|&&byte| byte == b' ').count();
    let is_added = spaces(tokenizer.decode(&tokens[..1]).as_bytes()) < spaces(&tokenizer.token_bytes(tokens[0]));
    if is_added { rest } else { text }
}
