//! Flash Next's n-gram table. It is far too large to load, so each token reads its few rows from the file.

use std::sync::Arc;

use super::Builder;
use crate::{Result, checkpoint::Ngrams, error::ensure, plan::TokenRows, wait::BoxFuture, weights::Tensor};

pub(crate) struct NgramTable {
    /// Consecutive runs of rows, each with the number of rows before it.
    shards: Vec<(u64, Arc<Tensor>)>,
    /// One for each token of the longest n-gram, the newest first.
    multipliers: Vec<u64>,
    /// The first row and the number of rows of each head.
    heads: Vec<(u64, u64)>,
    heads_per_length: usize,
    boundary_token: u32,
}

impl NgramTable {
    pub(super) fn new(model: &mut Builder, ngrams: &Ngrams) -> Result<Self> {
        let (prefix, tensors) = (model.name("ple.ple_embedding"), &mut *model.tensors);
        let (names, [multipliers, offsets, sizes]) = match &ngrams.hashing {
            Some(hashing) => (vec!["per_layer_token_embd.weight".to_owned()], hashing.clone()),
            None => {
                let shards = (0..).map(|shard| format!("{prefix}.ngram_embedding.shard_{shard}.weight"));
                let mut names: Vec<_> = shards.take_while(|name| tensors.has(name)).collect();
                if names.is_empty() {
                    names.push(format!("{prefix}.ngram_embedding.weight"));
                }
                let mut list = |name| tensors.integers(&format!("{prefix}.{name}"));
                (names, [list("layer_multipliers")?, list("ngram_heads_offsets")?, list("ngram_heads_vocab_sizes")?])
            }
        };
        let (mut shards, mut rows) = (Vec::new(), 0);
        for name in names {
            let shard = tensors.table(&name)?;
            shards.push((rows, shard.clone()));
            rows += shard.rows as u64;
        }
        let heads: Vec<_> = offsets.into_iter().zip(sizes).collect();
        let sound = multipliers.len() == ngrams.length
            && heads.len() == (ngrams.length - 1) * ngrams.heads_per_length
            && heads.iter().all(|&(first, size)| size > 0 && first.saturating_add(size) <= rows)
            && shards.iter().all(|(_, shard)| shard.width == shards[0].1.width);
        ensure!(sound, InvalidModel, "{}: the n-gram table does not match its multipliers and heads", tensors.origin);
        Ok(Self {
            shards,
            multipliers,
            heads,
            heads_per_length: ngrams.heads_per_length,
            boundary_token: ngrams.boundary_token,
        })
    }

    /// Appends the embedding of the last of `tokens`.
    async fn append_row(&self, tokens: &[u32], into: &mut Vec<f32>) -> Result<()> {
        // An n-gram reaches back past neither the start of the sequence nor a boundary token.
        let (mut hash, mut ended) = (0, false);
        for (back, multiplier) in self.multipliers.iter().enumerate() {
            let token = tokens.iter().rev().nth(back).copied().filter(|_| !ended).unwrap_or(self.boundary_token);
            hash ^= u64::from(token).wrapping_mul(*multiplier);
            if back == 0 {
                continue;
            }
            ended = token == self.boundary_token;
            for &(first, size) in &self.heads[(back - 1) * self.heads_per_length..][..self.heads_per_length] {
                let row = first + hash % size;
                let (before, shard) = &self.shards[self.shards.partition_point(|(before, _)| *before <= row) - 1];
                let row = (row - before) as usize;
                into.extend(shard.format.decode(&shard.read(row..row + 1).await?));
            }
        }
        Ok(())
    }
}

impl TokenRows for NgramTable {
    fn width(&self) -> usize {
        self.heads.len() * self.shards[0].1.width
    }

    fn look_up<'a>(&'a self, tokens: &'a [u32], into: &'a mut Vec<f32>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.append_row(tokens, into))
    }
}
