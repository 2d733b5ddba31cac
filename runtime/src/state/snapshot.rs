//! Takes a sequence's state out of the pool and puts it back, a section at a time, in a layout that no back end owns.

use std::{ops::Range, slice, sync::Arc};

use super::{Path, SpanKey, StatePool, pool::Held};
use crate::{
    Error, Result,
    backend::{Piece, Section, StateStore},
    error::{ensure, error},
    plan::{CacheId, PAGE, StateId},
    sort::sort,
};

/// The most tokens in a section of a cache, which keeps a section to some tens of megabytes. Saved states depend on it.
const SECTION_TOKENS: usize = 64 * PAGE;

/// What a saved state has, apart from its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    pub tokens: Vec<u32>,
    pub spans: Vec<SpanKey>,
    pub long_rope: bool,
    /// The tokens whose window pages it has, in order. Each range starts at a page.
    pub windows: Vec<Range<usize>>,
    /// The counts of tokens after which it has the recurrent state, in order.
    pub banks: Vec<usize>,
}

/// A sequence's state, which stays in the pool while it is read.
pub(crate) struct Export(Snapshot);

/// Room in the pool for a saved state. No sequence sees it until it is published.
pub(crate) struct Import(Snapshot);

/// The pieces that have what an outline describes.
struct Snapshot {
    pool: Arc<StatePool>,
    outline: Outline,
    pages: Held,
    /// A checkpoint for which there was no room has no pieces.
    windows: Vec<Held>,
    banks: Vec<Held>,
    /// For each graph in turn: each cache, by range of tokens, and then each recurrent state of each bank.
    sections: Vec<Located>,
}

struct Located {
    store: Arc<dyn StateStore>,
    /// `None` if its checkpoint has been left out.
    section: Option<Section>,
    bytes: usize,
}

impl StatePool {
    /// What the pool has of `path`, with the checkpoints from which prompts would go on that leave it after each of
    /// `forks` tokens, or at its end.
    pub fn export(self: &Arc<Self>, path: Path, forks: &[usize]) -> Result<Export> {
        let longest = self.find(path);
        let tokens = path.tokens[..longest.tokens].to_vec();
        let mut ends: Vec<_> = forks.iter().copied().filter(|&fork| fork < tokens.len()).collect();
        sort(&mut ends);
        let find = |&end: &usize| self.find(Path { tokens: &tokens[..end], ..path });
        let earlier: Vec<_> = ends.iter().map(find).collect();

        let spans = path.stretch(0..tokens.len()).spans.to_vec();
        let outline = Outline { tokens, spans, long_rope: path.long_rope, ..Outline::default() };
        let mut snapshot = Snapshot::new(self, outline, longest.pages);
        for prefix in earlier {
            snapshot.add_checkpoint(prefix.tokens, prefix.window_pages, prefix.bank);
        }
        snapshot.add_checkpoint(longest.tokens, longest.window_pages, longest.bank);
        snapshot.list_sections()?;
        Ok(Export(snapshot))
    }

    pub async fn import(self: &Arc<Self>, outline: Outline) -> Result<Import> {
        self.check(&outline)?;
        let pages = self.take(Piece::Page, outline.tokens.len().div_ceil(PAGE)).await?;
        let mut snapshot = Snapshot::new(self, outline, pages);
        let window_sizes: Vec<_> = snapshot.outline.windows.iter().map(|window| window.len().div_ceil(PAGE)).collect();
        snapshot.windows = self.take_from_last(Piece::WindowPage, &window_sizes).await?;
        snapshot.banks = self.take_from_last(Piece::Bank, &vec![1; snapshot.outline.banks.len()]).await?;
        snapshot.list_sections()?;
        Ok(Import(snapshot))
    }

    /// So many pieces for each checkpoint. Only the last is needed, so any other gets none if there is no room.
    async fn take_from_last(self: &Arc<Self>, piece: Piece, counts: &[usize]) -> Result<Vec<Held>> {
        let mut taken = Vec::new();
        for &count in counts.iter().rev() {
            let is_left_out = !taken.is_empty() && !self.could_take(piece, count);
            taken.insert(0, self.take(piece, if is_left_out { 0 } else { count }).await?);
        }
        Ok(taken)
    }

    fn check(&self, outline: &Outline) -> Result<()> {
        let Outline { tokens, spans, windows, banks, .. } = outline;
        if tokens.len() > self.limits.context {
            return Err(Error::context_full(tokens.len(), self.limits.context));
        }
        let spans_fit = spans.iter().all(|span| span.start < tokens.len())
            && spans.is_sorted_by(|before, after| before.start < after.start);
        ensure!(spans_fit, InvalidInput, "its images do not fit its tokens");
        let is_inside = |end: usize| (1..=tokens.len()).contains(&end);
        let is_window = |window: &Range<usize>| window.start.is_multiple_of(PAGE) && !window.is_empty();
        let windows_fit = windows.iter().all(|window| is_window(window) && is_inside(window.end))
            && windows.is_sorted_by(|before, after| before.end < after.start)
            && (windows.is_empty() || self.checkpoints.window.is_some());
        let banks_fit = banks.iter().all(|&bank| is_inside(bank))
            && banks.is_sorted_by(|before, after| before < after)
            && (banks.is_empty() || self.checkpoints.is_recurrent);
        ensure!(windows_fit && banks_fit, InvalidInput, "its checkpoints do not fit its tokens and this model");
        Ok(())
    }
}

