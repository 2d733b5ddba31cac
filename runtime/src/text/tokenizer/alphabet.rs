//! How a vocabulary spells bytes.

/// SentencePiece's visible space.
pub const SPACE_MARK: char = '▁';

/// GPT-2's alphabet: a byte that prints as Latin-1 stands for itself, and the others count up from U+0100.
const LETTERS: [char; 256] = {
    let (mut letters, mut byte, mut spare) = (['\0'; 256], 0, 0x100);
    while byte < 256 {
        let prints = matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff);
        letters[byte as usize] = char::from_u32(if prints { byte } else { spare }).unwrap();
        spare += !prints as u32;
        byte += 1;
    }
    letters
};

/// The letter for `byte` in a byte-level vocabulary.
pub fn letter(byte: u8) -> char {
    LETTERS[usize::from(byte)]
}

pub fn byte_of_letter(letter: char) -> Option<u8> {
    LETTERS.iter().position(|&known| known == letter).map(|byte| byte as u8)
}

/// The piece for `byte` in a vocabulary with byte fallback.
pub fn byte_piece(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

pub fn byte_of_piece(piece: &str) -> Option<u8> {
    let digits = piece.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
