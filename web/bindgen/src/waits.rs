//! Works around a bug in the baseline compiler of V8 11.3, which Node.js 20 has.
//!
//! At a `memory.atomic.wait`, that compiler stores the address as 8 bytes in a stack slot of 4. This overwrites the
//! slot before it, which is often the function's last local. So each wait moves into a function of its own, whose last
//! local is not in use at that point.

use walrus::{
    FunctionBuilder, FunctionId, InstrLocId, Module, ValType,
    ir::{AtomicWait, Call, Instr, Visitor, VisitorMut, dfs_in_order, dfs_pre_order_mut},
};

/// It must come after `wasm-opt`, which would inline those functions.
pub fn isolate(module: &mut Module) {
    let callers: Vec<_> = module.funcs.iter_local().map(|(id, _)| id).collect();
    for caller in callers {
        let function = module.funcs.get(caller).kind.unwrap_local();
        let mut found = Found(Vec::new());
        dfs_in_order(&mut found, function, function.entry_block());
        if found.0.is_empty() {
            continue;
        }
        let wrappers = found.0.into_iter().map(|wait| (wrap(module, &wait), wait)).collect();
        let function = module.funcs.get_mut(caller).kind.unwrap_local_mut();
        let entry = function.entry_block();
        dfs_pre_order_mut(&mut Replace(wrappers), function, entry);
    }
}

fn wrap(module: &mut Module, wait: &AtomicWait) -> FunctionId {
    let expected = if wait.sixty_four { ValType::I64 } else { ValType::I32 };
    let types = [ValType::I32, expected, ValType::I64];
    let parameters = types.map(|kind| module.locals.add(kind));
    let outcome = module.locals.add(ValType::I32);
    let mut builder = FunctionBuilder::new(&mut module.types, &types, &[ValType::I32]);
    let mut body = builder.func_body();
    for parameter in parameters {
        body.local_get(parameter);
    }
    body.instr(wait.clone()).local_tee(outcome);
    builder.finish(parameters.into(), &mut module.funcs)
}

struct Found(Vec<AtomicWait>);

impl Visitor<'_> for Found {
    fn visit_instr(&mut self, instruction: &Instr, _: &InstrLocId) {
        if let Instr::AtomicWait(wait) = instruction {
            self.0.push(wait.clone());
        }
    }
}

/// Each wrapper, with the wait that it does.
struct Replace(Vec<(FunctionId, AtomicWait)>);

impl VisitorMut for Replace {
    fn visit_instr_mut(&mut self, instruction: &mut Instr, _: &mut InstrLocId) {
        let Instr::AtomicWait(wait) = instruction else { return };
        let is_same = |other: &AtomicWait| other.sixty_four == wait.sixty_four && other.arg.offset == wait.arg.offset;
        if let Some(&(func, _)) = self.0.iter().find(|(_, other)| is_same(other)) {
            *instruction = Call { func }.into();
        }
    }
}
