//! Passes a load's progress to a callback of C's.

use std::{
    ffi::c_void,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokmill::{ModelBuilder, Progress};

/// A part of a load. Later releases may add stages.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Counts bytes from the hub.
    TOKMILL_STAGE_DOWNLOAD = 0,
    /// Counts kinds of step whose kernels are ready.
    TOKMILL_STAGE_COMPILE = 1,
    /// Counts bytes of weights on the device.
    TOKMILL_STAGE_UPLOAD = 2,
}

/// Returns false to end the load. Calls may come from several threads, but one at a time.
pub type OnProgress = Option<unsafe extern "C" fn(stage: Stage, done: u64, total: u64, user: *mut c_void) -> bool>;

type Listener = Box<dyn Fn(Progress) + Send>;

/// A model reports again when it loads its vision tower, long after the call that gave a callback has returned. So it
/// reports here, where there is a callback only during a call.
#[derive(Clone, Default)]
pub struct Relay(Arc<Mutex<Option<Listener>>>);

impl Relay {
    pub fn attach(&self, builder: ModelBuilder) -> ModelBuilder {
        let relay = self.clone();
        // The lock keeps the calls apart.
        builder.on_progress(move |progress| {
            if let Some(listener) = &*relay.lock() {
                listener(progress);
            }
        })
    }

    /// Reports to `on_progress` until the result is dropped, and calls `stop` if it returns false. The callback and its
    /// pointer must last that long.
    pub unsafe fn listen(
        &self,
        on_progress: OnProgress,
        user: *mut c_void,
        stop: impl Fn() + Send + 'static,
    ) -> Listening<'_> {
        // The pointer crosses threads as an address.
        let address = user.expose_provenance();
        *self.lock() = Some(Box::new(move |Progress { stage, done, total, .. }| {
            let stage = match stage {
                tokmill::Stage::Download => Stage::TOKMILL_STAGE_DOWNLOAD,
                tokmill::Stage::Compile => Stage::TOKMILL_STAGE_COMPILE,
                _ => Stage::TOKMILL_STAGE_UPLOAD,
            };
            let user = std::ptr::with_exposed_provenance_mut(address);
            // SAFETY: the callback gets its own pointer, one call at a time, and only while the caller listens.
            let goes_on = on_progress.is_none_or(|report| unsafe { report(stage, done, total, user) });
            if !goes_on {
                stop();
            }
        }));
        Listening(self)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Listener>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Listening<'a>(&'a Relay);

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}
