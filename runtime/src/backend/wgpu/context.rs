//! An open device: its buffers and pipelines, with every failure turned into an error.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tokmill_shaders::{Access, Features};
use wgpu::{BufferUsages, ErrorFilter};

use super::adapter::Opened;
use crate::{
    Error, Result,
    error::{ensure, error},
};

pub(super) struct Context {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    features: Features,
    /// The most bytes in a buffer that a kernel can bind whole.
    pub max_binding: u64,
    /// The first failure outside [`Self::guarded`]. After one, no result of the device is trusted.
    fault: Arc<OnceLock<Error>>,
    /// By kernel and parameters.
    pipelines: Mutex<HashMap<(&'static str, String), Arc<Pipeline>>>,
    /// Buffers, pipelines and bind groups made so far. A decode step must make none.
    pub created: AtomicUsize,
}

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// The names of its bindings, in order.
    pub bindings: Vec<String>,
}

fn convert(cause: &wgpu::Error) -> Error {
    match cause {
        wgpu::Error::OutOfMemory { .. } => error!(OutOfMemory, "the GPU is out of memory"),
        other => error!(Device, "the GPU failed: {other}"),
    }
}

impl Context {
    pub fn new(Opened { device, queue, features, .. }: Opened) -> Self {
        let fault = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (fault.clone(), fault.clone());
        device.on_uncaptured_error(Arc::new(move |cause| _ = on_error.set(convert(&cause))));
        device.set_device_lost_callback(move |reason, why| {
            _ = on_loss.set(error!(Device, "the GPU was lost ({reason:?}) {why}"))
        });
        let limits = device.limits();
        // Kernels address bytes with 32 bits.
        let max_binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31);
        Self { device, queue, features, max_binding, fault, pipelines: Mutex::default(), created: 0.into() }
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Runs `make`, whose failures spoil only what it makes.
    pub async fn guarded<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let (made, outcomes) = {
            let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
            let [validation, internal, memory] = scopes.map(|filter| self.device.push_error_scope(filter));
            (self.without_panic(make), [memory.pop(), internal.pop(), validation.pop()])
        };
        for outcome in outcomes {
            outcome.await.map_or(Ok(()), |cause| Err(convert(&cause)))?;
        }
        self.check().and(made)
    }

    /// wgpu panics in a few calls when its device is lost.
    pub fn without_panic<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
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

    pub fn buffer(&self, purpose: &str, bytes: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let most = self.device.limits().max_buffer_size;
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, and this GPU allows {most}");
        self.created.fetch_add(1, Relaxed);
        // Room for a last vector or unit that is read whole.
        let size = bytes.max(1).next_multiple_of(128).min(most);
        Ok(self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(purpose),
            size,
            usage,
            mapped_at_creation: false,
        }))
    }

    /// A buffer that kernels bind whole.
    pub fn storage(&self, purpose: &str, bytes: u64) -> Result<wgpu::Buffer> {
        let most = self.max_binding;
        ensure!(bytes <= most, OutOfMemory, "{purpose} needs a buffer of {bytes} bytes, and this GPU can bind {most}");
        self.buffer(purpose, bytes, BufferUsages::STORAGE | BufferUsages::COPY_DST)
    }

    pub fn pipeline(&self, kernel: &'static str, parameters: &serde_json::Value) -> Result<Arc<Pipeline>> {
        let (key, mut pipelines) =
            ((kernel, parameters.to_string()), self.pipelines.lock().unwrap_or_else(PoisonError::into_inner));
        if !pipelines.contains_key(&key) {
            let specialized = tokmill_shaders::specialize(kernel, parameters, self.features);
            let specialized = specialized.map_err(|cause| error!(Device, "the kernel {kernel} is faulty: {cause}"))?;
            pipelines.insert(key.clone(), self.compile(kernel, specialized).into());
        }
        Ok(pipelines[&key].clone())
    }

    pub fn forget_pipelines(&self) {
        self.pipelines.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn compile(&self, name: &str, kernel: tokmill_shaders::Kernel) -> Pipeline {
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
        let (label, entries) = (Some(name), kernel.bindings.iter().zip(0..).map(entry).collect::<Vec<_>>());
        let layout =
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let source = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(kernel.source.into()) };
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
        // SAFETY: bounds checks stay on, and every loop in our kernels counts up to a constant or to a step's size.
        let module = unsafe { self.device.create_shader_module_trusted(source, checks) };
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&self.device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Pipeline { pipeline, layout, bindings: kernel.bindings.into_iter().map(|(name, _)| name).collect() }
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
