//! Flash Next's n-gram table. It is far too large to load, so each token reads its few rows from the file.

use std::sync::Arc;

use crate::{Result, checkpoint::Tensors, error::ensure, plan::TokenRows, wait::BoxFuture, weights::Tensor};

#[derive(Clone)]
pub(super) struct TableSettings {
    /// The names of the tensors that hold the rows, in order. There is at least one.
    pub shards: Vec<String>,
    /// The length of the longest n-gram. Each length from 2 up to it has heads of its own.
    pub longest: usize,
    pub heads_per_length: usize,
    pub boundary_token: u32,
    pub hashing: Hashing,
}

/// How an n-gram finds its row in each head's part of the table.
#[derive(Clone)]
pub(super) struct Hashing {
    /// One for each token of the longest n-gram, the newest first.
    pub multipliers: Vec<u64>,
    /// The first row of each head.
    pub head_offsets: Vec<u64>,
    /// The number of rows of each head.
    pub head_sizes: Vec<u64>,
}

pub(super) struct NgramTable {
    shards: Vec<Shard>,
    heads: Vec<HeadRows>,
    settings: TableSettings,
}

struct Shard {
    first_row: u64,
    tensor: Arc<Tensor>,
}

struct HeadRows {
    first: u64,
    count: u64,
}

impl NgramTable {
    pub fn new(tensors: &mut Tensors, settings: &TableSettings) -> Result<Self> {
        let mut shards = Vec::new();
        let mut rows = 0;
        for name in &settings.shards {
            let tensor = tensors.table(name)?;
            let first_row = rows;
            rows += tensor.rows as u64;
            shards.push(Shard { first_row, tensor });
        }
        let Hashing { multipliers, head_offsets, head_sizes } = &settings.hashing;
        let heads: Vec<_> =
            head_offsets.iter().zip(head_sizes).map(|(&first, &count)| HeadRows { first, count }).collect();

        let sound = multipliers.len() == settings.longest
            && heads.len() == (settings.longest - 1) * settings.heads_per_length
            && heads.iter().all(|head| head.count > 0 && head.first.saturating_add(head.count) <= rows)
            && shards.iter().all(|shard| shard.tensor.width == shards[0].tensor.width);
        ensure!(sound, InvalidModel, "{}: the n-gram table does not match its multipliers and heads", tensors.origin);
        Ok(Self { shards, heads, settings: settings.clone() })
    }

    /// The hash of each n-gram that ends with the last of `tokens`, from the shortest.
    fn hashes(&self, tokens: &[u32]) -> Vec<u64> {
        let boundary = self.settings.boundary_token;
        let mut newest_first = tokens.iter().rev().copied();
        let newest = newest_first.next().unwrap_or(boundary);
        // An n-gram reaches back past neither the start of the sequence nor a boundary token.
        let mut earlier = newest_first.take_while(|&token| token != boundary).fuse();

        let multipliers = &self.settings.hashing.multipliers;
        let mut hash = u64::from(newest).wrapping_mul(multipliers[0]);
        let mut hashes = Vec::new();
        for &multiplier in &multipliers[1..] {
            let token = earlier.next().unwrap_or(boundary);
            hash ^= u64::from(token).wrapping_mul(multiplier);
            hashes.push(hash);
        }
        hashes
    }

    async fn read_row(&self, row: u64) -> Result<Vec<f32>> {
        let shards_so_far = self.shards.partition_point(|shard| shard.first_row <= row);
        let Shard { first_row, tensor } = &self.shards[shards_so_far - 1];
        let row_in_shard = (row - first_row) as usize;
        let bytes = tensor.read(row_in_shard..row_in_shard + 1).await?;
        Ok(tensor.format.decode(&bytes))
    }

    /// Appends the embedding of the last of `tokens`: a row from each head.
    async fn append_embedding(&self, tokens: &[u32], into: &mut Vec<f32>) -> Result<()> {
        let heads_by_length = self.heads.chunks(self.settings.heads_per_length);
        for (hash, heads) in self.hashes(tokens).into_iter().zip(heads_by_length) {
            for head in heads {
                into.extend(self.read_row(head.first + hash % head.count).await?);
            }
        }
        Ok(())
    }
}

impl TokenRows for NgramTable {
    fn width(&self) -> usize {
        self.heads.len() * self.shards[0].tensor.width
    }

    fn look_up<'a>(&'a self, tokens: &'a [u32], into: &'a mut Vec<f32>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.append_embedding(tokens, into))
    }
}
