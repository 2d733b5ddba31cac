//! The one request that every dialect is read into.

use serde::Deserialize;
use tokmill::{Cancel, ErrorKind, GenerateOptions, Message, Model, PreparedReply, Prompt};

use crate::{
    Endpoint, Error, Response, Result,
    json::{Case, Fields, images},
    openai, parameters,
    response::{Dialect, Heading},
    scoring::Scoring,
};

/// The most choices in a request, over all its prompts. This is OpenAI's limit on `n` too.
const MAX_CHOICES: usize = 128;
/// Sets apart the seeds of a prompt's choices. It is large, so that requests with nearby seeds share no choice.
const SEED_STRIDE: u64 = 0xd134_2543_de82_ef95;

/// A request's own copy of a [`Prompt`].
#[derive(Debug)]
pub(crate) enum OwnedPrompt {
    Messages(Vec<Message>),
    #[cfg(feature = "server")]
    Text(String),
    #[cfg(feature = "server")]
    Tokens(Vec<u32>),
}

impl OwnedPrompt {
    fn borrowed(&self) -> Prompt<'_> {
        match self {
            Self::Messages(messages) => Prompt::Messages(messages),
            #[cfg(feature = "server")]
            Self::Text(text) => Prompt::Text(text),
            #[cfg(feature = "server")]
            Self::Tokens(tokens) => Prompt::Tokens(tokens),
        }
    }
}

/// A request whose parameters have been read.
///
/// It asks for one or more choices, each of which is a reply. Those of the first prompt come first.
#[derive(Debug)]
pub struct Request {
    pub(crate) prompts: Vec<OwnedPrompt>,
    pub(crate) choices_per_prompt: usize,
    pub(crate) scoring: Option<Scoring>,
    has_default_length: bool,
    dialect: Box<dyn Dialect>,
    /// Its sampling, format and tools.
    pub options: GenerateOptions,
    /// The name of the model, as the client gave it.
    pub model: Option<String>,
    /// Whether the response comes in chunks.
    pub stream: bool,
    /// The names of its first unknown parameters, cut short and escaped for a log.
    pub passed_over: Vec<String>,
}

impl Request {
    /// Reads a request's body. `defaults` holds what the request does not set.
    pub fn parse(endpoint: Endpoint, body: &[u8], defaults: GenerateOptions) -> Result<Self> {
        Self::parse_with_images(endpoint, body, defaults, &images::from_data_url)
    }

    /// As [`Self::parse`], for a front end that has its own way from a URL to an image.
    pub fn parse_with_images(
        endpoint: Endpoint,
        body: &[u8],
        defaults: GenerateOptions,
        read_image: images::Reader,
    ) -> Result<Self> {
        Self::read(endpoint, Fields::parse(body, "the request", Case::Snake)?, defaults, read_image)
    }

    pub(crate) fn read(
        endpoint: Endpoint,
        mut fields: Fields,
        defaults: GenerateOptions,
        read_image: images::Reader,
    ) -> Result<Self> {
        let default_length = defaults.get_max_tokens();
        let mut request = match endpoint {
            Endpoint::Chat => openai::chat::read(&mut fields, defaults, read_image)?,
            #[cfg(feature = "server")]
            Endpoint::Text => openai::text::read(&mut fields, defaults)?,
            #[cfg(feature = "server")]
            Endpoint::Responses => openai::responses::read(&mut fields, defaults, read_image)?,
            #[cfg(feature = "server")]
            Endpoint::Messages => crate::anthropic::read(&mut fields, defaults, read_image)?,
        };
        request.has_default_length = request.options.get_max_tokens() == default_length;
        request.model = fields.text("model")?;
        request.stream = fields.flag("stream")?.unwrap_or(false);
        request.passed_over.extend(parameters::pass_over(fields));
        Ok(request)
    }

    /// A request for one choice of each prompt, as a dialect's reader makes it.
    pub(crate) fn new(prompts: Vec<OwnedPrompt>, options: GenerateOptions, dialect: impl Dialect + 'static) -> Self {
        Self {
            prompts,
            choices_per_prompt: 1,
            scoring: None,
            has_default_length: false,
            dialect: Box::new(dialect),
            options,
            model: None,
            stream: false,
            passed_over: Vec::new(),
        }
    }

