//! What a model's processor does to an image: it makes one or more views of it, and cuts each into patches.

mod tiles;
mod whole;

pub(crate) use tiles::Tiles;
pub(crate) use whole::Whole;

pub(crate) use super::resize::Filter;
use super::{CHANNELS, LayoutPiece, Pixels, Size};
use crate::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Processor {
    pub views: Views,
    pub filter: Filter,
    /// A tower gets `(byte - mean) / deviation` of each channel.
    pub mean: [f32; CHANNELS],
    pub deviation: [f32; CHANNELS],
    /// The pixels along a side of a patch.
    pub patch: usize,
    /// The patches along a side of the square that makes one token.
    pub merge: usize,
    /// The most tokens for an image, unless its smallest views have more.
    pub max_tokens: usize,
}

/// Each view goes through the tower by itself, and fills one span of the prompt.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Views {
    Tiles(Tiles),
    Whole(Whole),
}

/// Where a patch lies in its view.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub row: usize,
    pub column: usize,
}

impl Processor {
    /// The pixels along a side of the square that makes one token.
    pub fn token_side(&self) -> usize {
        self.patch * self.merge
    }

    pub fn layout(&self, size: Size) -> Result<Vec<LayoutPiece>> {
        match &self.views {
            Views::Tiles(tiles) => Ok(tiles.layout(self, size)),
            Views::Whole(whole) => Ok(vec![self.span_of(whole.size_for(self, size)?)]),
        }
    }

    /// A view for each span of the layout.
    pub fn views(&self, image: Pixels) -> Result<Vec<Pixels>> {
        match &self.views {
            Views::Tiles(tiles) => Ok(tiles.views(self, image)),
            Views::Whole(whole) => {
                let size = whole.size_for(self, image.size)?;
                Ok(vec![image.resized(size, self.filter)])
            }
        }
    }

    fn span_of(&self, view: Size) -> LayoutPiece {
        LayoutPiece::Span { rows: view.height / self.token_side(), columns: view.width / self.token_side() }
    }

    /// The patches across and down a view. Any pixels that are left over at its edges are not seen.
    pub fn patch_grid(&self, view: Size) -> Size {
        Size { width: view.width / self.patch, height: view.height / self.patch }
    }

    /// All patches of a view. Those of a token come together, so that its features need only be read as one row.
    pub fn places(&self, view: Size) -> Vec<Place> {
        let grid = self.patch_grid(view);
        let mut places = Vec::with_capacity(grid.area());
        for top in (0..grid.height).step_by(self.merge) {
            for left in (0..grid.width).step_by(self.merge) {
                for row in top..top + self.merge {
                    places.extend((left..left + self.merge).map(|column| Place { row, column }));
                }
            }
        }
        places
    }

    /// Appends a patch as a convolution reads it: by channel, and then row by row. A tower that was made for video
    /// takes each channel once for each of its `frames`.
    pub fn append_patch(&self, view: &Pixels, place: Place, frames: usize, into: &mut Vec<f32>) {
        for channel in 0..CHANNELS {
            let normalize = |&byte: &u8| (f32::from(byte) - self.mean[channel]) / self.deviation[channel];
            let start = into.len();
            for row in view.square(self.patch, place.row, place.column) {
                into.extend(row[channel..].iter().step_by(CHANNELS).map(normalize));
            }
            let frame = start..into.len();
            for _ in 1..frames {
                into.extend_from_within(frame.clone());
            }
        }
    }

    /// All its settings as numbers. Saved states hold a hash of them.
    pub fn settings(&self) -> Vec<u64> {
        let views = match self.views {
            Views::Tiles(Tiles { side, longest_edge, splits }) => vec![side, longest_edge, splits.into()],
            Views::Whole(Whole { min_pixels, max_pixels }) => vec![min_pixels, max_pixels],
        };
        let sizes = views.into_iter().chain([self.filter as usize, self.patch, self.merge, self.max_tokens]);
        let colours = self.mean.into_iter().chain(self.deviation).map(|value| value.to_bits().into());
        sizes.map(|size| size as u64).chain(colours).collect()
    }
}
