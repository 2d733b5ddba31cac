//! Keeps each handle to the process that made it.
//!
//! The child of a `fork` has a copy of a model's memory, but not its threads or its GPU, and a lock that was held stays
//! held. So there even dropping a handle could hang or crash.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tokmill::Backend;

use crate::{
    arguments::present,
    status::{Failure, Result, Status, guard},
};

/// The id of the process that has loaded a model onto a GPU, or 0.
static GPU_USER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone, Copy, PartialEq)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Self(std::process::id())
    }

    /// The current process, which has just loaded a model on `backend`.
    pub fn having_loaded(backend: Backend) -> Self {
        let process = Self::current();
        if backend != Backend::Cpu {
            GPU_USER.store(process.0, Relaxed);
        }
        process
    }
}

/// The back end for a load that asks for `asked`. A GPU's driver that a parent has used does not work in its child.
pub fn usable_backend(asked: Backend) -> Result<Backend> {
    let user = GPU_USER.load(Relaxed);
    if user == 0 || Process(user) == Process::current() {
        return Ok(asked);
    }
    match asked {
        Backend::Auto | Backend::Cpu => Ok(Backend::Cpu),
        _ => {
            Err(Failure::new(Status::TOKMILL_FORKED, format!("{asked} cannot run after a fork: the parent used a GPU")))
        }
    }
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
