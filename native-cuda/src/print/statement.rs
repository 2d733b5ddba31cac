//! Statements, which are appended to the scope's text.

use naga::{
    AtomicFunction, Barrier, BinaryOperator, Block, Expression, Function, GatherMode, Handle, Literal, Statement,
};

use super::{Result, Scope, function_name, unknown};

/// A loop is unrolled if it counts to a constant of at most this.
const MAX_UNROLLED: u32 = 8;
const BARRIER: &str = "__syncthreads();";

impl Scope<'_> {
    pub(super) fn statements(&mut self, block: &Block) -> Result<()> {
        for statement in block.iter() {
            self.statement(statement)?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => {
                for handle in range.clone() {
                    // A pointer is printed anew wherever it is used.
                    let is_pointer = self.type_of(handle).pointer_space().is_some();
                    if !is_pointer {
                        self.define(handle, &self.value(handle)?)?;
                    }
                }
            }
            Statement::Block(ref block) => self.braced("", block)?,
            Statement::If { condition, ref accept, ref reject } => {
                self.braced(&format!("if ({}) ", self.value(condition)?), accept)?;
                if !reject.is_empty() {
                    self.braced("else ", reject)?;
                }
            }
            Statement::Loop { ref body, ref continuing, break_if: None } => self.loop_statement(body, continuing)?,
            Statement::Break => self.line("break;"),
            Statement::Continue => {
                let innermost = self.open_loops.last().unwrap_or(&0);
                self.line(&format!("goto next{innermost};"));
            }
            Statement::Return { value: Some(value) } => self.line(&format!("return {};", self.value(value)?)),
            Statement::Return { value: None } => self.line("return ;"),
            Statement::Store { pointer, value } => {
                self.line(&format!("{} = {};", self.value(pointer)?, self.value(value)?));
            }
            Statement::Call { function, ref arguments, result } => {
                let call = self.call(function, arguments)?;
                self.evaluate(result, &call)?;
            }
            Statement::ControlBarrier(kind) if (Barrier::STORAGE | Barrier::WORK_GROUP).contains(kind) => {
                self.line(BARRIER);
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                self.line(BARRIER);
                self.define(result, &self.value(pointer)?)?;
                self.line(BARRIER);
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let call = format!("{}(&{}, {})", atomic_function(fun)?, self.value(pointer)?, self.value(value)?);
                self.evaluate(result, &call)?;
            }
            Statement::SubgroupGather { mode: GatherMode::ShuffleXor(mask), argument, result } => {
                // The first argument names all the lanes, so every lane that has not returned must come here.
                let shuffle = |x: &[&str]| format!("__shfl_xor_sync(0xffffffffu, {}, {})", x[0], x[1]);
                let shuffled = self.each_component(result, &[argument, mask], shuffle)?;
                self.define(result, &shuffled)?;
            }
            ref other => return unknown(other),
        }
        Ok(())
    }

    fn braced(&mut self, opening: &str, block: &Block) -> Result<()> {
        self.line(&format!("{opening}{{"));
        self.statements(block)?;
        self.line("}");
        Ok(())
    }

    /// Evaluates `value` here, into a constant that stands for the expression from now on.
    fn define(&mut self, expression: Handle<Expression>, value: &str) -> Result<()> {
        let ty = self.type_name_of(expression)?;
        self.line(&format!("const {ty} e{} = {value};", expression.index()));
        self.named.insert(expression);
        Ok(())
    }

    /// Evaluates `value` here, as the expression `result`, or else for its effect alone.
    fn evaluate(&mut self, result: Option<Handle<Expression>>, value: &str) -> Result<()> {
        match result {
            Some(result) => self.define(result, value)?,
            None => self.line(&format!("{value};")),
        }
        Ok(())
    }

    fn call(&self, function: Handle<Function>, arguments: &[Handle<Expression>]) -> Result<String> {
        let mut values = vec!["bound".to_owned()];
        values.extend(self.values(arguments)?);
        Ok(format!("{}({})", function_name(self.module, function), values.join(", ")))
    }

    /// Prints `while (true) { { body } next1: { continuing } }`.
    ///
    /// C's `continue` would skip the `continuing` block, so WGSL's becomes a jump to its label.
    fn loop_statement(&mut self, body: &Block, continuing: &Block) -> Result<()> {
        self.loop_count += 1;
        let number = self.loop_count;
        // The arrays that a loop indexes stay in registers only if it is unrolled.
        if self.constant_bound(body).is_some_and(|bound| bound <= MAX_UNROLLED) {
            self.line("UNROLL");
        }
        self.line("while (true) {");
        self.open_loops.push(number);
        self.braced("", body)?;
        self.open_loops.pop();
        self.braced(&format!("next{number}: "), continuing)?;
        self.line("}");
        Ok(())
    }

    /// The constant with which a loop's body starts by comparing its counter, if it does.
    fn constant_bound(&self, body: &Block) -> Option<u32> {
        let first = body.iter().find(|statement| !matches!(statement, Statement::Emit(_)))?;
        let Statement::If { condition, .. } = *first else { return None };
        let Expression::Binary { op: BinaryOperator::Less, right, .. } = self.expressions[condition] else {
            return None;
        };
        let bound = match self.expressions[right] {
            Expression::Constant(constant) => &self.module.global_expressions[self.module.constants[constant].init],
            ref other => other,
        };
        match *bound {
            Expression::Literal(Literal::U32(bound)) => Some(bound),
            _ => None,
        }
    }
}

fn atomic_function(function: AtomicFunction) -> Result<&'static str> {
    Ok(match function {
        AtomicFunction::Add => "atomicAdd",
        AtomicFunction::Max => "atomicMax",
        AtomicFunction::InclusiveOr => "atomicOr",
        AtomicFunction::Exchange { compare: None } => "atomicExch",
        other => return unknown(other),
    })
}
