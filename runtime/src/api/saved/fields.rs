//! The numbers, texts and lists that a header is made of. Each number, a length too, is an unsigned LEB128.

use super::damaged;
use crate::{Error, Result};

const DIGIT_BITS: u32 = 7;
/// Set in each byte of a number but its last.
const CONTINUES: u8 = 1 << DIGIT_BITS;

#[derive(Default)]
pub(super) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn number(&mut self, mut number: usize) {
        while number >= usize::from(CONTINUES) {
            self.0.push(number as u8 | CONTINUES);
            number >>= DIGIT_BITS;
        }
        self.0.push(number as u8);
    }

    pub fn flag(&mut self, flag: bool) {
        self.number(flag.into());
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    pub fn list<T>(&mut self, items: &[T], encode: impl Fn(&mut Self, &T)) {
        self.number(items.len());
        for item in items {
            encode(self, item);
        }
    }
}

/// It holds the bytes that are still to be read.
pub(super) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn array<const LENGTH: usize>(&mut self) -> Result<[u8; LENGTH]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn number(&mut self) -> Result<usize> {
        let mut number = 0;
        for shift in (0..usize::BITS).step_by(DIGIT_BITS as usize) {
            let [byte] = self.array()?;
            number |= usize::from(byte & !CONTINUES).checked_mul(1 << shift).ok_or_else(malformed)?;
            if byte & CONTINUES == 0 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// A number that fits in 32 bits.
    pub fn word(&mut self) -> Result<u32> {
        self.number()?.try_into().map_err(|_| malformed())
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.number()? != 0)
    }

    pub fn text(&mut self) -> Result<String> {
        str::from_utf8(self.bytes()?).map(String::from).map_err(|_| malformed())
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or_else(malformed)?;
        self.0 = rest;
        Ok(bytes)
    }

    /// Nothing is reserved for the count, so a false one costs no more than the bytes that are there.
    pub fn list<T>(&mut self, decode: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.number()? {
            items.push(decode(self)?);
        }
        Ok(items)
    }
}

pub(super) fn malformed() -> Error {
    damaged("its header is malformed")
}
