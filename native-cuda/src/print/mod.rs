//! Prints a WGSL kernel as CUDA C, from naga's IR. It knows what compute kernels need, and refuses the rest.
//!
//! Every expression becomes a constant of its own, with an operation for each component, and NVRTC does the rest.
//! Unlike wgpu it clamps no index, so a kernel must stay inside its buffers. The emulator checks that ours do.
//!
//! Printed names end in naga's indices:
//!
//! | Name | What it is |
//! | --- | --- |
//! | `e7`, `v2`, `a0` | An expression, a local variable and an argument |
//! | `g_input_1`, `f_load_3`, `S_Step_4` | A global, a function and a struct |
//! | `m0`, `v[0]` | A struct's member, and an element of a vector or an array |
//! | `bound` | The struct of pointers to the buffers, which every function receives |

mod expression;
mod operation;
mod scope;
mod statement;
#[cfg(test)]
mod tests;
mod types;

use naga::{
    AddressSpace, Binding, BuiltIn, Function, GlobalVariable, Handle, Module, ResourceBinding, StorageAccess,
    valid::{Capabilities, ValidationFlags, Validator},
};
use scope::Scope;

/// The error says what cannot be printed.
type Result<T> = std::result::Result<T, String>;

fn unknown<T>(what: impl std::fmt::Debug) -> Result<T> {
    Err(format!("the printer does not know {what:?}"))
}

/// A kernel as CUDA C.
#[derive(Debug)]
pub(crate) struct Printed {
    pub text: String,
    /// The number of threads in a block.
    pub threads: u32,
}

/// Prints `wgsl`, with a `__global__` function named `entry`.
pub(crate) fn print(wgsl: &str, entry: &str) -> Result<Printed> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|cause| cause.emit_to_string(wgsl))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    let info = validator.validate(&module).map_err(|cause| cause.emit_to_string(wgsl))?;
    let [main] = &module.entry_points[..] else { return Err("there is not just one entry point".into()) };
    let [threads, 1, 1] = main.workgroup_size else { return unknown(main.workgroup_size) };

    let mut text = String::from("#include \"wgsl.cuh\"\n\n");
    text += &types::declare_structs(&module)?;
    let globals = Globals::of(&module)?;
    text += &globals.declare();
    for (handle, function) in module.functions.iter() {
        text += &Scope::print_function(&module, &info, &function_name(&module, handle), function, &info[handle])?;
    }
    text += &Scope::print_function(&module, &info, "enter", &main.function, info.get_entry_point(0))?;
    text += &entry_point(entry, threads, &globals.buffers, &main.function)?;
    Ok(Printed { text, threads })
}

/// The `__global__` function. It takes a pointer for each buffer, and passes them and the built-ins to `enter`.
fn entry_point(name: &str, threads: u32, buffers: &[BufferPointer], main: &Function) -> Result<String> {
    let parameters: Vec<_> = buffers.iter().map(BufferPointer::declaration).collect();
    let parameters = parameters.join(",\n        ");
    let pointers: Vec<_> = buffers.iter().map(|buffer| buffer.name.as_str()).collect();
    let mut arguments = vec![braces(&pointers.join(", "))];
    for argument in &main.arguments {
        arguments.push(builtin(&argument.binding)?.into());
    }
    let arguments = arguments.join(", ");
    let qualifiers = format!("extern \"C\" __global__ void __launch_bounds__({threads})");
    Ok(format!("\n{qualifiers}\n    {name}({parameters}) {{\n    enter({arguments});\n}}\n"))
}

/// A module's global variables.
struct Globals {
    /// In the order of their bindings.
    buffers: Vec<BufferPointer>,
    /// The declarations of workgroup memory.
    shared: String,
}

struct BufferPointer {
    name: String,
    /// The C type that it points to.
    pointee: String,
}

impl BufferPointer {
    fn declaration(&self) -> String {
        format!("{}* {}", self.pointee, self.name)
    }
}

impl Globals {
    fn of(module: &Module) -> Result<Self> {
        let mut variables: Vec<_> = module.global_variables.iter().collect();
        variables.sort_by_key(|(_, variable)| variable.binding);
        let mut buffers = Vec::new();
        let mut shared = String::new();
        for (handle, variable) in variables {
            let name = global_name(module, handle);
            let element = types::element_of(module, variable.ty).unwrap_or(variable.ty);
            let element = types::name_of_handle(module, element)?;
            let pointee = match variable.space {
                AddressSpace::WorkGroup => {
                    shared += &format!("__shared__ __align__(16) {element} {name};\n");
                    continue;
                }
                AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => element,
                AddressSpace::Storage { .. } | AddressSpace::Uniform => format!("const {element}"),
                other => return unknown(other),
            };
            if variable.binding != Some(ResourceBinding { group: 0, binding: buffers.len() as u32 }) {
                return Err(format!("{name} is not the next binding of group 0"));
            }
            buffers.push(BufferPointer { name, pointee });
        }
        Ok(Self { buffers, shared })
    }

    /// The struct of pointers that every function receives, and then the workgroup memory.
    fn declare(&self) -> String {
        let mut text = String::from("struct Bindings {\n");
        for buffer in &self.buffers {
            text += &format!("    {};\n", buffer.declaration());
        }
        text += "};\n";
        text + &self.shared
    }
}

/// The value of an argument of the entry point. Grids and blocks have one dimension.
fn builtin(binding: &Option<Binding>) -> Result<&'static str> {
    Ok(match binding {
        Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => "{{blockIdx.x, 0, 0}}",
        Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => "{{gridDim.x, 1, 1}}",
        Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => "threadIdx.x",
        other => return unknown(other),
    })
}

fn braces(text: &str) -> String {
    format!("{{{text}}}")
}

/// The suffix keeps a name from being one of C's or CUDA's.
fn suffixed(name: &Option<String>, index: usize) -> String {
    let name = name.as_deref().filter(|name| name.is_ascii()).unwrap_or("unnamed");
    format!("{name}_{index}")
}

fn global_name(module: &Module, handle: Handle<GlobalVariable>) -> String {
    format!("g_{}", suffixed(&module.global_variables[handle].name, handle.index()))
}

fn function_name(module: &Module, handle: Handle<Function>) -> String {
    format!("f_{}", suffixed(&module.functions[handle].name, handle.index()))
}
