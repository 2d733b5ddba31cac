//! Statements.

use naga::{AtomicFunction, Barrier, BinaryOperator, Block, Expression, GatherMode, Handle, Literal, Statement};

use super::{Result, Scope, function_name, types, unknown};

const MOST_UNROLLED: u32 = 8;

impl Scope<'_> {
    pub(super) fn statements(&mut self, block: &Block) -> Result<()> {
        block.iter().try_for_each(|statement| self.statement(statement))
    }

    fn braced(&mut self, opening: &str, block: &Block) -> Result<()> {
        self.line(format!("{opening}{{"));
        self.statements(block).map(|()| self.line("}".into()))
    }

    /// Evaluates `value` here, as the expression `result`, or for its effect alone.
    fn evaluate(&mut self, result: Option<Handle<Expression>>, value: String) -> Result<()> {
        let Some(result) = result else {
            self.line(format!("{value};"));
            return Ok(());
        };
        self.line(format!(
            "const {} e{} = {value};",
            types::name(self.module, self.resolution(result))?,
            result.index()
        ));
        self.named.insert(result);
        Ok(())
    }

    /// Whether a loop starts by comparing its counter with a small constant. Its arrays stay in registers only if it is
    /// unrolled.
    fn is_short(&self, body: &Block) -> bool {
        let Some(&Statement::If { condition, .. }) = body.iter().find(|first| !matches!(first, Statement::Emit(_)))
        else {
            return false;
        };
        let Expression::Binary { op: BinaryOperator::Less, right, .. } = self.expressions()[condition] else {
            return false;
        };
        let bound = match self.expressions()[right] {
            Expression::Constant(constant) => &self.module.global_expressions[self.module.constants[constant].init],
            ref other => other,
        };
        matches!(*bound, Expression::Literal(Literal::U32(count)) if count <= MOST_UNROLLED)
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => {
                for handle in range.clone() {
                    if self.type_of(handle).pointer_space().is_none() {
                        self.evaluate(Some(handle), self.value(handle)?)?;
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
            Statement::Loop { ref body, ref continuing, break_if: None } => {
                self.loops.1 += 1;
                let label = self.loops.1;
                self.loops.0.push(label);
                if self.is_short(body) {
                    self.line("UNROLL".into());
                }
                self.braced("while (true) {\n", body)?;
                self.loops.0.pop();
                self.braced(&format!("next{label}: "), continuing)?;
                self.line("}".into());
            }
            Statement::Break => self.line("break;".into()),
            Statement::Continue => self.line(format!("goto next{};", self.loops.0.last().unwrap_or(&0))),
            Statement::Return { value } => {
                self.line(format!("return {};", value.map_or(Ok(String::new()), |value| self.value(value))?));
            }
            Statement::Store { pointer, value } => {
                self.line(format!("{} = {};", self.value(pointer)?, self.value(value)?))
            }
            Statement::Call { function, ref arguments, result } => {
                let arguments = arguments.iter().map(|&argument| Ok(format!(", {}", self.value(argument)?)));
                let arguments = arguments.collect::<Result<String>>()?;
                self.evaluate(result, format!("{}(bound{arguments})", function_name(self.module, function)))?;
            }
            Statement::ControlBarrier(kind) if (Barrier::STORAGE | Barrier::WORK_GROUP).contains(kind) => {
                self.line("__syncthreads();".into());
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                self.line("__syncthreads();".into());
                self.evaluate(Some(result), self.value(pointer)?)?;
                self.line("__syncthreads();".into());
            }
            Statement::Atomic { pointer, fun, value, result } => {
                let name = match fun {
                    AtomicFunction::Add => "atomicAdd",
                    AtomicFunction::Max => "atomicMax",
                    AtomicFunction::InclusiveOr => "atomicOr",
                    AtomicFunction::Exchange { compare: None } => "atomicExch",
                    other => return unknown(other),
                };
                self.evaluate(result, format!("{name}(&{}, {})", self.value(pointer)?, self.value(value)?))?;
            }
            // Every lane that has not returned must come here.
            Statement::SubgroupGather { mode: GatherMode::ShuffleXor(mask), argument, result } => {
                let shuffle = |x: &[String]| Ok(format!("__shfl_xor_sync(0xffffffffu, {}, {})", x[0], x[1]));
                self.evaluate(Some(result), self.each_component(result, &[argument, mask], shuffle)?)?;
            }
            ref other => return unknown(other),
        }
        Ok(())
    }
}
