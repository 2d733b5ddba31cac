//! Files, filters and sizes, against what Pillow, torchvision and transformers give.

use std::{fs, path::PathBuf};

use serde::Deserialize;

use super::{
    Image, LayoutPiece, Pixels, Size,
    processor::{Filter, Processor, Tiles, Views, Whole},
};
use crate::{ErrorKind, tests::fixtures};

/// JPEG's and lossy WebP's decoders may round differently.
const LOSSY_TOLERANCE: u8 = 3;

/// Each entry of `tiles` and `areas` is an image's size, two settings, and the outcome.
#[derive(Deserialize)]
struct Sizes {
    resized: Vec<[usize; 2]>,
    tiles: Vec<[usize; 6]>,
    areas: Vec<[usize; 6]>,
}

fn path(name: &str) -> PathBuf {
    fixtures().join("vision/pictures").join(name)
}

fn file(name: &str) -> Vec<u8> {
    fs::read(path("files").join(name)).unwrap()
}

fn sizes() -> Sizes {
    serde_json::from_slice(&fs::read(path("sizes.json")).unwrap()).unwrap()
}

fn processor(views: Views, max_tokens: usize) -> Processor {
    Processor { views, filter: Filter::Bicubic, mean: [0.0; 3], deviation: [1.0; 3], patch: 16, merge: 2, max_tokens }
}

/// The columns and rows of each span.
fn spans(processor: &Processor, width: usize, height: usize) -> Vec<[usize; 2]> {
    let span = |piece| if let LayoutPiece::Span { rows, columns } = piece { Some([columns, rows]) } else { None };
    processor.layout(Size { width, height }).unwrap().into_iter().filter_map(span).collect()
}

