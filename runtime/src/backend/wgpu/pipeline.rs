//! Compiles kernels into pipelines, once for a device, and binds buffers to them.

use std::sync::{Arc, PoisonError, atomic::Ordering::Relaxed};

use tokmill_shaders::{Access, NativeKernel, Rendered};

use super::{
    context::Context,
    dx12::{self, Compiler},
};
use crate::{
    Result,
    backend::gpu::launch::{self, Code},
};

pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
    /// The name and the access of each binding, in order.
    pub bindings: Vec<(String, Access)>,
}

/// A browser never runs MSL, and need not download it.
pub(super) fn msl(kernel: &NativeKernel) -> String {
    if cfg!(target_family = "wasm") { String::new() } else { kernel.metal() }
}

impl Context {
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
        if cfg!(windows) && self.compiler == Some(Compiler::Fxc) {
            dx12::warn_of_fxc();
        }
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
        let label = Some(name);
        let entries: Vec<_> = bindings.iter().zip(0..).map(entry).collect();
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
