//! An open device: its buffers and pipelines, with every failure turned into an error.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures_channel::oneshot;
use tokmill_shaders::{Access, NativeKernel, Rendered};
use wgpu::{BufferUsages, ErrorFilter};

use super::{adapter::Opened, budget};
use crate::{
    Error, Result,
    backend::gpu::{
        launch::{self, Code},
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
    pub borrowed: bool,
    /// The most workgroups along one dimension.
    pub longest_grid: usize,
    /// The first failure outside [`Self::guarded`]. After one, no result of the device is trusted.
    fault: Arc<OnceLock<Error>>,
    pipelines: Mutex<HashMap<Code, Arc<Pipeline>>>,
    /// Held from a flush's stamp to its submission, so that no other flush takes the stamp along.
    flushing: Mutex<()>,
    /// Buffers, pipelines and bind groups made so far. A decode step must make none.
    pub created: AtomicUsize,
    #[cfg(test)]
    pub plants: super::tests::Plants,
}

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// In order.
    pub bindings: Vec<(String, Access)>,
}

/// A browser never runs MSL, and need not download it.
pub(super) fn msl(kernel: &NativeKernel) -> String {
    if cfg!(target_family = "wasm") { String::new() } else { kernel.metal() }
}

fn convert(cause: &wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => error!(OutOfMemory, "the GPU is out of memory"),
        other => error!(Device, "the GPU failed: {other}"),
    }
}

impl Context {
    pub fn new(Opened { device, queue, profile, borrowed }: Opened) -> Self {
        let fault = Arc::new(OnceLock::new());
        if !borrowed {
            let (on_error, on_loss) = (fault.clone(), fault.clone());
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
            fault,
            pipelines: Mutex::default(),
            flushing: Mutex::default(),
            created: AtomicUsize::default(),
            #[cfg(test)]
            plants: Default::default(),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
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
        let (made, outcomes) = {
            let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
            let [validation, internal, memory] = scopes.map(|filter| self.device.push_error_scope(filter));
            (self.catching(make), [memory.pop(), internal.pop(), validation.pop()])
        };
        for outcome in outcomes {
            outcome.await.map_or(Ok(()), |cause| Err(convert(&cause)))?;
        }
        self.check().and(made)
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

    /// Submits what has been written to buffers, and waits for a stamp that was written with it. A device that is lost
    /// takes writes in silence.
    pub async fn flush(&self) -> Result<()> {
        let (done, mapped) = oneshot::channel();
        let (readback, submission) = self.without_panic(|| {
            let bytes = STAMP.len() as u64;
            let stamp = self.buffer("a stamp", bytes, BufferUsages::COPY_SRC | BufferUsages::COPY_DST)?;
            let readback = self.buffer("a stamp", bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
            let mut encoder = self.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&stamp, 0, &readback, 0, bytes);
            let _alone = self.flushing.lock().unwrap_or_else(PoisonError::into_inner);
            self.queue.write_buffer(&stamp, 0, &STAMP);
            let submission = self.submit(encoder);
            readback.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
            Ok((readback, submission))
        })?;
        self.wait(submission)?;
        let lost = || error!(Device, "the GPU was lost during the load");
        mapped.await.ok().and_then(Result::ok).ok_or_else(lost)?;
        self.ensure_ran(readback.get_mapped_range(..).map_err(|_| lost())?.starts_with(&STAMP))
    }

    pub fn buffer(&self, purpose: &str, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let most = self.device.limits().max_buffer_size;
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, and this GPU allows {most}");
        self.created.fetch_add(1, Relaxed);
        let size = padded(bytes).min(most);
        Ok(self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(purpose),
            size,
            usage,
            mapped_at_creation: false,
        }))
    }

    pub fn pipeline(&self, code: &Code) -> Result<Arc<Pipeline>> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if !pipelines.contains_key(code) {
            let pipeline = match code {
                Code::Native(kernel) => self.compile_msl(kernel),
                Code::Wgsl(kernel) => self.compile_wgsl(kernel.name(), launch::render(kernel)?),
            };
            pipelines.insert(code.clone(), pipeline.into());
        }
        Ok(pipelines[code].clone())
    }

    pub fn forget_pipelines(&self) {
        self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn compile_wgsl(&self, name: &str, kernel: Rendered) -> Pipeline {
        #[cfg(test)]
        let kernel = Rendered { source: self.plants.edited(kernel.source), ..kernel };
        let source =
            wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(kernel.source.into()) };
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: bounds checks stay on, and every loop in our kernels counts up to a constant or to a step's size.
        let module = unsafe { self.device.create_shader_module_trusted(source, checks) };
        self.link(name, &module, "main", kernel.bindings)
    }

    fn compile_msl(&self, native: &NativeKernel) -> Pipeline {
        let name = native.kernel.name();
        let entry = wgpu::PassthroughShaderEntryPoint { name: name.into(), workgroup_size: (native.threads, 1, 1) };
        let source = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(name),
            entry_points: vec![entry].into(),
            msl: Some(msl(native).into()),
            ..Default::default()
        };
        let bindings = [("arguments", Access::Uniform)].iter().chain(native.kernel.bindings());
        let bindings = bindings.map(|&(name, access)| (name.into(), access)).collect();
        #[cfg(test)]
        if self.plants.empty_msl {
            let source = "@compute @workgroup_size(1) fn main() {}".into();
            return self.compile_wgsl(name, Rendered { source, bindings });
        }
        // SAFETY: the kernel's slots are in the layout's order, which a test pins, and it stays inside its buffers.
        let module = unsafe { self.device.create_shader_module_passthrough(source) };
        self.link(name, &module, name, bindings)
    }

    fn link(
        &self,
        name: &str,
        module: &wgpu::ShaderModule,
        entry_point: &str,
        bindings: Vec<(String, Access)>,
    ) -> Pipeline {
        self.created.fetch_add(1, Relaxed);
        let entry = |(&(_, access), binding): (&(String, Access), u32)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: match access {
                    Access::Uniform => wgpu::BufferBindingType::Uniform,
                    _ => wgpu::BufferBindingType::Storage { read_only: access == Access::Read },
                },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        };
        let (label, entries) = (Some(name), bindings.iter().zip(0..).map(entry).collect::<Vec<_>>());
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module,
            entry_point: Some(entry_point),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout, bindings }
    }

    pub fn bind_group(&self, pipeline: &Pipeline, buffers: Vec<wgpu::BufferBinding>) -> wgpu::BindGroup {
        self.created.fetch_add(1, Relaxed);
        let entry =
            |(buffer, binding)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let entries: Vec<_> = buffers.into_iter().zip(0..).map(entry).collect();
        self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.layout,
            entries: &entries,
        })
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
        if self.plants.free_bytes.is_some() {
            return self.plants.free_bytes;
        }
        budget::free_bytes(&self.device)
    }

    fn zeros(&self, purpose: &str, bytes: u64) -> Result<wgpu::Buffer> {
        self.buffer(purpose, bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST)
    }

    fn constant(&self, bytes: &[u8]) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        self.buffer("a vector", bytes.len() as u64, usage).inspect(|buffer| self.queue.write_buffer(buffer, 0, bytes))
    }
}