fn refusal(file: impl Into<Vec<u8>>) -> String {
    let error = Image::from_bytes(file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    error.to_string()
}

#[test]
fn every_kind_of_file_comes_out_upright_and_opaque() {
    let names = fs::read_dir(path("files")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<_> = names.filter(|name| !name.ends_with(".rgb")).collect();
    assert!(names.len() > 20);
    for name in names {
        let actual = Image::open(path("files").join(&name)).unwrap().to_rgb().unwrap();
        let expected = file(&format!("{name}.rgb"));
        assert_eq!(actual.len(), expected.len(), "{name}");
        let error = actual.iter().zip(expected).map(|(actual, expected)| actual.abs_diff(expected)).max().unwrap();
        let is_lossy = name.ends_with(".jpg") || name.starts_with("lossy");
        assert!(error <= if is_lossy { LOSSY_TOLERANCE } else { 0 }, "{name} is off by {error}");
    }
    let turned = Image::from_bytes(file("turned.jpg")).unwrap();
    assert_eq!([turned.width(), turned.height()], [14, 23]);
}

#[test]
fn given_pixels_are_laid_over_white_and_told_apart() {
    let pixels = [10, 20, 30, 255, 0, 100, 200, 0, 0, 100, 200, 51];
    let image = Image::from_rgba(3, 1, pixels).unwrap();
    assert_eq!(image.to_rgb().unwrap(), [10, 20, 30, 255, 255, 255, 204, 224, 244]);
    assert_eq!(image, Image::from_rgba(3, 1, pixels).unwrap());
    assert_ne!(image, Image::from_rgba(1, 3, pixels).unwrap());
    assert_ne!(image, Image::from_rgba(3, 1, pixels.map(|byte| byte | 1)).unwrap());
    for [width, height] in [[2, 1], [0, 3], [u32::MAX, u32::MAX]] {
        assert_eq!(Image::from_rgba(width, height, pixels).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn other_formats_are_named() {
    assert!(refusal(*b"GIF89a\x01\0\x01\0").starts_with("GIF images are not supported"));
    assert!(refusal(*b"\0\0\0\x18ftypheic\0\0\0\0").starts_with("HEIC images are not supported"));
    assert!(refusal("<svg/>").contains("PNG, JPEG or WebP"));
    assert!(refusal([]).contains("empty"));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for name in ["colour.png", "colour.jpg", "progressive.jpg", "lossy.webp", "turned.webp"] {
        let whole = file(name);
        for fifths in 1..5 {
            let outcome = Image::from_bytes(&whole[..whole.len() * fifths / 5]);
            assert!(outcome.is_err_and(|error| error.to_string().contains("damaged")), "{name} cut at {fifths} fifths");
        }
    }
}

#[test]
fn a_jpeg_may_have_more_after_its_end_and_a_thumbnail_does_not_end_it() {
    let plain = file("colour.jpg");
    let comment = [&[0xff, 0xfe][..], &(plain.len() as u16 + 2).to_be_bytes(), &plain].concat();
    let whole = [&plain[..2], &comment, &plain[2..]].concat();
    assert!(refusal(&whole[..whole.len() - 20]).contains("cut short"));
    Image::from_bytes([&whole[..], b"the video of a motion photo"].concat()).unwrap();
}

#[test]
fn limits_are_checked_from_the_header() {
    const START_OF_FRAME: [u8; 2] = [0xff, 0xc0];
    let mut jpeg = file("colour.jpg");
    let size_at = jpeg.windows(2).position(|marker| marker == START_OF_FRAME).unwrap() + 5;
    jpeg[size_at..][..4].copy_from_slice(&[8192_u16, 8193].map(u16::to_be_bytes).concat());
    assert!(refusal(jpeg).contains("8193 × 8192 pixels is too large"));

    let mut padded = file("colour.png");
    padded.resize(Image::MAX_BYTES + 1, 0);
    assert!(refusal(padded).contains("the limit is 32 MiB"));
}

#[test]
fn resizing_gives_the_bytes_of_torchvision() {
    let source = Pixels::of(&Image::from_bytes(file("colour.png")).unwrap()).unwrap();
    let all = fs::read(path("resized.rgb")).unwrap();
    let mut rest = &all[..];
    for filter in [Filter::Lanczos, Filter::Bilinear, Filter::Bicubic] {
        for [width, height] in sizes().resized {
            let actual = source.clone().resized(Size { width, height }, filter).bytes;
            assert_eq!(actual, rest.split_off(..actual.len()).unwrap(), "{filter:?} to {width} × {height}");
        }
    }
    assert!(rest.is_empty());
}

#[test]
fn images_get_the_tiles_and_sizes_of_transformers() {
    let Sizes { tiles, areas, .. } = sizes();
    for case @ [width, height, longest_edge, side, across, down] in tiles {
        let processor = processor(Views::Tiles(Tiles { side, longest_edge, splits: true }), usize::MAX);
        assert_eq!(spans(&processor, width, height).len(), across * down + 1, "{case:?}");
        let layout = format!("{:?}", processor.layout(Size { width, height }).unwrap());
        assert!(layout.contains(&format!("<row_{down}_col_{across}>")), "{case:?}");
    }
    for case @ [width, height, min_pixels, max_pixels, new_width, new_height] in areas {
        let processor = processor(Views::Whole(Whole { min_pixels, max_pixels }), usize::MAX);
        assert_eq!(spans(&processor, width, height), [[new_width / 32, new_height / 32]], "{case:?}");
    }
}

#[test]
fn a_limit_on_tokens_holds_for_any_shape() {
    let tiles = Views::Tiles(Tiles { side: 64, longest_edge: 256, splits: true });
    let whole = Views::Whole(Whole { min_pixels: 65536, max_pixels: 1 << 24 });
    for views in [tiles, whole] {
        for limit in [4, 12, 20, 63] {
            for [width, height] in [[1, 1], [3, 600], [640, 160], [5000, 4000]] {
                let spans = spans(&processor(views, limit), width, height);
                let tokens: usize = spans.iter().map(|[columns, rows]| columns * rows).sum();
                assert!((limit / 4..=limit).contains(&tokens), "{views:?}: {tokens} of {limit} for {width} × {height}");
            }
        }
    }
    let error = processor(whole, 100).layout(Size { width: 1, height: 201 }).unwrap_err();
    assert!(error.to_string().contains("too narrow"), "{error}");
}
