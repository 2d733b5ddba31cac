//! The words that options choose among.

use clap::ValueEnum;

/// Declares the command line's spelling of one of the library's enums.
macro_rules! choices {
    ($name:ident { $($variant:ident = $spelling:literal),+ }) => {
        #[derive(Clone, Copy, PartialEq, ValueEnum)]
        pub enum $name {
            $(#[value(name = $spelling)] $variant),+
        }

        impl From<$name> for tokmill::$name {
            fn from(choice: $name) -> Self {
                match choice {
                    $($name::$variant => Self::$variant),+
                }
            }
        }
    };
}

choices!(Backend { Auto = "auto", Cuda = "cuda", Metal = "metal", Wgpu = "wgpu", Cpu = "cpu" });
choices!(Quantization { Q8_0 = "q8_0", Q4_0 = "q4_0" });
choices!(KvCache { F16 = "f16", Q8_0 = "q8_0", Q4_0 = "q4_0" });
choices!(Optimization { Merge = "merge", SwiGlu = "swiglu", F16 = "f16" });
choices!(ReasoningEffort {
    None = "none",
    Minimal = "minimal",
    Low = "low",
    Medium = "medium",
    High = "high",
    XHigh = "xhigh",
    Max = "max"
});
choices!(Draft { None = "none", Mtp = "mtp", Ngram = "ngram" });
