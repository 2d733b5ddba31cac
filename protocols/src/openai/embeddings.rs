//! The request and the response of `/v1/embeddings`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokmill::{EmbedOptions, Embedder, Embedding, ErrorKind};

use crate::{
    Error, Result,
    json::{self, Case, Fields},
    parameters::{self, Harmless},
};

/// The most texts in a request, which is OpenAI's limit too.
pub(crate) const MAX_INPUTS: usize = 2048;
const ENCODINGS: [(&str, Encoding); 2] = [("float", Encoding::Float), ("base64", Encoding::Base64)];
/// The parameters of Ollama and vLLM that we do not act on. A long text is always cut.
const UNUSED: [(&str, Harmless); 5] = [
    ("options", Harmless::Always),
    ("truncate", Harmless::True),
    ("truncate_prompt_tokens", Harmless::NotPositive),
    ("add_special_tokens", Harmless::True),
    ("normalize", Harmless::True),
];

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Float,
    Base64,
}

#[derive(Debug)]
enum Input {
    Texts(Vec<String>),
    Tokens(Vec<Vec<u32>>),
}

/// A request for embeddings whose parameters have been read.
#[derive(Debug)]
pub struct EmbeddingRequest {
    input: Input,
    encoding: Encoding,
    /// Its dimensions, and its named prompt.
    pub options: EmbedOptions,
    /// The name of the model, as the client gave it.
    pub model: Option<String>,
    /// The names of its first unknown parameters, cut short and escaped for a log.
    pub passed_over: Vec<String>,
}

impl EmbeddingRequest {
    /// Reads a request's body. Beside OpenAI's parameters it takes `prompt_name`.
    pub fn parse(body: &[u8]) -> Result<Self> {
        let mut fields = Fields::parse(body, "the request", Case::Snake)?;
        let input = fields.convert("input", "a string, a list of tokens, or a list of either", input)?;
        let input = input.ok_or_else(|| Error::invalid("the request has no input").about("input"))?;
        let count = match &input {
            Input::Texts(texts) => texts.len(),
            Input::Tokens(texts) => texts.len(),
        };
        if !(1..=MAX_INPUTS).contains(&count) {
            return Err(Error::invalid(format!("input must have 1 to {MAX_INPUTS} texts, not {count}")).about("input"));
        }
        let encoding = fields.choice("encoding_format", &ENCODINGS)?.unwrap_or(Encoding::Float);
        let options = json::take_embed_options(EmbedOptions::new(), &mut fields)?;
        let model = fields.text("model")?;
        parameters::check(&mut fields, &UNUSED)?;
        Ok(Self { input, encoding, options, model, passed_over: parameters::pass_over(fields) })
    }

    /// Computes an embedding for each input.
    pub async fn embed(&self, embedder: &Embedder) -> Result<Vec<Embedding>> {
        match &self.input {
            Input::Texts(texts) => Ok(embedder.embed(texts, &self.options).await?),
            Input::Tokens(texts) => embedder.embed_tokens(texts, &self.options).await.map_err(with_tiktoken_hint),
        }
    }

    /// The JSON of the response, which calls the model `model`. The item of a text that was cut has `dropped_tokens`.
    pub fn response(&self, model: &str, embeddings: &[Embedding]) -> String {
        let item = |(index, embedding)| Item::new(index, embedding, self.encoding);
        let tokens = embeddings.iter().map(|embedding| embedding.tokens).sum();
        let list = List {
            object: "list",
            data: embeddings.iter().enumerate().map(item).collect(),
            model,
            usage: Usage { prompt_tokens: tokens, total_tokens: tokens },
        };
        // Only a map with keys that are not strings can fail to become JSON.
        serde_json::to_string(&list).unwrap_or_default()
    }
}

fn input(value: &Value) -> Option<Input> {
    match value {
        Value::String(text) => Some(Input::Texts(vec![text.clone()])),
        _ if value[0].is_number() => Some(Input::Tokens(vec![Vec::deserialize(value).ok()?])),
        _ if value[0].is_array() => Vec::deserialize(value).ok().map(Input::Tokens),
        _ => Vec::deserialize(value).ok().map(Input::Texts),
    }
}

/// Tokens that are refused nearly always come from a client that assumes one of OpenAI's models.
fn with_tiktoken_hint(error: tokmill::Error) -> Error {
    if error.kind() != ErrorKind::InvalidInput {
        return error.into();
    }
    Error::invalid(format!(
        "{error}; token ids must be the model's own, and LangChain's OpenAIEmbeddings sends tiktoken's unless it is \
         given check_embedding_ctx_length=False"
    ))
}

/// The response is written from these types, because a [`Value`] takes many bytes for a number, and prints an `f32`
/// with the digits of an `f64`.
#[derive(Serialize)]
struct List<'a> {
    object: &'static str,
    data: Vec<Item<'a>>,
    model: &'a str,
    usage: Usage,
}

#[derive(Serialize)]
struct Item<'a> {
    object: &'static str,
    index: usize,
    embedding: Vector<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_tokens: Option<usize>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    /// Of little-endian `f32`s.
    Base64(String),
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl<'a> Item<'a> {
    fn new(index: usize, Embedding { vector, dropped_tokens, .. }: &'a Embedding, encoding: Encoding) -> Self {
        let embedding = match encoding {
            Encoding::Float => Vector::Floats(vector),
            Encoding::Base64 => {
                let bytes: Vec<u8> = vector.iter().flat_map(|value| value.to_le_bytes()).collect();
                Vector::Base64(BASE64_STANDARD.encode(bytes))
            }
        };
        Self { object: "embedding", index, embedding, dropped_tokens: (*dropped_tokens > 0).then_some(*dropped_tokens) }
    }
}
