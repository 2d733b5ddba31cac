//! An open device: its buffers and its queue, with every failure turned into an error.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_channel::oneshot;
use wgpu::{BufferUsages, ErrorFilter};

use super::{adapter::Opened, budget, dx12::Compiler, pipeline::Pipeline};
use crate::{
    Error, Result,
    backend::gpu::{
        launch::Code,
        memory::{Allocator, MAX_BINDING, padded},
        profile::Profile,
    },
    error::{ensure, error},
};

/// What a flush writes beside the uploads, and reads back.
const STAMP: [u8; 4] = *b"done";

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub profile: Profile,
    /// Whether the app has opened the device, and goes on using it.
    pub borrowed: bool,
    pub compiler: Option<Compiler>,
    /// The most workgroups along one dimension.
    pub longest_grid: usize,
    /// The first failure outside [`Self::guarded`]. After one, no result of the device is trusted.
    fault: Arc<OnceLock<Error>>,
    pub pipelines: Mutex<HashMap<Code, Arc<Pipeline>>>,
    /// It is held from a flush's stamp to its submission, so that no other flush takes the stamp along.
    flushing: Mutex<()>,
    /// The buffers, pipelines and bind groups that have been made. A decode step must make none.
    pub created: AtomicUsize,
    #[cfg(test)]
    pub plants: super::tests::Plants,
}

fn convert(cause: &wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => error!(OutOfMemory, "the GPU is out of memory"),
        other => error!(Device, "the GPU failed: {other}"),
    }
}

impl Context {
    pub fn new(Opened { device, queue, profile, borrowed, compiler }: Opened) -> Self {
        let fault = Arc::new(OnceLock::new());
        if !borrowed {
            let on_error = fault.clone();
            let on_loss = fault.clone();
            device.on_uncaptured_error(Arc::new(move |cause| _ = on_error.set(convert(&cause))));
            device.set_device_lost_callback(move |reason, why| {
                _ = on_loss.set(error!(Device, "the GPU was lost ({reason:?}) {why}"))
            });
        }
        Self {
            longest_grid: device.limits().max_compute_workgroups_per_dimension as usize,
            device,
            queue,
            profile,
            borrowed,
            compiler,
            fault,
            pipelines: Mutex::default(),
            flushing: Mutex::default(),
            created: AtomicUsize::default(),
            #[cfg(test)]
            plants: Default::default(),
        }
    }

    pub fn check(&self) -> Result<()> {
        match self.fault.get() {
            Some(fault) => Err(fault.clone()),
            None => Ok(()),
        }
    }

    /// Work that was dropped has left caches or weights wrong, so it is a fault of the whole device.
    pub fn ensure_ran(&self, has_run: bool) -> Result<()> {
        if !has_run {
            _ = self
                .fault
                .set(error!(Device, "the GPU dropped some of its work, as it does for a watchdog or a lack of memory"));
        }
        self.check()
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Option<wgpu::SubmissionIndex> {
        #[cfg(test)]
        if self.plants.drops_this_submission() {
            return self.queue.submit([]);
        }
        self.queue.submit([encoder.finish()])
    }

    /// Runs `make`, whose failures spoil only what it makes.
    pub async fn guarded<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let made;
        // The scopes must be gone before the first await, since they are not `Send`.
        let outcomes = {
            let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
            let [validation, internal, memory] = scopes.map(|filter| self.device.push_error_scope(filter));
            made = self.catching(make);
            [memory.pop(), internal.pop(), validation.pop()]
        };
        for outcome in outcomes {
            if let Some(cause) = outcome.await {
                return Err(convert(&cause));
            }
        }
        self.check().and(made)
    }

    /// All the buffers that `make` makes, or none.
    pub async fn all_or_none(&self, make: impl FnOnce() -> Result<Vec<wgpu::Buffer>>) -> Result<Vec<wgpu::Buffer>> {
        let mut buffers = Vec::new();
        let outcome = self.guarded(|| make().map(|made| buffers = made)).await;
        if let Err(error) = outcome {
            self.free(buffers).await?;
            return Err(error);
        }
        Ok(buffers)
    }

    /// Gives their memory back now. A browser would wait for its garbage collector, and then for a submission to end.
    pub async fn free(&self, buffers: Vec<wgpu::Buffer>) -> Result<()> {
        self.without_panic(|| {
            buffers.iter().for_each(wgpu::Buffer::destroy);
            Ok(())
        })?;
        self.flush().await
    }

