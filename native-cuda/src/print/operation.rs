//! Operators, conversions and built-in functions, with WGSL's meaning where C's differs.

use naga::{BinaryOperator, Expression, Handle, MathFunction, RelationalFunction, Scalar, TypeInner, UnaryOperator};

use super::{Result, Scope, types, unknown};

impl Scope<'_> {
    pub(super) fn operation(&self, handle: Handle<Expression>) -> Result<String> {
        match self.expressions[handle] {
            Expression::Unary { op, expr } => self.each_component(handle, &[expr], |x| unary(op, x[0])),
            Expression::Binary { op, left, right } => {
                if op == BinaryOperator::Multiply && is_matrix_product(self.type_of(left), self.type_of(right)) {
                    return unknown("a matrix product");
                }
                let kind = self.scalar_of(left)?;
                self.each_component(handle, &[left, right], |x| binary(op, kind, x[0], x[1]))
            }
            Expression::Select { condition, accept, reject } => {
                let choose = |x: &[&str]| format!("({} ? {} : {})", x[0], x[1], x[2]);
                self.each_component(handle, &[condition, accept, reject], choose)
            }
            Expression::Relational { fun: RelationalFunction::All, argument } => self.joined(argument, " && "),
            Expression::Relational { fun: RelationalFunction::Any, argument } => self.joined(argument, " || "),
            Expression::As { expr, target } => {
                let function = conversion(self.scalar_of(expr)?, target)?;
                self.call_on_each(handle, function, &[expr])
            }
            Expression::Bitcast { expr, .. } => {
                let function = bitcast(self.scalar_of(expr)?, self.scalar_of(handle)?)?;
                self.call_on_each(handle, function, &[expr])
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let arguments: Vec<_> = [Some(arg), arg1, arg2, arg3].into_iter().flatten().collect();
                self.math(handle, fun, &arguments)
            }
            ref other => unknown(other),
        }
    }

    /// The type of an expression's components.
    fn scalar_of(&self, handle: Handle<Expression>) -> Result<Scalar> {
        let ty = self.type_of(handle);
        match ty.scalar() {
            Some(scalar) => Ok(scalar),
            None => unknown(ty),
        }
    }

    /// A vector's components, with `operator` between them.
    fn joined(&self, vector: Handle<Expression>, operator: &str) -> Result<String> {
        Ok(format!("({})", self.scalars(vector)?.join(operator)))
    }

    /// Calls a function of scalars for each component.
    fn call_on_each(&self, handle: Handle<Expression>, name: &str, arguments: &[Handle<Expression>]) -> Result<String> {
        self.each_component(handle, arguments, |scalars| format!("{name}({})", scalars.join(", ")))
    }

    /// Calls a function that takes its arguments whole.
    fn call_once(&self, name: &str, arguments: &[Handle<Expression>]) -> Result<String> {
        Ok(format!("{name}({})", self.values(arguments)?.join(", ")))
    }

    fn math(
        &self,
        handle: Handle<Expression>,
        function: MathFunction,
        arguments: &[Handle<Expression>],
    ) -> Result<String> {
        let kind = self.scalar_of(arguments[0])?;
        match function {
            MathFunction::Pack2x16float => self.call_once("pack2x16float", arguments),
            MathFunction::Unpack2x16float => self.call_once("unpack2x16float", arguments),
            MathFunction::Dot4I8Packed => self.call_once("dot4I8Packed", arguments),
            MathFunction::Dot => self.dot(kind, arguments[0], arguments[1]),
            MathFunction::Transpose => self.transpose(handle, arguments[0]),
            _ => self.call_on_each(handle, scalar_function(function, kind)?, arguments),
        }
    }

    fn dot(&self, kind: Scalar, left: Handle<Expression>, right: Handle<Expression>) -> Result<String> {
        let mut sum = String::from("0");
        for (left, right) in self.scalars(left)?.iter().zip(&self.scalars(right)?) {
            sum = if kind == Scalar::F32 {
                format!("fmaf({left}, {right}, {sum})")
            } else {
                let product = binary(BinaryOperator::Multiply, kind, left, right);
                binary(BinaryOperator::Add, kind, &sum, &product)
            };
        }
        Ok(sum)
    }

    fn transpose(&self, handle: Handle<Expression>, matrix: Handle<Expression>) -> Result<String> {
        let TypeInner::Matrix { columns, rows, .. } = *self.type_of(matrix) else {
            return unknown(MathFunction::Transpose);
        };
        let by_column = self.scalars(matrix)?;
        let mut by_row = Vec::new();
        for row in 0..rows as usize {
            for column in 0..columns as usize {
                by_row.push(by_column[column * rows as usize + row].clone());
            }
        }
        self.assemble(handle, &by_row)
    }
}

