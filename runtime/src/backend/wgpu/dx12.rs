//! What only DX12 needs: a shader compiler, and wgpu's own check of the memory budget.

use std::sync::Once;

use wgpu::{Dx12Compiler, InstanceDescriptor};

/// wgpu refuses a buffer that would take the device past this percentage of its budget.
const BUDGET_PERCENT: u8 = 100;

/// The compiler of HLSL.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compiler {
    Dxc,
    /// It comes with Windows. It is many times slower, and knows neither f16 nor subgroups.
    Fxc,
}

impl Compiler {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dxc => "DXC",
            Self::Fxc => "FXC",
        }
    }
}

/// With DXC, wgpu would hide each GPU whose driver lacks shader model 6.
pub(super) fn for_listing(mut settings: InstanceDescriptor) -> InstanceDescriptor {
    let compiler = &mut settings.backend_options.dx12.shader_compiler;
    if matches!(compiler, Dx12Compiler::Auto) {
        *compiler = Dx12Compiler::Fxc;
    }
    settings
}

/// The settings to try in turn. Left to itself wgpu tries the same compilers, but does not tell which it took.
pub(super) fn attempts(settings: impl Fn() -> InstanceDescriptor) -> Vec<(Compiler, InstanceDescriptor)> {
    let choices = match settings().backend_options.dx12.shader_compiler {
        Dx12Compiler::Auto => vec![Dx12Compiler::default_dynamic_dxc(), Dx12Compiler::Fxc],
        asked => vec![asked],
    };
    let attempt = |choice: Dx12Compiler| {
        let compiler = if matches!(choice, Dx12Compiler::Fxc) { Compiler::Fxc } else { Compiler::Dxc };
        let mut descriptor = InstanceDescriptor { backends: wgpu::Backends::DX12, ..settings() };
        descriptor.backend_options.dx12.shader_compiler = choice;
        // On Vulkan this would also judge staging buffers by a card's small mappable heap, so `budget.rs` asks there.
        descriptor.memory_budget_thresholds.for_resource_creation = Some(BUDGET_PERCENT);
        (compiler, descriptor)
    };
    choices.into_iter().map(attempt).collect()
}

pub(super) fn warn_of_fxc() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        log::warn!(
            "DX12 compiles its kernels with FXC here, so the first load can take minutes, and later ones are slow too. \
             DXC is faster if the driver has shader model 6: put dxcompiler.dll from https://github.com/microsoft/DirectXShaderCompiler/releases beside the \
             program or on PATH"
        );
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(asked: Dx12Compiler) -> Vec<&'static str> {
        let settings = || {
            let mut settings = InstanceDescriptor::new_without_display_handle();
            settings.backend_options.dx12.shader_compiler = asked.clone();
            settings
        };
        attempts(settings).into_iter().map(|(compiler, _)| compiler.name()).collect()
    }

    #[test]
    fn dxc_comes_first_and_a_compiler_that_was_asked_for_has_no_fallback() {
        assert_eq!(tried(Dx12Compiler::Auto), ["DXC", "FXC"]);
        assert_eq!(tried(Dx12Compiler::Fxc), ["FXC"]);
        assert_eq!(tried(Dx12Compiler::DynamicDxc { dxc_path: "elsewhere.dll".into() }), ["DXC"]);
    }
}
