//! How a vocabulary spells bytes.

/// SentencePiece's visible space.
pub const SPACE_MARK: char = '▁';

/// GPT-2's alphabet: a byte that prints as Latin-1 stands for itself, and the others count up from U+0100.
const LETTERS: [char; 256] = {
    let mut letters = ['\0'; 256];
    let mut next_substitute = 0x100;
    let mut byte = 0;
    while byte < letters.len() {
        let is_printable = matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff);
        if is_printable {
            letters[byte] = byte as u8 as char;
        } else {
            letters[byte] = char::from_u32(next_substitute).unwrap();
            next_substitute += 1;
        }
        byte += 1;
    }
    letters
};

/// The letter for `byte` in a byte-level vocabulary.
pub fn letter(byte: u8) -> char {
    LETTERS[usize::from(byte)]
}

/// The bytes of a byte-level token. A piece that is not spelled in the alphabet stands for itself.
pub fn decode_byte_level(piece: &str) -> Vec<u8> {
    let bytes: Option<Vec<u8>> = piece.chars().map(byte_of_letter).collect();
    bytes.unwrap_or_else(|| piece.into())
}

fn byte_of_letter(letter: char) -> Option<u8> {
    LETTERS.iter().position(|&known| known == letter).map(|byte| byte as u8)
}

/// The piece for `byte` in a vocabulary with byte fallback.
pub fn byte_piece(byte: u8) -> String {
    format!("<0x{byte:02X}>")
}

/// The bytes of a SentencePiece token.
pub fn decode_sentencepiece(piece: &str) -> Vec<u8> {
    match byte_of_piece(piece) {
        Some(byte) => vec![byte],
        None => piece.replace(SPACE_MARK, " ").into(),
    }
}

fn byte_of_piece(piece: &str) -> Option<u8> {
    let digits = piece.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
