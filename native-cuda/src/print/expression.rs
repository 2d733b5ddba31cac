//! Expressions that name, build and take apart values. A pointer is printed as the place that it points to.

use naga::{AddressSpace, ArraySize, Expression, GlobalVariable, Handle, Literal, StructMember, TypeInner};

use super::{Result, Scope, braces, global_name, types, unknown};

impl Scope<'_> {
    /// The C for an expression.
    pub(super) fn value(&self, handle: Handle<Expression>) -> Result<String> {
        if self.named.contains(&handle) {
            return Ok(format!("e{}", handle.index()));
        }
        Ok(match self.expressions[handle] {
            Expression::Literal(value) => literal(value)?,
            Expression::Constant(constant) => {
                Scope::of_constants(self.module, self.info).value(self.module.constants[constant].init)?
            }
            Expression::ZeroValue(ty) => self.type_name(ty)? + "{}",
            Expression::FunctionArgument(index) => format!("a{index}"),
            Expression::LocalVariable(local) => format!("v{}", local.index()),
            Expression::GlobalVariable(global) => self.global(global),
            Expression::Load { pointer } => self.value(pointer)?,
            Expression::AccessIndex { base, index } if matches!(self.pointee(base), TypeInner::Struct { .. }) => {
                format!("{}.m{index}", self.value(base)?)
            }
            Expression::AccessIndex { base, index } => self.element(base, &index.to_string())?,
            Expression::Access { base, index } if matches!(self.type_of(base), TypeInner::Vector { .. }) => {
                format!("component({}, {})", self.value(base)?, self.value(index)?)
            }
            Expression::Access { base, index } => self.element(base, &self.value(index)?)?,
            Expression::Splat { value, .. } => self.each_component(handle, &[value], |scalars| scalars[0].into())?,
            Expression::Swizzle { size, vector, pattern } => {
                let mut components = Vec::new();
                for &component in &pattern[..size as usize] {
                    components.push(self.element(vector, &(component as u8).to_string())?);
                }
                self.composite(handle, &components)?
            }
            Expression::Compose { ref components, .. } => self.compose(handle, components)?,
            _ => self.operation(handle)?,
        })
    }

    pub(super) fn values(&self, handles: &[Handle<Expression>]) -> Result<Vec<String>> {
        handles.iter().map(|&handle| self.value(handle)).collect()
    }

    fn global(&self, handle: Handle<GlobalVariable>) -> String {
        let global = &self.module.global_variables[handle];
        let name = global_name(self.module, handle);
        if global.space == AddressSpace::WorkGroup {
            name
        } else if types::element_of(self.module, global.ty).is_some() {
            format!("bound.{name}")
        } else {
            // The buffer holds one value.
            format!("bound.{name}[0]")
        }
    }

    /// The type of an expression, or the type that it points to.
    fn pointee(&self, handle: Handle<Expression>) -> &TypeInner {
        match self.type_of(handle) {
            TypeInner::Pointer { base, .. } => &self.module.types[*base].inner,
            other => other,
        }
    }

    fn element(&self, base: Handle<Expression>, index: &str) -> Result<String> {
        let value = self.value(base)?;
        // A buffer's array is a plain pointer. Every other array or vector is a struct around one.
        Ok(match self.pointee(base) {
            TypeInner::Array { size: ArraySize::Dynamic, .. } => format!("{value}[{index}]"),
            _ => format!("{value}.v[{index}]"),
        })
    }

    /// A vector, matrix or array of the type of `handle`.
    fn composite(&self, handle: Handle<Expression>, elements: &[String]) -> Result<String> {
        Ok(self.type_name_of(handle)? + &array_initializer(elements))
    }

    /// The scalars of a scalar, a vector or a matrix, column by column.
    pub(super) fn scalars(&self, handle: Handle<Expression>) -> Result<Vec<String>> {
        let value = self.value(handle)?;
        Ok(match *self.type_of(handle) {
            TypeInner::Vector { size, .. } => (0..size as u8).map(|index| format!("{value}.v[{index}]")).collect(),
            TypeInner::Matrix { columns, rows, .. } => {
                let mut scalars = Vec::new();
                for column in 0..columns as u8 {
                    for row in 0..rows as u8 {
                        scalars.push(format!("{value}.v[{column}].v[{row}]"));
                    }
                }
                scalars
            }
            _ => vec![value],
        })
    }

    /// The value of the type of `handle` that has these scalars. It is the reverse of [`Self::scalars`].
    pub(super) fn assemble(&self, handle: Handle<Expression>, scalars: &[String]) -> Result<String> {
        match *self.type_of(handle) {
            TypeInner::Scalar(_) => Ok(scalars.concat()),
            TypeInner::Matrix { rows, .. } => {
                let columns: Vec<_> = scalars.chunks(rows as usize).map(array_initializer).collect();
                self.composite(handle, &columns)
            }
            _ => self.composite(handle, scalars),
        }
    }

    /// Builds the value of `handle` a scalar at a time. `print` receives the matching scalar of each operand.
    pub(super) fn each_component(
        &self,
        handle: Handle<Expression>,
        operands: &[Handle<Expression>],
        print: impl Fn(&[&str]) -> String,
    ) -> Result<String> {
        let count = match *self.type_of(handle) {
            TypeInner::Scalar(_) => 1,
            TypeInner::Vector { size, .. } => size as usize,
            TypeInner::Matrix { columns, rows, .. } => columns as usize * rows as usize,
            ref other => return unknown(other),
        };
        let operands = operands.iter().map(|&operand| self.scalars(operand)).collect::<Result<Vec<_>>>()?;
        let mut results = Vec::new();
        for index in 0..count {
            // The remainder lets a scalar operand serve every component.
            let matching: Vec<_> = operands.iter().map(|scalars| scalars[index % scalars.len()].as_str()).collect();
            results.push(print(&matching));
        }
        self.assemble(handle, &results)
    }

    fn compose(&self, handle: Handle<Expression>, components: &[Handle<Expression>]) -> Result<String> {
        match *self.type_of(handle) {
            TypeInner::Vector { .. } => {
                // A vector can be made of shorter vectors.
                let mut scalars = Vec::new();
                for &component in components {
                    scalars.extend(self.scalars(component)?);
                }
                self.composite(handle, &scalars)
            }
            TypeInner::Struct { ref members, span } => {
                let initializer = self.struct_initializer(components, members, span)?;
                Ok(self.type_name_of(handle)? + &initializer)
            }
            _ => self.composite(handle, &self.values(components)?),
        }
    }

    /// The values of a struct's members, with zeros for the padding between them.
    fn struct_initializer(&self, values: &[Handle<Expression>], members: &[StructMember], span: u32) -> Result<String> {
        let mut fields = Vec::new();
        for (value, padding) in self.values(values)?.into_iter().zip(types::padding(self.module, members, span)?) {
            fields.push(value);
            if padding > 0 {
                fields.push("{}".into());
            }
        }
        Ok(braces(&fields.join(", ")))
    }
}

/// It has two pairs of braces: one for the struct, and one for the array inside it.
fn array_initializer(elements: &[String]) -> String {
    braces(&braces(&elements.join(", ")))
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
