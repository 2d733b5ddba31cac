//! The tokmill command line.

fn main() {}
