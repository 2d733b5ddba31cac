//! What the printer knows while it prints one function. Its methods for statements and expressions have their own
//! files.

use std::collections::HashSet;

use naga::{
    Arena, Expression, Function, Handle, Module, Type, TypeInner,
    proc::TypeResolution,
    valid::{FunctionInfo, ModuleInfo},
};

use super::{Result, types};

/// The expressions of one function, or the module's constant ones.
pub(super) struct Scope<'a> {
    pub module: &'a Module,
    pub info: &'a ModuleInfo,
    pub expressions: &'a Arena<Expression>,
    /// It is `None` for the module's constant expressions.
    function_info: Option<&'a FunctionInfo>,
    /// The expressions that have been printed as constants, and so go by their names.
    pub named: HashSet<Handle<Expression>>,
    /// The numbers of the loops around the current statement, the innermost last.
    pub open_loops: Vec<usize>,
    /// How many loops there have been, which numbers them.
    pub loop_count: usize,
    text: String,
}

impl<'a> Scope<'a> {
    pub fn of_constants(module: &'a Module, info: &'a ModuleInfo) -> Self {
        Self {
            module,
            info,
            expressions: &module.global_expressions,
            function_info: None,
            named: HashSet::new(),
            open_loops: Vec::new(),
            loop_count: 0,
            text: String::new(),
        }
    }

    /// The definition of `function`, under `name`.
    pub fn print_function(
        module: &'a Module,
        info: &'a ModuleInfo,
        name: &str,
        function: &'a Function,
        function_info: &'a FunctionInfo,
    ) -> Result<String> {
        let mut scope = Self {
            expressions: &function.expressions,
            function_info: Some(function_info),
            ..Self::of_constants(module, info)
        };
        scope.signature(name, function)?;
        scope.local_variables(function)?;
        scope.statements(&function.body)?;
        scope.line("}");
        Ok(scope.text)
    }

    fn signature(&mut self, name: &str, function: &Function) -> Result<()> {
        let result = match &function.result {
            Some(result) => self.type_name(result.ty)?,
            None => "void".into(),
        };
        let mut parameters = vec!["const Bindings& bound".to_owned()];
        for (index, argument) in function.arguments.iter().enumerate() {
            parameters.push(match self.module.types[argument.ty].inner {
                TypeInner::Pointer { base, .. } => format!("{}& a{index}", self.type_name(base)?),
                _ => format!("{} a{index}", self.type_name(argument.ty)?),
            });
        }
        self.line(&format!("\nFUNCTION {result} {name}({}) {{", parameters.join(", ")));
        Ok(())
    }

    fn local_variables(&mut self, function: &Function) -> Result<()> {
        for (handle, local) in function.local_variables.iter() {
            // WGSL's variables start as zeros.
            let initial = match local.init {
                Some(initial) => self.value(initial)?,
                None => "{}".into(),
            };
            self.line(&format!("{} v{} = {initial};", self.type_name(local.ty)?, handle.index()));
        }
        Ok(())
    }

    fn resolution(&self, expression: Handle<Expression>) -> &'a TypeResolution {
        match self.function_info {
            Some(info) => &info[expression].ty,
            None => &self.info[expression],
        }
    }

    pub fn type_of(&self, expression: Handle<Expression>) -> &'a TypeInner {
        self.resolution(expression).inner_with(&self.module.types)
    }

    pub fn type_name(&self, ty: Handle<Type>) -> Result<String> {
        types::name_of_handle(self.module, ty)
    }

    /// The C type of an expression.
    pub fn type_name_of(&self, expression: Handle<Expression>) -> Result<String> {
        types::name(self.module, self.resolution(expression))
    }

    pub fn line(&mut self, line: &str) {
        self.text += line;
        self.text.push('\n');
    }
}
