//! Prints a WGSL kernel as CUDA C, from naga's IR. It knows what compute kernels need, and refuses the rest.
//!
//! Every expression becomes a constant of its own, with an operation for each component, and NVRTC does the rest.
//! Unlike wgpu it clamps no index, so a kernel must stay inside its buffers. The emulator checks that ours do.

mod expression;
mod operation;
mod statement;
#[cfg(test)]
mod tests;
mod types;

use std::collections::HashSet;

use naga::{
    AddressSpace, Arena, Binding, BuiltIn, Expression, Function, Handle, Module, StorageAccess, TypeInner,
    proc::TypeResolution,
    valid::{Capabilities, FunctionInfo, ModuleInfo, ValidationFlags, Validator},
};

/// The error says what cannot be printed.
type Result<T> = std::result::Result<T, String>;

fn unknown<T>(what: impl std::fmt::Debug) -> Result<T> {
    Err(format!("the printer does not know {what:?}"))
}

/// The expressions of one function, or the module's constant ones.
struct Scope<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    function: Option<(&'a Function, &'a FunctionInfo)>,
    /// Expressions that have been given a name.
    named: HashSet<Handle<Expression>>,
    /// The labels that `continue` goes to, the innermost last, and how many there have been.
    loops: (Vec<usize>, usize),
    text: String,
}

/// Gives the text, and the threads in a block.
pub(crate) fn print(wgsl: &str, entry: &str) -> Result<(String, u32)> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|cause| cause.emit_to_string(wgsl))?;
    let mut validator = Validator::new(ValidationFlags::all(), Capabilities::all());
    let info = validator.validate(&module).map_err(|cause| cause.emit_to_string(wgsl))?;
    let [main] = &module.entry_points[..] else { return Err("there is not just one entry point".into()) };
    let [threads, 1, 1] = main.workgroup_size else { return unknown(main.workgroup_size) };

    let mut text = format!("#include \"wgsl.cuh\"\n\n{}", types::declare_structs(&module)?);
    let (bindings, shared) = globals(&module)?;
    let members: String = bindings.iter().map(|binding| format!("    {binding};\n")).collect();
    text += &format!("struct Bindings {{\n{members}}};\n{shared}");
    for (handle, function) in module.functions.iter() {
        let name = function_name(&module, handle);
        text += &Scope::new(&module, &info, Some((function, &info[handle]))).function(&name, function)?;
    }
    text += &Scope::new(&module, &info, Some((&main.function, info.get_entry_point(0))))
        .function("enter", &main.function)?;

    let names: Vec<_> = bindings.iter().filter_map(|binding| binding.rsplit(' ').next()).collect();
    let builtins = main.function.arguments.iter().map(|argument| Ok(format!(", {}", builtin(&argument.binding)?)));
    text += &format!(
        "\nextern \"C\" __global__ void __launch_bounds__({threads})\n    {entry}({}) {{\n    enter({{{}}}{});\n}}\n",
        bindings.join(",\n        "),
        names.join(", "),
        builtins.collect::<Result<String>>()?
    );
    Ok((text, threads))
}

/// The declarations of a pointer for each binding, in order, and those of workgroup memory.
fn globals(module: &Module) -> Result<(Vec<String>, String)> {
    let (mut bindings, mut shared) = (Vec::new(), String::new());
    let mut globals: Vec<_> = module.global_variables.iter().collect();
    globals.sort_by_key(|(_, global)| global.binding);
    for (handle, global) in globals {
        let (name, pointee) = (global_name(module, handle), types::element_of(module, global.ty).unwrap_or(global.ty));
        let kind = types::name(module, &TypeResolution::Handle(pointee))?;
        let constant = match global.space {
            AddressSpace::WorkGroup => {
                shared += &format!("__shared__ __align__(16) {kind} {name};\n");
                continue;
            }
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => "",
            AddressSpace::Storage { .. } | AddressSpace::Uniform => "const ",
            other => return unknown(other),
        };
        if global.binding.as_ref().map(|binding| (binding.group, binding.binding)) != Some((0, bindings.len() as u32)) {
            return Err(format!("{name} is not the next binding of group 0"));
        }
        bindings.push(format!("{constant}{kind}* {name}"));
    }
    Ok((bindings, shared))
}

fn builtin(binding: &Option<Binding>) -> Result<&'static str> {
    Ok(match binding {
        Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => "{{blockIdx.x, 0, 0}}",
        Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => "{{gridDim.x, 1, 1}}",
        Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => "threadIdx.x",
        other => return unknown(other),
    })
}

/// The suffix keeps a name from being one of C's or CUDA's.
fn suffixed(name: &Option<String>, index: usize) -> String {
    format!("{}_{index}", name.as_deref().filter(|name| name.is_ascii()).unwrap_or("unnamed"))
}

fn global_name(module: &Module, handle: Handle<naga::GlobalVariable>) -> String {
    format!("g_{}", suffixed(&module.global_variables[handle].name, handle.index()))
}

fn function_name(module: &Module, handle: Handle<Function>) -> String {
    format!("f_{}", suffixed(&module.functions[handle].name, handle.index()))
}

impl<'a> Scope<'a> {
    fn new(module: &'a Module, info: &'a ModuleInfo, function: Option<(&'a Function, &'a FunctionInfo)>) -> Self {
        Self { module, info, function, named: HashSet::new(), loops: Default::default(), text: String::new() }
    }

    fn expressions(&self) -> &'a Arena<Expression> {
        self.function.map_or(&self.module.global_expressions, |(function, _)| &function.expressions)
    }

    fn resolution(&self, expression: Handle<Expression>) -> &'a TypeResolution {
        self.function.map_or_else(|| &self.info[expression], |(_, info)| &info[expression].ty)
    }

    fn type_of(&self, expression: Handle<Expression>) -> &'a TypeInner {
        self.resolution(expression).inner_with(&self.module.types)
    }

    fn type_name(&self, ty: Handle<naga::Type>) -> Result<String> {
        types::name(self.module, &TypeResolution::Handle(ty))
    }

    fn line(&mut self, line: String) {
        self.text += &line;
        self.text.push('\n');
    }

    fn function(mut self, name: &str, function: &Function) -> Result<String> {
        let result = function.result.as_ref().map_or(Ok("void".into()), |result| self.type_name(result.ty))?;
        let parameter = |(index, argument): (usize, &naga::FunctionArgument)| {
            Ok(match self.module.types[argument.ty].inner {
                TypeInner::Pointer { base, .. } => format!(", {}& a{index}", self.type_name(base)?),
                _ => format!(", {} a{index}", self.type_name(argument.ty)?),
            })
        };
        let parameters = function.arguments.iter().enumerate().map(parameter).collect::<Result<String>>()?;
        self.line(format!("\nFUNCTION {result} {name}(const Bindings& bound{parameters}) {{"));
        for (handle, local) in function.local_variables.iter() {
            let start = local.init.map_or(Ok("{}".into()), |start| self.value(start))?;
            self.line(format!("{} v{} = {start};", self.type_name(local.ty)?, handle.index()));
        }
        self.statements(&function.body)?;
        Ok(self.text + "}\n")
    }
}