/// Whether multiplying these is linear algebra, and not a product of components.
fn is_matrix_product(left: &TypeInner, right: &TypeInner) -> bool {
    let has_matrix = matches!(left, TypeInner::Matrix { .. }) || matches!(right, TypeInner::Matrix { .. });
    let has_scalar = matches!(left, TypeInner::Scalar(_)) || matches!(right, TypeInner::Scalar(_));
    has_matrix && !has_scalar
}

/// The function that converts a value.
fn conversion(from: Scalar, to: Scalar) -> Result<&'static str> {
    match (from, to) {
        // These saturate, where C's casts are undefined.
        (Scalar::F32, Scalar::U32) => Ok("__float2uint_rz"),
        (Scalar::F32, Scalar::I32) => Ok("__float2int_rz"),
        _ => types::scalar(to),
    }
}

/// The function that reinterprets bits. Between integers, a cast does that.
fn bitcast(from: Scalar, to: Scalar) -> Result<&'static str> {
    match (from, to) {
        (Scalar::F32, Scalar::U32) => Ok("__float_as_uint"),
        (Scalar::F32, Scalar::I32) => Ok("__float_as_int"),
        (Scalar::U32, Scalar::F32) => Ok("__uint_as_float"),
        (Scalar::I32, Scalar::F32) => Ok("__int_as_float"),
        _ => types::scalar(to),
    }
}

/// The name of a function that WGSL applies to each component.
fn scalar_function(function: MathFunction, kind: Scalar) -> Result<&'static str> {
    use MathFunction::*;
    Ok(match function {
        Abs if kind == Scalar::F32 => "fabsf",
        Min => "min",
        Max => "max",
        Clamp => "clamp",
        Sign => "sign",
        Floor => "floorf",
        Fract => "fract",
        Round => "rintf",
        Fma => "fmaf",
        Sqrt => "sqrtf",
        InverseSqrt => "rsqrtf",
        Exp => "expf",
        Log => "logf",
        // WGSL promises them only from −π to π. `sinf` takes local memory for larger angles.
        Sin => "__sinf",
        Cos => "__cosf",
        Tanh => "tanhf",
        _ => return unknown(function),
    })
}

fn unary(operator: UnaryOperator, operand: &str) -> String {
    let sign = match operator {
        UnaryOperator::Negate => '-',
        UnaryOperator::LogicalNot => '!',
        UnaryOperator::BitwiseNot => '~',
    };
    format!("({sign}{operand})")
}

fn binary(operator: BinaryOperator, kind: Scalar, left: &str, right: &str) -> String {
    use BinaryOperator::*;
    let sign = match operator {
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide => "/",
        Modulo if kind == Scalar::F32 => return format!("fmodf({left}, {right})"),
        Modulo => "%",
        Equal => "==",
        NotEqual => "!=",
        Less => "<",
        LessEqual => "<=",
        Greater => ">",
        GreaterEqual => ">=",
        And if kind != Scalar::BOOL => "&",
        InclusiveOr if kind != Scalar::BOOL => "|",
        And | LogicalAnd => "&&",
        InclusiveOr | LogicalOr => "||",
        ExclusiveOr => "^",
        ShiftLeft => "<<",
        ShiftRight => ">>",
    };
    // WGSL takes the count of a shift modulo 32, where C leaves a larger one undefined.
    let right = if matches!(operator, ShiftLeft | ShiftRight) { format!("({right} & 31u)") } else { right.to_owned() };
    // WGSL's signed integers wrap, and in C only unsigned ones do.
    if kind == Scalar::I32 && matches!(operator, Add | Subtract | Multiply | ShiftLeft) {
        return format!("int(uint({left}) {sign} uint({right}))");
    }
    format!("({left} {sign} {right})")
}