impl Snapshot {
    fn new(pool: &Arc<StatePool>, outline: Outline, pages: Held) -> Self {
        Self { pool: pool.clone(), outline, pages, windows: Vec::new(), banks: Vec::new(), sections: Vec::new() }
    }

    /// The checkpoint is after no fewer tokens than those before it. Windows that overlap become one.
    fn add_checkpoint(&mut self, tokens: usize, window_pages: Held, bank: Held) {
        if !bank.is_empty() && self.outline.banks.last() != Some(&tokens) {
            self.outline.banks.push(tokens);
            self.banks.push(bank);
        }
        if window_pages.is_empty() {
            return;
        }
        let start = (tokens.div_ceil(PAGE) - window_pages.len()) * PAGE;
        match self.outline.windows.last_mut().zip(self.windows.last_mut()) {
            Some((before, pages)) if start <= before.end => {
                pages.splice((start - before.start) / PAGE, window_pages);
                before.end = tokens;
            }
            _ => {
                self.outline.windows.push(start..tokens);
                self.windows.push(window_pages);
            }
        }
    }

    fn list_sections(&mut self) -> Result<()> {
        let whole = 0..self.outline.tokens.len();
        for store in &self.pool.stores {
            let shape = store.shape();
            let mut add = |section: Section, pieces: &Held| -> Result<()> {
                let bytes = shape.bytes_of(&section)?;
                if bytes > 0 {
                    let section = (!pieces.is_empty()).then_some(section);
                    self.sections.push(Located { store: store.clone(), section, bytes });
                }
                Ok(())
            };
            for (index, cache) in shape.caches.iter().enumerate() {
                let ranges = match cache.window {
                    Some(_) => self.outline.windows.iter().zip(&self.windows[..]),
                    None => slice::from_ref(&whole).iter().zip(slice::from_ref(&self.pages)),
                };
                for (tokens, pages) in ranges {
                    cache_sections(CacheId(index), tokens, pages).try_for_each(|section| add(section, pages))?;
                }
            }
            for held in &self.banks {
                let bank = held.first().map_or(0, |&bank| bank as usize);
                (0..shape.recurrent.len())
                    .try_for_each(|index| add(Section::Bank { id: StateId(index), bank }, held))?;
            }
        }
        Ok(())
    }

    fn section(&self, index: usize) -> Result<&Located> {
        self.sections.get(index).ok_or_else(|| error!(InvalidInput, "the state has no section {index}"))
    }

    fn section_sizes(&self) -> Vec<usize> {
        self.sections.iter().map(|section| section.bytes).collect()
    }
}

/// Without any pages, the sections still have their sizes.
fn cache_sections(id: CacheId, all: &Range<usize>, pages: &[u32]) -> impl Iterator<Item = Section> {
    all.clone().step_by(SECTION_TOKENS).map(move |start| {
        let tokens = start..all.end.min(start + SECTION_TOKENS);
        let page_of = |token: usize| pages.get((token - all.start) / PAGE).copied().unwrap_or(0);
        Section::Cache { id, pages: tokens.clone().step_by(PAGE).map(page_of).collect(), tokens }
    })
}

impl Export {
    pub fn outline(&self) -> &Outline {
        &self.0.outline
    }

    pub fn section_sizes(&self) -> Vec<usize> {
        self.0.section_sizes()
    }

    pub async fn read(&self, index: usize) -> Result<Vec<u8>> {
        let Located { store, section, .. } = self.0.section(index)?;
        store.read(section.as_ref().ok_or_else(|| self.0.pool.full())?).await
    }
}

impl Import {
    pub fn section_sizes(&self) -> Vec<usize> {
        self.0.section_sizes()
    }

    pub async fn write(&self, index: usize, written: &[u8]) -> Result<()> {
        let Located { store, section, bytes } = self.0.section(index)?;
        ensure!(written.len() == *bytes, InvalidInput, "section {index} has {} bytes, not {bytes}", written.len());
        let Some(section) = section else { return Ok(()) };
        store.write(section, written).await
    }

    /// Offers the state to every sequence. All its sections have been written.
    pub fn publish(self) -> Outline {
        let Snapshot { pool, outline, pages, windows, banks, .. } = self.0;
        let mut tree = pool.tree();
        let path = Path { tokens: &outline.tokens, spans: &outline.spans, long_rope: outline.long_rope };
        let nodes = tree.insert(path, &pages);
        for (window, pages) in outline.windows.iter().zip(&windows) {
            tree.keep_window(&nodes, window.end, pages, true);
        }
        for (&tokens, bank) in outline.banks.iter().zip(&banks) {
            if let Some(&bank) = bank.first() {
                tree.keep_bank(&nodes, tokens, bank, true);
            }
        }
        // Dropping the pieces takes the lock.
        drop(tree);
        outline
    }
}
