//! The input is the header of a GGUF file.
#![no_main]

libfuzzer_sys::fuzz_target!(|header: &[u8]| tokmill_fuzz::gguf(header));
