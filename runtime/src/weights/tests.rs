//! Checks the formats against other implementations' results.

use std::sync::Arc;

use pollster::block_on;

use super::{Format, Matrix, PartRows, Quantization, Random, Stack, Tensor, codebook::Book, random::MemorySource};

/// A row of one expert's weights, decoded from the stored bytes and never repacked.
pub(crate) fn row_of(matrix: &Matrix, expert: usize, row: usize) -> Vec<f64> {
    let stored = block_on(matrix.read(expert, row..row + 1)).unwrap();
    matrix.format().decode(&stored).into_iter().map(f64::from).collect()
}

/// A matrix with these stored bytes.
pub(crate) fn matrix_of(format: Format, width: usize, stored: Vec<u8>) -> Matrix {
    let rows = stored.len() / format.bytes(width);
    let source = Arc::new(MemorySource(stored));
    let tensor = Arc::new(Tensor {
        name: format!("{format:?}"),
        format,
        width,
        rows,
        source: super::HeldSource::new(source),
        offset: 0,
    });
    Matrix { experts: [(tensor, 0)].into(), rows, quantization: None }
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(crate::tests::fixtures().join("blocks").join(name.to_lowercase())).expect(name)
}

fn floats(name: &str) -> Vec<f32> {
    fixture(name).as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
}

#[test]
fn every_format_decodes_to_the_reference_values() {
    for format in Format::ALL.into_iter().filter(|&format| format != Format::F32) {
        let stored = fixture(&format!("{format:?}.bin"));
        let expected = floats(&format!("{format:?}.f32"));
        assert_eq!(format.decode(&stored), expected, "{format:?}");
    }
    assert_eq!(Format::F32.decode(&fixture("quantize.f32")), floats("quantize.f32"));
}

/// The reference values sample each book. An entry that was lost or added would shift all those after it.
#[test]
fn every_codebook_has_an_entry_for_each_index() {
    for book in Book::ALL {
        let last = book.entries().iter().rposition(|&entry| entry != 0);
        assert_eq!(last, Some(book.entry_count() - 1), "{book:?}");
    }
}

#[test]
fn quantising_on_load_gives_the_reference_bytes() {
    for quantization in [Quantization::Q8_0, Quantization::Q4_0] {
        let matrix =
            Matrix { quantization: Some(quantization), ..matrix_of(Format::F32, 128, fixture("quantize.f32")) };
        let expected = fixture(&format!("quantize.{quantization:?}"));
        assert_eq!(block_on(matrix.read(0, 0..8)).unwrap(), expected, "{quantization:?}");
    }
}

#[test]
fn repacking_adds_at_most_a_twentieth_and_nothing_to_ptq1_0() {
    let rows = 64;
    let width = 5120;
    for format in Format::ALL {
        let stack = Stack { parts: vec![PartRows::Plain(Random(1).matrix(format, rows, width))] };
        let bytes: usize = stack.load_chunks().iter().map(|chunk| block_on(stack.read(chunk)).unwrap().len()).sum();
        assert_eq!(bytes as u64, stack.bytes(), "{format:?}");
        assert!(100 * bytes <= 105 * format.bytes(rows * width), "{format:?} takes {bytes} bytes");
        if format == Format::PTQ1_0 {
            assert_eq!((8 * bytes) as f64 / (rows * width) as f64, 1.75);
        }
    }
}
