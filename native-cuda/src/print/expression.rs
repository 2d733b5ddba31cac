//! Expressions that name, build and take apart values. A pointer is printed as the place that it points to.

use naga::{AddressSpace, Expression, Handle, Literal, TypeInner};

use super::{Result, Scope, global_name, types, unknown};

impl Scope<'_> {
    pub(super) fn value(&self, handle: Handle<Expression>) -> Result<String> {
        if self.named.contains(&handle) {
            return Ok(format!("e{}", handle.index()));
        }
        Ok(match self.expressions()[handle] {
            Expression::Literal(value) => literal(value)?,
            Expression::Constant(constant) => {
                Scope::new(self.module, self.info, None).value(self.module.constants[constant].init)?
            }
            Expression::ZeroValue(ty) => format!("{}{{}}", self.type_name(ty)?),
            Expression::FunctionArgument(index) => format!("a{index}"),
            Expression::LocalVariable(local) => format!("v{}", local.index()),
            Expression::GlobalVariable(handle) => {
                let (global, name) = (&self.module.global_variables[handle], global_name(self.module, handle));
                match (global.space, types::element_of(self.module, global.ty)) {
                    (AddressSpace::WorkGroup, _) => name,
                    (_, Some(_)) => format!("bound.{name}"),
                    (_, None) => format!("bound.{name}[0]"),
                }
            }
            Expression::Load { pointer } => self.value(pointer)?,
            Expression::AccessIndex { base, index } if matches!(self.pointee(base), TypeInner::Struct { .. }) => {
                format!("{}.m{index}", self.value(base)?)
            }
            Expression::AccessIndex { base, index } => self.element(base, &index.to_string())?,
            Expression::Access { base, index } if matches!(self.type_of(base), TypeInner::Vector { .. }) => {
                format!("component({}, {})", self.value(base)?, self.value(index)?)
            }
            Expression::Access { base, index } => self.element(base, &self.value(index)?)?,
            Expression::Splat { value, .. } => self.each_component(handle, &[value], |parts| Ok(parts[0].clone()))?,
            Expression::Swizzle { size, vector, pattern } => {
                let parts =
                    pattern[..size as usize].iter().map(|&index| self.element(vector, &(index as u8).to_string()));
                self.composite(handle, parts.collect::<Result<_>>()?)?
            }
            Expression::Compose { ref components, .. } => self.compose(handle, components)?,
            _ => self.operation(handle)?,
        })
    }

    fn pointee(&self, handle: Handle<Expression>) -> &TypeInner {
        match self.type_of(handle) {
            TypeInner::Pointer { base, .. } => &self.module.types[*base].inner,
            other => other,
        }
    }

    fn element(&self, base: Handle<Expression>, index: &str) -> Result<String> {
        let is_buffer = matches!(self.pointee(base), TypeInner::Array { size: naga::ArraySize::Dynamic, .. });
        Ok(format!("{}{}[{index}]", self.value(base)?, if is_buffer { "" } else { ".v" }))
    }

    /// A vector, matrix or array of the type of `handle`.
    pub(super) fn composite(&self, handle: Handle<Expression>, parts: Vec<String>) -> Result<String> {
        Ok(format!("{}{{{{{}}}}}", types::name(self.module, self.resolution(handle))?, parts.join(", ")))
    }

    /// The scalars of a scalar, a vector or a matrix, column by column.
    pub(super) fn scalars(&self, handle: Handle<Expression>) -> Result<Vec<String>> {
        let value = self.value(handle)?;
        Ok(match *self.type_of(handle) {
            TypeInner::Vector { size, .. } => (0..size as u8).map(|index| format!("{value}.v[{index}]")).collect(),
            TypeInner::Matrix { columns, rows, .. } => {
                let rows = rows as u8;
                (0..columns as u8 * rows)
                    .map(|index| format!("{value}.v[{}].v[{}]", index / rows, index % rows))
                    .collect()
            }
            _ => vec![value],
        })
    }

    /// The value of the type of `handle` that has these scalars.
    pub(super) fn assemble(&self, handle: Handle<Expression>, scalars: Vec<String>) -> Result<String> {
        match *self.type_of(handle) {
            TypeInner::Scalar(_) => Ok(scalars.concat()),
            TypeInner::Matrix { rows, .. } => {
                let columns = scalars.chunks(rows as usize).map(|column| format!("{{{{{}}}}}", column.join(", ")));
                self.composite(handle, columns.collect())
            }
            _ => self.composite(handle, scalars),
        }
    }

    /// Gives `print` the operands' scalars for each scalar of `handle`. A scalar operand serves them all.
    pub(super) fn each_component(
        &self,
        handle: Handle<Expression>,
        operands: &[Handle<Expression>],
        print: impl Fn(&[String]) -> Result<String>,
    ) -> Result<String> {
        let count = match *self.type_of(handle) {
            TypeInner::Scalar(_) => 1,
            TypeInner::Vector { size, .. } => size as usize,
            TypeInner::Matrix { columns, rows, .. } => columns as usize * rows as usize,
            ref other => return unknown(other),
        };
        let operands = operands.iter().map(|&operand| self.scalars(operand)).collect::<Result<Vec<_>>>()?;
        let scalar =
            |index: usize| print(&operands.iter().map(|parts| parts[index % parts.len()].clone()).collect::<Vec<_>>());
        self.assemble(handle, (0..count).map(scalar).collect::<Result<_>>()?)
    }

    fn compose(&self, handle: Handle<Expression>, components: &[Handle<Expression>]) -> Result<String> {
        let values = || components.iter().map(|&component| self.value(component)).collect::<Result<Vec<_>>>();
        match *self.type_of(handle) {
            TypeInner::Vector { .. } => {
                let parts = components.iter().map(|&component| self.scalars(component));
                self.composite(handle, parts.collect::<Result<Vec<_>>>()?.concat())
            }
            TypeInner::Struct { ref members, span } => {
                let padded = |(value, padding)| if padding > 0 { format!("{value}, {{}}") } else { value };
                let parts: Vec<_> =
                    values()?.into_iter().zip(types::padding(self.module, members, span)?).map(padded).collect();
                Ok(format!("{}{{{}}}", types::name(self.module, self.resolution(handle))?, parts.join(", ")))
            }
            _ => self.composite(handle, values()?),
        }
    }
}

fn literal(value: Literal) -> Result<String> {
    Ok(match value {
        Literal::F32(value) => format!("({value:e}f)"),
        Literal::U32(value) => format!("{value}u"),
        Literal::I32(value) => format!("int({value})"),
        Literal::Bool(value) => value.to_string(),
        other => return unknown(other),
    })
}