    /// Runs `call`, whose failure is a fault.
    pub fn without_panic<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if !self.borrowed {
            return self.catching(call);
        }
        // The app's handler would get our errors. Natively a scope has its outcome at once, so nothing waits here.
        pollster::block_on(self.guarded(call)).map_err(|error| self.fault.get_or_init(|| error).clone())
    }

    /// wgpu panics in a few calls when its device is lost.
    fn catching<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        catch_unwind(AssertUnwindSafe(call))
            .unwrap_or_else(|_| Err(self.fault.get_or_init(|| error!(Device, "the GPU failed")).clone()))
    }

    /// Blocks until a submission is done. A browser cannot, and runs callbacks from its event loop instead.
    pub fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return Ok(());
        }
        let wait = wgpu::PollType::Wait { submission_index, timeout: None };
        let polled =
            self.without_panic(|| self.device.poll(wait).map_err(|cause| error!(Device, "the GPU failed: {cause}")));
        self.check().and(polled).map(drop)
    }

    /// Submits what has been written to buffers, and waits until it is there.
    pub async fn flush(&self) -> Result<()> {
        self.transfer(0, |_, _| Ok(())).await.map(drop)
    }

    /// Flushes with the copies that `encode` adds, and gives the `wanted` bytes that those put at the start of its buffer.
    /// What `encode` returns, such as the guard of a lock, lives until they have been submitted.
    ///
    /// A device that is lost takes writes and copies in silence, so a stamp goes with them and must come back.
    pub async fn transfer<Held>(
        &self,
        wanted: usize,
        encode: impl FnOnce(&mut wgpu::CommandEncoder, &wgpu::Buffer) -> Result<Held>,
    ) -> Result<Vec<u8>> {
        let stamp_bytes = STAMP.len() as u64;
        let readback_usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let make_readback = || self.buffer("a copy for the host", stamp_bytes + wanted as u64, readback_usage);
        let readback = self.guarded(make_readback).await?;

        let (done, mapped) = oneshot::channel();
        let submission = self.without_panic(|| {
            let stamp = self.buffer("a stamp", stamp_bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let _held = encode(&mut encoder, &readback)?;
            encoder.copy_buffer_to_buffer(&stamp, 0, &readback, wanted as u64, stamp_bytes);
            let _alone = self.flushing.lock().unwrap_or_else(PoisonError::into_inner);
            self.queue.write_buffer(&stamp, 0, &STAMP);
            let submission = self.submit(encoder);
            readback.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
            Ok(submission)
        })?;
        self.wait(submission)?;

        let lost = || error!(Device, "the GPU was lost during a transfer");
        mapped.await.ok().and_then(Result::ok).ok_or_else(lost)?;
        let bytes = readback.get_mapped_range(..).map_err(|_| lost())?;
        self.ensure_ran(bytes[wanted..].starts_with(&STAMP))?;
        Ok(bytes[..wanted].to_vec())
    }

    pub fn buffer(&self, purpose: &str, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let most = self.device.limits().max_buffer_size;
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, and this GPU allows {most}");
        self.created.fetch_add(1, Relaxed);
        let size = padded(bytes).min(most);
        // wgpu reports an invalid buffer in the same way as one that is refused.
        #[cfg(test)]
        let usage = if self.plants.refuses(&self.device, size) { BufferUsages::empty() } else { usage };
        Ok(self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(purpose),
            size,
            usage,
            mapped_at_creation: false,
        }))
    }
}

/// A browser would free the device's memory only when its garbage collector comes by.
#[cfg(target_family = "wasm")]
impl Drop for Context {
    fn drop(&mut self) {
        self.device.destroy();
    }
}

impl Allocator for Context {
    type Buffer = wgpu::Buffer;

    fn max_binding(&self) -> u64 {
        let limits = self.device.limits();
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MAX_BINDING)
    }

    fn free_bytes(&self) -> Option<u64> {
        #[cfg(test)]
        if self.plants.untold_memory.load(Relaxed) > 0 {
            return None;
        }
        #[cfg(test)]
        if let Some(free) = self.plants.free_bytes(&self.device) {
            return Some(free);
        }
        budget::free_bytes(&self.device)
    }

    fn zeros(&self, purpose: &str, bytes: u64) -> Result<wgpu::Buffer> {
        self.buffer(purpose, bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn constant(&self, bytes: &[u8]) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let buffer = self.buffer("a vector", bytes.len() as u64, usage)?;
        self.queue.write_buffer(&buffer, 0, bytes);
        Ok(buffer)
    }
}
