//! The input is a byte that picks a miniature, one that picks a file of it, and that file's text.
#![no_main]

const FILES: [&str; 4] = ["config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [miniature, file, text @ ..] = input {
        tokmill_fuzz::folder(*miniature, FILES[usize::from(*file) % FILES.len()], text);
    }
});
