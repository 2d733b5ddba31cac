//! Takes the comments and the indentation out of a source as the crate compiles. They are a quarter of its download.

/// A constant text, with no indentation and with nothing on the lines that held only a comment.
macro_rules! compacted {
    ($text:expr) => {{
        const LENGTH: usize = $crate::compact::compact($text, &mut []);
        const BYTES: [u8; LENGTH] = {
            let mut bytes = [0; LENGTH];
            $crate::compact::compact($text, &mut bytes);
            bytes
        };
        match str::from_utf8(&BYTES) {
            Ok(text) => text,
            Err(_) => panic!("only whole characters are left out"),
        }
    }};
}

#[cfg(target_family = "wasm")]
pub(crate) use compacted;

/// Gives the length of the compacted text, and writes as much of it as fits.
pub(crate) const fn compact(text: &str, into: &mut [u8]) -> usize {
    let mut rest = text.as_bytes();
    let mut length = 0;
    let mut is_line_empty = true;
    let mut is_comment = false;
    while let [byte, after @ ..] = rest {
        is_comment = *byte != b'\n' && (is_comment || is_line_empty && matches!(rest, [b'/', b'/', ..]));
        let is_indentation = is_line_empty && *byte == b' ';
        if !is_comment && !is_indentation {
            if length < into.len() {
                into[length] = *byte;
            }
            length += 1;
            is_line_empty = *byte == b'\n';
        }
        rest = after;
    }
    length
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_code_and_its_line_numbers_stay() {
        let text = compacted!("// √2\nfn f() {\n    // Half.\n    a / 2; // Exact.\n  # if x\n    / b\n}");
        assert_eq!(text, "\nfn f() {\n\na / 2; // Exact.\n# if x\n/ b\n}");
    }
}
