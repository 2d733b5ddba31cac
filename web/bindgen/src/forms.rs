//! The four forms of a module for the CPU: with shared memory or without, and with relaxed SIMD or without.
//!
//! The module is compiled once, with shared memory and the kernels of both instruction sets. It asks an import which
//! set to use, and reaches that set's code only through its table of functions. A form fixes the answer, and empties
//! the other set's slots in the table, after which nothing refers to that code.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use walrus::{
    ConstExpr, ElementItems, ElementKind, FunctionBuilder, FunctionId, GlobalKind, Module, ValType,
    ir::{BinaryOp, Binop, Value, VisitorMut, dfs_pre_order_mut},
};
use wasmparser::{Validator, WasmFeatures};

const CHOICE_MODULE: &str = "tokmill_simd";
const CHOICE: &str = "is_relaxed";
/// The name of each function of a set has its type. That needs `v0` symbols, and that no functions are merged.
const PLAIN_TYPE: &str = "Simd128<false>";
const RELAXED_TYPE: &str = "Simd128<true>";

/// Makes the import read an exported variable, whose value `wasm-opt` cannot assume. Says whether the module has it.
pub fn defer_choice(module: &mut Module) -> Result<bool> {
    let Ok(import) = module.imports.get_func(CHOICE_MODULE, CHOICE) else { return Ok(false) };
    let variable = module.globals.add_local(ValType::I32, true, false, ConstExpr::Value(Value::I32(0)));
    module.exports.add(CHOICE, variable);
    module.replace_imported_func(import, |(body, _)| _ = body.global_get(variable))?;
    Ok(true)
}

/// LLVM gives every function the features that any has, and so makes each `pmin` and `pmax` relaxed. This undoes that.
pub fn restore_strict_extremes(module: &mut Module) {
    struct Restore;
    impl VisitorMut for Restore {
        fn visit_binop_mut(&mut self, Binop { op }: &mut Binop) {
            *op = match *op {
                BinaryOp::F32x4RelaxedMin => BinaryOp::F32x4PMin,
                BinaryOp::F32x4RelaxedMax => BinaryOp::F32x4PMax,
                BinaryOp::F64x2RelaxedMin => BinaryOp::F64x2PMin,
                BinaryOp::F64x2RelaxedMax => BinaryOp::F64x2PMax,
                other => other,
            };
        }
    }
    for (_, function) in module.funcs.iter_local_mut() {
        let entry = function.entry_block();
        dfs_pre_order_mut(&mut Restore, function, entry);
    }
}

/// The slots of the table that belong to each instruction set. `wasm-opt` renames functions, but moves no slot.
pub struct KernelSlots {
    plain: HashSet<usize>,
    relaxed: HashSet<usize>,
}

impl KernelSlots {
    pub fn of(module: &mut Module) -> Result<Self> {
        let table: Vec<_> = table_of(module)?.into_iter().map(|(slot, function)| (slot, *function)).collect();
        let slots_of = |type_name: &str| {
            let has_type = |function| module.funcs.get(function).name.as_ref().is_some_and(|it| it.contains(type_name));
            let slots: HashSet<_> =
                table.iter().filter(|(_, function)| has_type(*function)).map(|(slot, _)| *slot).collect();
            ensure!(!slots.is_empty(), "no function in the table has {type_name} in its name");
            Ok(slots)
        };
        Ok(Self { plain: slots_of(PLAIN_TYPE)?, relaxed: slots_of(RELAXED_TYPE)? })
    }

    /// Fixes the instruction set, and removes the other's code.
    pub fn choose(&self, module: &mut Module, is_relaxed: bool) -> Result<()> {
        let export = module.exports.iter().find(|export| export.name == CHOICE).context("the choice is gone")?;
        let walrus::ExportItem::Global(variable) = export.item else { bail!("{CHOICE} is no variable") };
        module.exports.delete(export.id());
        module.globals.get_mut(variable).kind = GlobalKind::Local(ConstExpr::Value(Value::I32(is_relaxed.into())));

        let mut builder = FunctionBuilder::new(&mut module.types, &[], &[]);
        builder.func_body().unreachable();
        let trap = builder.finish(Vec::new(), &mut module.funcs);
        let unused = if is_relaxed { &self.plain } else { &self.relaxed };
        for (slot, function) in table_of(module)? {
            if unused.contains(&slot) {
                *function = trap;
            }
        }
        walrus::passes::gc::run(module);
        Ok(())
    }
}

/// Each slot of the table that the module fills, with its function.
fn table_of(module: &mut Module) -> Result<Vec<(usize, &mut FunctionId)>> {
    let mut table = Vec::new();
    for element in module.elements.iter_mut() {
        let ElementKind::Active { offset, .. } = &element.kind else { continue };
        let (&ConstExpr::Value(Value::I32(first)), ElementItems::Functions(functions)) = (offset, &mut element.items)
        else {
            bail!("the table is filled in an unexpected way");
        };
        table.extend((first as usize..).zip(functions));
    }
    Ok(table)
}

/// Atomic instructions work on such memory too. Only waiting does not, and one thread never waits.
pub fn unshare_memory(module: &mut Module) {
    for memory in module.memories.iter_mut() {
        memory.shared = false;
        memory.maximum = None;
    }
}

/// A browser without relaxed SIMD refuses a module that has one such instruction, even if it never runs.
pub fn validate(wasm: &[u8], is_relaxed: bool) -> Result<()> {
    let mut features = WasmFeatures::default();
    features.set(WasmFeatures::RELAXED_SIMD, is_relaxed);
    Validator::new_with_features(features).validate_all(wasm).context("a form of the module is invalid")?;
    Ok(())
}
