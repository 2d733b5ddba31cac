//! Keeps each handle to the process that made it.
//!
//! The child of a `fork` has a copy of a model's memory, but not its threads or its GPU, and a lock that was held stays
//! held. So there even dropping a handle could hang or crash.

use std::sync::OnceLock;

use tokmill::Backend;

use crate::{
    arguments::present,
    status::{Failure, Result, Status, guard},
};

/// The process that first looked for a GPU.
static GPU_USER: OnceLock<Process> = OnceLock::new();

#[derive(Clone, Copy, PartialEq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Self(std::process::id())
    }
}

/// The back end for a load that asks for `asked`. A GPU's driver that a parent has started does not work in its child.
///
/// A load counts from its start, since one that fails or ends on the CPU may have started a driver too.
pub fn backend_for_load(asked: Backend) -> Result<Backend> {
    if asked == Backend::Cpu {
        return Ok(asked);
    }
    let process = Process::current();
    if *GPU_USER.get_or_init(|| process) == process {
        return Ok(asked);
    }
    if asked == Backend::Auto {
        return Ok(Backend::Cpu);
    }
    Err(Failure::new(Status::TOKMILL_FORKED, format!("{asked} cannot run after a fork: the parent tried a GPU")))
}

/// What C holds of a model, or of something that runs on one.
pub trait Handle {
    /// What messages call it.
    const NAME: &str;

    fn maker(&self) -> Process;
}

/// Fails for a handle that is null, or that is a copy from another process.
pub fn usable<T: Handle>(handle: Option<&T>) -> Result<&T> {
    let handle = present(handle, T::NAME)?;
    if handle.maker() != Process::current() {
        let message = format!("the {} was made before a fork, so this process can neither use nor free it", T::NAME);
        return Err(Failure::new(Status::TOKMILL_FORKED, message));
    }
    Ok(handle)
}

/// The body of every call that frees such a handle.
pub fn free<T: Handle>(handle: Option<Box<T>>) {
    let Some(handle) = handle else { return };
    guard(|| {
        if let Err(failure) = usable(Some(&*handle)) {
            std::mem::forget(handle);
            return Err(failure);
        }
        drop(handle);
        Ok(())
    });
}
