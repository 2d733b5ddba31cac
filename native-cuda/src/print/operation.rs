//! Operators, conversions and built-in functions, with WGSL's meaning where C's differs.

use naga::{BinaryOperator, Expression, Handle, MathFunction, RelationalFunction, Scalar, TypeInner, UnaryOperator};

use super::{Result, Scope, types, unknown};

impl Scope<'_> {
    pub(super) fn operation(&self, handle: Handle<Expression>) -> Result<String> {
        match self.expressions()[handle] {
            Expression::Unary { op, expr } => {
                let sign = match op {
                    UnaryOperator::Negate => '-',
                    UnaryOperator::LogicalNot => '!',
                    UnaryOperator::BitwiseNot => '~',
                };
                self.each_component(handle, &[expr], |x| Ok(format!("({sign}{})", x[0])))
            }
            Expression::Binary { op, left, right } => {
                let kinds = [left, right].map(|side| self.type_of(side));
                let has_matrix = kinds.iter().any(|kind| matches!(kind, TypeInner::Matrix { .. }));
                let has_scalar = kinds.iter().any(|kind| matches!(kind, TypeInner::Scalar(_)));
                if op == BinaryOperator::Multiply && has_matrix && !has_scalar {
                    return unknown("a matrix product");
                }
                let kind = self.scalar_of(left)?;
                self.each_component(handle, &[left, right], |x| Ok(binary(op, kind, &x[0], &x[1])))
            }
            Expression::Select { condition, accept, reject } => {
                self.each_component(handle, &[condition, accept, reject], |x| {
                    Ok(format!("({} ? {} : {})", x[0], x[1], x[2]))
                })
            }
            Expression::Relational { fun: RelationalFunction::All, argument } => self.joined(argument, " && "),
            Expression::Relational { fun: RelationalFunction::Any, argument } => self.joined(argument, " || "),
            Expression::As { expr, target } => {
                // These saturate, where C's casts are undefined.
                let convert = match (self.scalar_of(expr)?, target) {
                    (Scalar::F32, Scalar::U32) => "__float2uint_rz",
                    (Scalar::F32, Scalar::I32) => "__float2int_rz",
                    _ => types::scalar(target)?,
                };
                self.call_on_each(handle, convert, &[expr])
            }
            Expression::Bitcast { expr, .. } => {
                let convert = match (self.scalar_of(expr)?, self.scalar_of(handle)?) {
                    (Scalar::F32, Scalar::U32) => "__float_as_uint",
                    (Scalar::F32, Scalar::I32) => "__float_as_int",
                    (Scalar::U32, Scalar::F32) => "__uint_as_float",
                    (Scalar::I32, Scalar::F32) => "__int_as_float",
                    (_, target) => types::scalar(target)?,
                };
                self.call_on_each(handle, convert, &[expr])
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                self.math(handle, fun, &[Some(arg), arg1, arg2, arg3].into_iter().flatten().collect::<Vec<_>>())
            }
            ref other => unknown(other),
        }
    }

    fn scalar_of(&self, handle: Handle<Expression>) -> Result<Scalar> {
        self.type_of(handle).scalar().map_or_else(|| unknown(self.type_of(handle)), Ok)
    }

    fn joined(&self, vector: Handle<Expression>, operator: &str) -> Result<String> {
        Ok(format!("({})", self.scalars(vector)?.join(operator)))
    }

    fn call_on_each(&self, handle: Handle<Expression>, name: &str, arguments: &[Handle<Expression>]) -> Result<String> {
        self.each_component(handle, arguments, |parts| Ok(format!("{name}({})", parts.join(", "))))
    }

    fn math(
        &self,
        handle: Handle<Expression>,
        function: MathFunction,
        arguments: &[Handle<Expression>],
    ) -> Result<String> {
        use MathFunction::*;
        let kind = self.scalar_of(arguments[0])?;
        let whole = |name| {
            let values = arguments.iter().map(|&argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
            Ok(format!("{name}({})", values.join(", ")))
        };
        let name = match (function, self.type_of(arguments[0])) {
            (Abs, _) if kind == Scalar::F32 => "fabsf",
            (Min, _) => "min",
            (Max, _) => "max",
            (Clamp, _) => "clamp",
            (Sign, _) => "sign",
            (Floor, _) => "floorf",
            (Fract, _) => "fract",
            (Round, _) => "rintf",
            (Fma, _) => "fmaf",
            (Sqrt, _) => "sqrtf",
            (InverseSqrt, _) => "rsqrtf",
            (Exp, _) => "expf",
            (Log, _) => "logf",
            // WGSL promises them only from −π to π. `sinf` takes local memory for larger angles.
            (Sin, _) => "__sinf",
            (Cos, _) => "__cosf",
            (Tanh, _) => "tanhf",
            (Pack2x16float, _) => return whole("pack2x16float"),
            (Unpack2x16float, _) => return whole("unpack2x16float"),
            (Dot4I8Packed, _) => return whole("dot4I8Packed"),
            (Dot, _) => {
                let add = |sum: String, (a, b): (String, String)| match kind {
                    Scalar::F32 => format!("fmaf({a}, {b}, {sum})"),
                    _ => binary(BinaryOperator::Add, kind, &sum, &binary(BinaryOperator::Multiply, kind, &a, &b)),
                };
                return Ok(self
                    .scalars(arguments[0])?
                    .into_iter()
                    .zip(self.scalars(arguments[1])?)
                    .fold("0".into(), add));
            }
            (Transpose, &TypeInner::Matrix { columns, rows, .. }) => {
                let (scalars, columns, rows) = (self.scalars(arguments[0])?, columns as usize, rows as usize);
                let moved = (0..scalars.len()).map(|index| scalars[index % columns * rows + index / columns].clone());
                return self.assemble(handle, moved.collect());
            }
            _ => return unknown(function),
        };
        self.call_on_each(handle, name, arguments)
    }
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
    let right = if matches!(operator, ShiftLeft | ShiftRight) { format!("({right} & 31u)") } else { right.to_owned() };
    // Signed integers wrap too.
    if kind == Scalar::I32 && matches!(operator, Add | Subtract | Multiply | ShiftLeft) {
        return format!("int(uint({left}) {sign} uint({right}))");
    }
    format!("({left} {sign} {right})")
}