    /// Applies `n`, and checks how many choices that makes.
    pub(crate) fn with_choices(mut self, fields: &mut Fields) -> Result<Self> {
        self.choices_per_prompt = fields.count("n")?.unwrap_or(1);
        let choices = self.choices();
        if !(1..=MAX_CHOICES).contains(&choices) {
            let message = format!("a request can have 1 to {MAX_CHOICES} choices, n for each prompt, not {choices}");
            return Err(Error::invalid(message).about(if self.choices_per_prompt == 1 { "prompt" } else { "n" }));
        }
        Ok(self)
    }

    fn choices(&self) -> usize {
        self.prompts.len().saturating_mul(self.choices_per_prompt)
    }

    /// Renders and checks the prompts and compiles any grammar, unless `cancel` is signalled meanwhile.
    ///
    /// It gives a reply for each choice.
    pub fn prepare(&self, model: &Model, cancel: &Cancel) -> Result<Vec<PreparedReply>> {
        let mut replies = Vec::new();
        for prompt in &self.prompts {
            for index in 0..self.choices_per_prompt {
                if cancel.is_cancelled() {
                    return Err(tokmill::Error::new(ErrorKind::Cancelled, "the request was cancelled").into());
                }
                let mut options = self.options.clone().cancel_on(cancel);
                if let Some(seed) = options.get_seed() {
                    options = options.seed(seed.wrapping_add(SEED_STRIDE.wrapping_mul(index as u64)));
                }
                replies.push(model.prepare(prompt.borrowed(), &options)?);
            }
        }
        Ok(replies)
    }

    /// The tokens of its first prompt, even if they do not fit in the context.
    pub fn prompt_tokens(&self, model: &Model, cancel: &Cancel) -> Result<Vec<u32>> {
        let Some(prompt) = self.prompts.first() else { return Ok(Vec::new()) };
        Ok(model.prompt_tokens(prompt.borrowed(), &self.options.clone().cancel_on(cancel))?)
    }

    /// [Prepares](Self::prepare) the replies, and starts the response that their events go to.
    ///
    /// The response calls the model `name`, and makes its ids from `nonce`.
    pub fn begin(
        &self,
        model: &Model,
        name: &str,
        nonce: u64,
        cancel: &Cancel,
    ) -> Result<(Vec<PreparedReply>, Response)> {
        let mut replies = self.prepare(model, cancel)?;
        // A browser's requests are its own page's.
        if cfg!(feature = "server")
            && let Some(scoring) = self.scoring
        {
            scoring.bound(&mut replies, model.context(), self.has_default_length)?;
        }
        let mut response = self.response(name, nonce);
        response.writer.see_prompts(model.tokenizer()?, &replies);
        Ok((replies, response))
    }

    /// A response that has not seen the prompts' tokens.
    pub(crate) fn response(&self, name: &str, nonce: u64) -> Response {
        Response::new(self.dialect.writer(Heading::new(self, name, nonce)), self.choices())
    }
}

/// The `model` of a request's body, for a server that must choose a model before it can parse the rest.
///
/// It builds no tree of a sound body. If it cannot read the name, it fails as parsing would.
pub fn model_name(body: &[u8]) -> Result<Option<String>> {
    /// A tree takes dozens of times the size of its text, so a larger body gets a plainer message.
    const MOST_BYTES_PARSED: usize = 512 << 10;

    #[derive(Deserialize)]
    struct Named {
        model: Option<String>,
    }

    let cause = match serde_json::from_slice::<Named>(body) {
        Ok(named) if body.trim_ascii_start().starts_with(b"{") => return Ok(named.model),
        Ok(_) => "it is a list".into(),
        Err(cause) => cause.to_string(),
    };
    if body.len() > MOST_BYTES_PARSED {
        return Err(Error::invalid(format!(
            "the request must be JSON, an object with a string as its model: {cause:.200}"
        )));
    }
    Fields::parse(body, "the request", Case::Snake)?.text("model")
}
