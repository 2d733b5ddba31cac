//! The request and the response of `/v1/rerank`, in the form that Jina, Cohere, llama.cpp and vLLM share.

use serde_json::{Value, json};
use tokmill::{Relevance, RerankOptions, Reranker};

use crate::{
    Error, Result,
    json::{Case, Fields},
    openai::MAX_INPUTS,
    parameters::{self, Harmless},
};

/// The parameters of Cohere and vLLM that we do not act on.
const UNUSED: [(&str, Harmless); 4] = [
    ("max_tokens_per_doc", Harmless::Never),
    ("max_chunks_per_doc", Harmless::Never),
    ("rank_fields", Harmless::Among(&["text"])),
    ("truncate_prompt_tokens", Harmless::NotPositive),
];

/// A request to rank documents, whose parameters have been read.
#[derive(Debug)]
pub struct Request {
    query: String,
    documents: Vec<String>,
    top_n: usize,
    returns_documents: bool,
    /// Its instruction.
    pub options: RerankOptions,
    /// The name of the model, as the client gave it.
    pub model: Option<String>,
    /// The names of its first unknown parameters, cut short and escaped for a log.
    pub passed_over: Vec<String>,
}

impl Request {
    /// Reads a request's body. Beside the shared parameters it takes `instruction`.
    pub fn parse(body: &[u8]) -> Result<Self> {
        let mut fields = Fields::parse(body, "the request", Case::Snake)?;
        let missing = |name| Error::invalid(format!("the request has no {name}")).about(name);
        let query = fields.text("query")?.ok_or_else(|| missing("query"))?;
        let documents = fields.convert("documents", "a list of strings, or of objects with a text", documents)?;
        let documents = documents.ok_or_else(|| missing("documents"))?;
        if !(1..=MAX_INPUTS).contains(&documents.len()) {
            let message = format!("documents must have 1 to {MAX_INPUTS} texts, not {}", documents.len());
            return Err(Error::invalid(message).about("documents"));
        }
        // vLLM's clients ask for all documents with 0.
        let top_n = fields.count("top_n")?.filter(|&count| count > 0).unwrap_or(documents.len());
        let returns_documents = fields.flag("return_documents")?.unwrap_or(true);
        let mut options = RerankOptions::new();
        if let Some(instruction) = fields.text("instruction")? {
            options = options.instruction(instruction);
        }
        let model = fields.text("model")?;
        parameters::check(&mut fields, &UNUSED)?;
        Ok(Self {
            query,
            documents,
            top_n,
            returns_documents,
            options,
            model,
            passed_over: parameters::pass_over(fields),
        })
    }

    /// Scores each document against the query.
    pub async fn score(&self, reranker: &Reranker) -> Result<Vec<Relevance>> {
        Ok(reranker.score(&self.query, &self.documents, &self.options).await?)
    }

    /// The JSON of the response, which calls the model `model`. A result that was cut has `dropped_tokens`.
    pub fn response(&self, model: &str, scores: &[Relevance]) -> String {
        let best = ranking(scores).into_iter().take(self.top_n);
        let results: Value = best.map(|index| self.result(index, &scores[index])).collect();
        let tokens: usize = scores.iter().map(|relevance| relevance.tokens).sum();
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        json!({ "object": "list", "model": model, "results": results, "usage": usage }).to_string()
    }

    fn result(&self, index: usize, relevance: &Relevance) -> Value {
        let mut result = json!({ "index": index, "relevance_score": relevance.score, "logit": relevance.logit });
        if self.returns_documents {
            result["document"] = json!({ "text": self.documents.get(index) });
        }
        if relevance.dropped_tokens > 0 {
            result["dropped_tokens"] = relevance.dropped_tokens.into();
        }
        result
    }
}

/// The indices of the documents, the most relevant first. Equal ones keep their order.
pub fn ranking(scores: &[Relevance]) -> Vec<usize> {
    let mut indices: Vec<_> = (0..scores.len()).collect();
    // Logits still differ where scores have been rounded to 0 or 1.
    indices.sort_by(|&first, &second| scores[second].logit.total_cmp(&scores[first].logit));
    indices
}

fn documents(list: &Value) -> Option<Vec<String>> {
    let text = |document: &Value| document.get("text").unwrap_or(document).as_str().map(str::to_owned);
    list.as_array()?.iter().map(text).collect()
}
