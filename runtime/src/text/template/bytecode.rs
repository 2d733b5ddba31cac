//! Inserts the checks of [`guards`](super::guards) into a compiled template.
//!
//! minijinja has no hook that sees a value when it is made, so the checks become instructions of the template itself.
//! Its bytecode is outside its stable API, which is why the manifest pins its version exactly.

use minijinja::machinery::{Instruction, Instruction::*, Instructions};

use super::guards::{CHECK_NEW_VALUE, CHECK_STORED_VALUE, COLLECT_LAZY_VIEW};

/// Tells minijinja to look a filter or a test up by name, since the slots of its cache belong to the template's own.
const NOT_CACHED: u8 = u8::MAX;

/// A copy of `program` that checks each value that it makes or walks.
pub fn with_checks<'a>(program: &Instructions<'a>) -> Instructions<'a> {
    let originals: Vec<_> = (0..).map_while(|address| program.get(address)).collect();
    let new_addresses = new_addresses(&originals);
    let relocate = |address: u32| new_addresses[address as usize];

    let mut checked = Instructions::new(program.name(), program.source());
    for (address, original) in (0..).zip(originals) {
        let line = program.get_line(address).unwrap_or(1) as u16;
        for instruction in expand(original, &relocate) {
            checked.add_with_line(instruction, line);
        }
    }
    checked
}

/// Where the expansion of each instruction starts. One more entry gives the end of the program, which a jump can name.
fn new_addresses(originals: &[&Instruction]) -> Vec<u32> {
    let mut addresses = vec![0];
    let mut end = 0;
    for original in originals {
        // The length of an expansion does not depend on where it jumps.
        end += expand(original, &|address| address).len() as u32;
        addresses.push(end);
    }
    addresses
}

/// The instructions that replace `original`. `relocate` maps an address in the old program to one in the new.
///
/// The match names every instruction and every operand, so that a new one in minijinja fails to compile here.
#[deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]
fn expand<'a>(original: &Instruction<'a>, relocate: &dyn Fn(u32) -> u32) -> Vec<Instruction<'a>> {
    let unchanged = || vec![original.clone()];
    let then_check_result = || [unchanged(), check_top(CHECK_NEW_VALUE)].concat();
    match *original {
        // These hold an address, which the inserted instructions have moved.
        Iterate(target) => vec![Iterate(relocate(target))],
        Jump(target) => vec![Jump(relocate(target))],
        JumpIfFalse(target) => vec![JumpIfFalse(relocate(target))],
        JumpIfFalseOrPop(target) => vec![JumpIfFalseOrPop(relocate(target))],
        JumpIfTrueOrPop(target) => vec![JumpIfTrueOrPop(relocate(target))],
        BuildMacro(name, body, flags) => vec![BuildMacro(name, relocate(body), flags)],

        // The namespace is on top of the stack, and the value to store is under it.
        SetAttr(_) => {
            [check_top(CHECK_NEW_VALUE), vec![Swap], check_top(CHECK_STORED_VALUE), vec![Swap], unchanged()].concat()
        }
        // A loop stores the argument of `changed`. A method's count of arguments includes its receiver.
        CallMethod("changed", Some(2)) => [check_top(CHECK_STORED_VALUE), then_check_result()].concat(),
        // With other counts, `loop.changed` would store values that no check has seen, and `loop.cycle` with no values
        // divides by zero. The call fails as one of an unknown method, whose name completes the error's sentence.
        CallMethod("changed", _) | CallMethod("cycle", None | Some(1)) => {
            vec![CallMethod("with these arguments", Some(1))]
        }
        // These give a lazy view of their operand.
        Slice | ApplyFilter("reverse", _, _) => {
            let collect = ApplyFilter(COLLECT_LAZY_VIEW, Some(1), NOT_CACHED);
            [unchanged(), vec![collect], check_top(CHECK_NEW_VALUE)].concat()
        }

        // These can make a value that holds others.
        Add | Mul | StringConcat | BuildList(_) | BuildTuple(_) | BuildMap(_) => then_check_result(),
        // These can walk a value for longer than their fuel pays for, and the check reads the clock.
        Eq | Ne | Gt | Gte | Lt | Lte | In | CompareAndPreserve(_) | GetItem => then_check_result(),
        // A call can do both.
        ApplyFilter(_, _, _) | PerformTest(_, _, _) => then_check_result(),
        CallFunction(_, _) | CallMethod(_, _) | CallObject(_) => then_check_result(),

        // These only move values that have been checked. Arguments last until their call, whose result is checked.
        LoadConst(_) | Lookup(_) | StoreLocal(_) | GetAttr(_) | DupTop | DiscardTop | Swap => unchanged(),
        UnpackList(_) | UnpackLists(_) | BuildKwargs(_) | MergeKwargs(_) => unchanged(),
        // These give a number or a boolean without walking a value.
        Sub | Div | IntDiv | Rem | Pow | Neg | Not | IsUndefined | PushDidNotIterate => unchanged(),
        // Fuel pays for each byte of output.
        Emit | EmitRaw(_) | BeginCapture(_) | EndCapture | PushAutoEscape | PopAutoEscape => unchanged(),
        // These manage scopes. A recursive loop learns its address while it runs, so there is none to relocate.
        PushWith | PushLoop(_) | PopFrame | PopLoopFrame | FastRecurse => unchanged(),
        Enclose(_) | GetClosure | Return => unchanged(),
        // These would run code that has no checks, but the template is given no blocks and no other template to find.
        CallBlock(_) | FastSuper | LoadBlocks | Include(_) | ExportLocals => unchanged(),
    }
}

/// Runs the test called `name` on the top of the stack, and leaves the stack as it was.
fn check_top<'a>(name: &'static str) -> Vec<Instruction<'a>> {
    vec![DupTop, PerformTest(name, Some(1), NOT_CACHED), DiscardTop]
}
