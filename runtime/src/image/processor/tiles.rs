//! The way of Idefics3 and SmolVLM: square tiles of the image, and then all of it squeezed into one more.

use super::{LayoutPiece, Pixels, Processor, Size};

const OVERVIEW: &str = "<global-img>";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiles {
    /// The pixels along a side of a tile.
    pub side: usize,
    /// Every image is first scaled until its longer side has so many pixels.
    pub longest_edge: usize,
    /// If not, there is only the overview.
    pub splits: bool,
}

/// The sizes that an image goes through.
struct Cut {
    scaled: Size,
    /// It is a whole number of tiles.
    stretched: Size,
    /// The tiles across and down. There are none if the overview would be the same.
    grid: Size,
}

impl Tiles {
    /// The token that comes before each view, and after the last.
    pub const BORDER: &str = "<fake_token_around_image>";
    pub const MAX_EDGE: usize = 4096;

    pub(super) fn layout(&self, processor: &Processor, image: Size) -> Vec<LayoutPiece> {
        let span = processor.span_of(Size::square(self.side));
        let grid = self.cut_within_limit(processor, image).grid;
        let mut pieces = Vec::new();
        let mut line_break = "";
        for row in 1..=grid.height {
            for column in 1..=grid.width {
                let label = format!("{line_break}{}<row_{row}_col_{column}>", Self::BORDER);
                pieces.extend([LayoutPiece::Text(label), span.clone()]);
                line_break = if column == grid.width { "\n" } else { "" };
            }
        }
        let gap = if pieces.is_empty() { "" } else { "\n\n" };
        let label = format!("{gap}{}{OVERVIEW}", Self::BORDER);
        pieces.extend([LayoutPiece::Text(label), span, LayoutPiece::Text(Self::BORDER.into())]);
        pieces
    }

    pub(super) fn views(&self, processor: &Processor, image: Pixels) -> Vec<Pixels> {
        let Cut { scaled, stretched, grid } = self.cut_within_limit(processor, image.size);
        let image = image.resized(scaled, processor.filter).resized(stretched, processor.filter);
        let size = Size::square(self.side);
        let mut views = Vec::new();
        for row in 0..grid.height {
            for column in 0..grid.width {
                views.push(Pixels { size, bytes: image.square(self.side, row, column).collect::<Vec<_>>().concat() });
            }
        }
        views.push(image.resized(size, processor.filter));
        views
    }

    /// Shortens the longest edge by a tile at a time until the views have few enough tokens.
    fn cut_within_limit(&self, processor: &Processor, image: Size) -> Cut {
        let tokens_in_view = (self.side / processor.token_side()).pow(2);
        let mut edge = self.longest_edge;
        loop {
            let cut = self.cut(image, edge);
            if edge <= self.side || (cut.grid.area() + 1) * tokens_in_view <= processor.max_tokens {
                return cut;
            }
            edge = (edge - 1) / self.side * self.side;
        }
    }

    fn cut(&self, image: Size, edge: usize) -> Cut {
        let mut scaled = with_longer_side(image, edge, 2);
        if longer_side(scaled) > Self::MAX_EDGE {
            scaled = with_longer_side(scaled, Self::MAX_EDGE, 1);
        }
        let mut stretched = Size::square(self.side);
        if self.splits {
            stretched = with_longer_side(scaled, longer_side(scaled).next_multiple_of(self.side), self.side);
        }
        let grid = Size { width: stretched.width / self.side, height: stretched.height / self.side };
        Cut { scaled, stretched, grid: if grid.area() > 1 { grid } else { Size::square(0) } }
    }
}

fn longer_side(size: Size) -> usize {
    size.width.max(size.height)
}

/// The same shape at another scale. The shorter side loses its fraction, and is then rounded up to a `multiple`.
fn with_longer_side(size: Size, longer: usize, multiple: usize) -> Size {
    let aspect_ratio = size.width as f64 / size.height as f64;
    let rounded = |shorter: f64| (shorter as usize).next_multiple_of(multiple).max(1);
    if size.width >= size.height {
        Size { width: longer, height: rounded(longer as f64 / aspect_ratio) }
    } else {
        Size { width: rounded(longer as f64 * aspect_ratio), height: longer }
    }
}
