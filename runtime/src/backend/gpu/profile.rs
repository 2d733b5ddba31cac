//! What is known of a GPU before anything has been timed on it.

use tokmill_shaders::Features;

#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub name: String,
    /// The device, its driver and its compiler: all that a verdict or a choice depends on.
    pub identity: String,
    pub features: Features,
    pub dialect: Option<Dialect>,
    pub class: Class,
    pub vendor: Vendor,
    /// How many workgroups of a GEMM it takes to keep the device busy, or 0 if it does not tell.
    pub saturating_groups: usize,
}

/// Whose hand-written kernels a device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(all(feature = "cuda", feature = "wgpu")), allow(dead_code))]
pub(crate) enum Dialect {
    Cuda,
    Metal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "wgpu"), allow(dead_code))]
pub(crate) enum Class {
    Discrete,
    Integrated,
    /// It is emulated on the CPU, so its times say nothing of a kernel.
    Software,
    /// The API does not tell, as in a browser.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "wgpu"), allow(dead_code))]
pub(crate) enum Vendor {
    Amd,
    Apple,
    Intel,
    Mesa,
    Nvidia,
    Other,
}

impl Profile {
    /// Whether its chips have a packed dot product. An API also offers one where the driver has to spell it out.
    pub fn is_known_for_int8(&self) -> bool {
        matches!(self.vendor, Vendor::Amd | Vendor::Intel | Vendor::Mesa | Vendor::Nvidia)
    }

    /// Whether a thread can have over 128 registers.
    pub fn has_many_registers(&self) -> bool {
        matches!(self.vendor, Vendor::Amd | Vendor::Nvidia)
    }

    /// The [work](crate::plan::Work) at which a submission is cut. It takes the weakest GPU of the class about a tenth
    /// of a second, where watchdogs allow two.
    pub fn submission_work(&self) -> u64 {
        const BILLION: u64 = 1_000_000_000;
        if self.class == Class::Discrete { 100 * BILLION } else { 20 * BILLION }
    }
}
