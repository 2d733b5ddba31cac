//! The model's logits for tokens that the caller gives.

use std::{fmt, num::NonZero, sync::mpsc};

use super::Session;
use crate::{Result, scheduler::Scheduler};

/// The logits of a list of tokens, computed as they are read. Dropping one of its futures loses nothing.
///
/// Row `i` holds the model's score for each token of the vocabulary to follow the first `i + 1` tokens. If some rows are
/// never read, the session holds their room in the KV cache until it is used again or dropped.
///
/// ```
/// # const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/models/qwen3/model.gguf");
/// use tokmill::{Model, Wait};
///
/// let model = Model::builder(MODEL).load().wait()?;
/// let tokens = model.tokenizer()?.encode("The lamp is lit.", true)?;
/// let mut session = model.session().wait()?;
/// let mut logits = session.logits(&tokens)?;
/// while let Some(row) = logits.next().wait()? {
///     assert_eq!(row.len(), model.vocabulary());
/// }
/// # Ok::<_, tokmill::Error>(())
/// ```
#[must_use = "nothing is computed until the logits are read"]
pub struct Logits<'a> {
    session: &'a mut Session,
    /// The tokens, until the first step hands them to the scheduler.
    unsent: Option<Vec<u32>>,
    tokens_per_step: usize,
    /// The rows that have not been read, whether they have been computed or not.
    rows_left: usize,
    /// The rows of the last step, and how many of their values have been read.
    computed: Vec<f32>,
    values_read: usize,
    /// A step sends its rows here, so that they outlast a future that is dropped.
    sender: mpsc::Sender<Result<Vec<f32>>>,
    finished_steps: mpsc::Receiver<Result<Vec<f32>>>,
}

impl<'a> Logits<'a> {
    /// `tokens` have passed the engine's check.
    pub(super) fn new(session: &'a mut Session, tokens: Vec<u32>) -> Self {
        let (sender, finished_steps) = mpsc::channel();
        Self {
            session,
            tokens_per_step: tokens.len(),
            rows_left: tokens.len(),
            unsent: Some(tokens),
            computed: Vec::new(),
            values_read: 0,
            sender,
            finished_steps,
        }
    }

    /// Limits the tokens in one step, and so the rows that are in memory at once. By default the device sets the limit.
    ///
    /// On a GPU, steps of different widths may round differently.
    pub fn tokens_per_step(mut self, tokens: NonZero<usize>) -> Self {
        self.tokens_per_step = tokens.get().min(self.rows_left.max(1));
        self
    }

    /// The next token's row, or `None` after the last one or after an error.
    pub async fn next(&mut self) -> Result<Option<&[f32]>> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        if self.values_read == self.computed.len() {
            self.computed = self.next_step().await.inspect_err(|_| self.rows_left = 0)?;
            self.values_read = 0;
        }
        let start = self.values_read;
        self.values_read += self.session.model.vocabulary();
        self.rows_left -= 1;
        Ok(Some(&self.computed[start..self.values_read]))
    }

    /// The rows of the step that a dropped future began, or else of a new step.
    async fn next_step(&mut self) -> Result<Vec<f32>> {
        loop {
            let scheduler = self.session.scheduler.get().await?;
            if let Some(tokens) = self.unsent.take() {
                scheduler.begin_logits(tokens);
            }
            if let Ok(rows) = self.finished_steps.try_recv() {
                return rows;
            }
            let sender = self.sender.clone();
            let tokens = self.tokens_per_step;
            self.session.scheduler.lend(|scheduler| run_step(scheduler, tokens, sender)).await?;
        }
    }
}

async fn run_step(mut scheduler: Scheduler, tokens: usize, sender: mpsc::Sender<Result<Vec<f32>>>) -> Scheduler {
    let rows = scheduler.next_logits(tokens).await;
    // The reader may have been dropped meanwhile.
    _ = sender.send(rows);
    scheduler
}

impl fmt::Debug for Logits<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Logits").field("rows_left", &self.rows_left).finish_non_exhaustive()
    }
}
