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
use tokmill_shaders::{Access, Features, Variant};
use wgpu::{BufferUsages, ErrorFilter};

use super::adapter::Opened;
use crate::{
    Error, Result,
    backend::gpu::{
        check::Verdicts,
        launch::{Dialect, KernelKey, Launch},
        memory::{Allocator, MAX_BINDING, padded},
    },
    error::{ensure, error},
};

/// Metal's compiler is part of the system, whose version is here.
const SYSTEM_VERSION: &str = "/System/Library/CoreServices/SystemVersion.plist";

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    features: Features,
    pub name: String,
    /// All that a hand-written kernel's verdict depends on, besides its source.
    pub identity: String,
    pub dialect: Option<Dialect>,
    pub verdicts: Verdicts,
    pub borrowed: bool,
    /// The first failure outside [`Self::guarded`]. After one, no result of the device is trusted.
    fault: Arc<OnceLock<Error>>,
    pipelines: Mutex<HashMap<KernelKey, Arc<Pipeline>>>,
    /// Buffers, pipelines and bind groups made so far. A decode step must make none.
    pub created: AtomicUsize,
    /// Lets a test on any adapter take the Metal back end's path.
    #[cfg(test)]
    pub empty_msl: bool,
}

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// In order.
    pub bindings: Vec<(String, Access)>,
}

fn convert(cause: &wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => error!(OutOfMemory, "the GPU is out of memory"),
        other => error!(Device, "the GPU failed: {other}"),
    }
}

impl Context {
    pub fn new(Opened { device, queue, features, name, metal, borrowed }: Opened) -> Self {
        let fault = Arc::new(OnceLock::new());
        if !borrowed {
            let (on_error, on_loss) = (fault.clone(), fault.clone());
            device.on_uncaptured_error(Arc::new(move |cause| _ = on_error.set(convert(&cause))));
            device.set_device_lost_callback(move |reason, why| {
                _ = on_loss.set(error!(Device, "the GPU was lost ({reason:?}) {why}"))
            });
        }
        let system = metal.then(|| std::fs::read_to_string(SYSTEM_VERSION).ok()).flatten();
        let (identity, dialect) = (format!("{name} {}", system.unwrap_or_default()), metal.then_some(Dialect::Metal));
        let (verdicts, pipelines, created) = Default::default();
        Self {
            device,
            queue,
            features,
            name,
            identity,
            dialect,
            verdicts,
            borrowed,
            fault,
            pipelines,
            created,
            #[cfg(test)]
            empty_msl: false,
        }
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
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

    /// Submits what has been written to buffers, and waits until the GPU has taken it.
    pub async fn flush(&self) -> Result<()> {
        self.wait(self.without_panic(|| Ok(self.queue.submit([])))?)?;
        if cfg!(target_family = "wasm") {
            let (done, taken) = oneshot::channel();
            self.queue.on_submitted_work_done(move || _ = done.send(()));
            _ = taken.await;
        }
        self.check()
    }

    /// As [`Self::flush`], and then reads something back, since a device that is lost takes writes in silence.
    pub async fn confirm(&self) -> Result<()> {
        let (done, mapped) = oneshot::channel();
        let _buffer = self.without_panic(|| {
            let buffer = self.buffer("a probe", 16, BufferUsages::MAP_READ)?;
            buffer.map_async(wgpu::MapMode::Read, .., move |outcome| _ = done.send(outcome));
            Ok(buffer)
        })?;
        self.flush().await?;
        mapped.await.ok().and_then(Result::ok).ok_or_else(|| error!(Device, "the GPU was lost during the load"))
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

    pub fn pipeline(&self, launch: &Launch) -> Result<Arc<Pipeline>> {
        let (key, mut pipelines) = (launch.key(), self.pipelines.lock().unwrap_or_else(PoisonError::into_inner));
        if !pipelines.contains_key(&key) {
            let pipeline = match &launch.native {
                Some(native) => self.compile_msl(&native.variant),
                None => self.compile_wgsl(launch.kernel, launch.wgsl(self.features)?),
            };
            pipelines.insert(key.clone(), pipeline.into());
        }
        Ok(pipelines[&key].clone())
    }

    pub fn forget_pipelines(&self) {
        self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn compile_wgsl(&self, name: &str, kernel: tokmill_shaders::Kernel) -> Pipeline {
        let source =
            wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(kernel.source.into()) };
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: bounds checks stay on, and every loop in our kernels counts up to a constant or to a step's size.
        let module = unsafe { self.device.create_shader_module_trusted(source, checks) };
        self.link(name, &module, "main", kernel.bindings)
    }

    fn compile_msl(&self, variant: &Variant) -> Pipeline {
        let name = variant.kernel.name();
        let entry = wgpu::PassthroughShaderEntryPoint { name: name.into(), workgroup_size: (variant.threads, 1, 1) };
        let source = wgpu::ShaderModuleDescriptorPassthrough {
            label: Some(name),
            entry_points: vec![entry].into(),
            msl: Some(variant.metal().into()),
            ..Default::default()
        };
        let bindings = [("arguments", Access::Uniform)].iter().chain(variant.kernel.bindings());
        let bindings = bindings.map(|&(name, access)| (name.into(), access)).collect();
        #[cfg(test)]
        if self.empty_msl {
            let source = "@compute @workgroup_size(1) fn main() {}".into();
            return self.compile_wgsl(name, tokmill_shaders::Kernel { source, bindings });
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

    fn zeros(&self, purpose: &str, bytes: u64) -> Result<wgpu::Buffer> {
        self.buffer(purpose, bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST)
    }

    fn constant(&self, bytes: &[u8]) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        self.buffer("a vector", bytes.len() as u64, usage).inspect(|buffer| self.queue.write_buffer(buffer, 0, bytes))
    }
}
