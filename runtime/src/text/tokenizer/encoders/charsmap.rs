//! SentencePiece's precompiled normaliser: a trie of byte strings, with a replacement for each.
//!
//! The crate `spm_precompiled` reads this format too, but it panics on a damaged map.

use unicode_segmentation::UnicodeSegmentation;

use crate::{
    Result,
    error::{ensure, error},
};

/// `tokenizers` looks up a grapheme as a whole only if it has at most this many bytes.
const LONGEST_WHOLE_GRAPHEME: usize = 5;
/// Bounds how much a text can grow. NFKC's longest replacement has 33 bytes.
const MAX_REPLACEMENT_BYTES: usize = 64;

/// An entry of the trie, which is a double array in the layout of darts-clone. It is either a node or a leaf.
#[derive(Clone, Copy)]
struct Unit(u32);

impl Unit {
    const IS_LEAF: u32 = 1 << 31;
    const HAS_LEAF: u32 = 1 << 8;
    const HAS_FAR_CHILDREN: u32 = 1 << 9;
    const OFFSET_SHIFT: u32 = 10;

    /// For a leaf, where its replacement starts.
    fn value(self) -> Option<usize> {
        (self.0 & Self::IS_LEAF != 0).then_some((self.0 & !Self::IS_LEAF) as usize)
    }

    /// Whether this is a node to which `byte` leads.
    fn follows(self, byte: u8) -> bool {
        self.0 & Self::IS_LEAF == 0 && self.0 as u8 == byte
    }

    /// Whether a key ends at this node. Its leaf is then the child for the byte 0.
    fn has_leaf(self) -> bool {
        self.0 & Self::HAS_LEAF != 0
    }

    /// The child for a byte is at the XOR of this offset, the node's own index, and the byte.
    fn offset(self) -> usize {
        let offset = (self.0 >> Self::OFFSET_SHIFT) as usize;
        if self.0 & Self::HAS_FAR_CHILDREN == 0 { offset } else { offset << u8::BITS }
    }
}

pub struct Charsmap {
    units: Vec<Unit>,
    /// Each ends with a NUL.
    replacements: String,
}

impl Charsmap {
    /// The map is the trie's size in bytes, the trie, and the replacements.
    pub fn parse(map: &[u8]) -> Result<Self> {
        let damaged = |fault: &str| error!(InvalidModel, "the tokenizer's precompiled_charsmap is damaged: {fault}");
        let (size, rest) = map.split_first_chunk().ok_or_else(|| damaged("it has no header"))?;
        let halves = rest.split_at_checked(u32::from_le_bytes(*size) as usize);
        let (trie, replacements) = halves.ok_or_else(|| damaged("its trie is cut short"))?;
        let (words, remainder) = trie.as_chunks();
        if words.is_empty() || !remainder.is_empty() {
            return Err(damaged("its trie has an impossible size"));
        }
        let replacements = str::from_utf8(replacements).map_err(|_| damaged("its replacements are not UTF-8"))?;
        let longest = replacements.split('\0').map(str::len).max().unwrap_or_default();
        let fits = longest <= MAX_REPLACEMENT_BYTES;
        ensure!(fits, Unsupported, "the tokenizer's precompiled_charsmap has a replacement of {longest} bytes");

        let units = words.iter().map(|&word| Unit(u32::from_le_bytes(word))).collect();
        let charsmap = Self { units, replacements: replacements.to_owned() };
        if !(0..charsmap.units.len()).all(|index| charsmap.is_sound(index)) {
            return Err(damaged("its trie points outside it"));
        }
        Ok(charsmap)
    }

    /// Whether the unit at `index` has the replacement that it claims, if any.
    fn is_sound(&self, index: usize) -> bool {
        let unit = self.units[index];
        unit.value().is_some() || !unit.has_leaf() || self.replacement(index ^ unit.offset()).is_some()
    }

    /// Gives what `tokenizers` gives. SentencePiece itself takes the longest key, whatever the graphemes are.
    pub fn apply(&self, text: &str) -> String {
        let mut normal = String::with_capacity(text.len());
        for grapheme in text.graphemes(true) {
            if grapheme.len() <= LONGEST_WHOLE_GRAPHEME
                && let Some(replacement) = self.look_up(grapheme)
            {
                normal.push_str(replacement);
                continue;
            }
            for (start, character) in grapheme.char_indices() {
                let key = &grapheme[start..start + character.len_utf8()];
                normal.push_str(self.look_up(key).unwrap_or(key));
            }
        }
        normal
    }

    /// The replacement for the shortest key with which `text` starts.
    fn look_up(&self, text: &str) -> Option<&str> {
        let mut children = self.units[0].offset();
        // No key has a NUL, whose place among the children is the leaf's.
        for byte in text.bytes().take_while(|&byte| byte != 0) {
            let index = children ^ usize::from(byte);
            let unit = self.units.get(index).filter(|unit| unit.follows(byte))?;
            children = index ^ unit.offset();
            if unit.has_leaf() {
                return self.replacement(children);
            }
        }
        None
    }

    fn replacement(&self, leaf: usize) -> Option<&str> {
        let start = self.units.get(leaf)?.value()?;
        let (replacement, _) = self.replacements.get(start..)?.split_once('\0')?;
        Some(replacement)
    }
}
