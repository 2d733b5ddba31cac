//! WGSL's types in C, with the same layout in memory.

use naga::{ArraySize, Handle, Module, Scalar, StructMember, Type, TypeInner, VectorSize, proc::TypeResolution};

use super::{Result, suffixed, unknown};

pub(super) fn scalar(scalar: Scalar) -> Result<&'static str> {
    Ok(match scalar {
        Scalar::F32 => "float",
        Scalar::I32 => "int",
        Scalar::U32 => "uint",
        Scalar::BOOL => "bool",
        other => return unknown(other),
    })
}

fn vector(size: VectorSize, component: Scalar) -> Result<String> {
    Ok(format!("Vector<{}, {}>", scalar(component)?, size as u32))
}

pub(super) fn name(module: &Module, ty: &TypeResolution) -> Result<String> {
    let inner = ty.inner_with(&module.types);
    Ok(match *inner {
        TypeInner::Scalar(kind) | TypeInner::Atomic(kind) => scalar(kind)?.into(),
        TypeInner::Vector { size, scalar } => vector(size, scalar)?,
        TypeInner::Matrix { columns, rows, scalar } => format!("Array<{}, {}>", vector(rows, scalar)?, columns as u32),
        TypeInner::Array { base, size: ArraySize::Constant(count), .. } => {
            format!("Array<{}, {count}>", name_of_handle(module, base)?)
        }
        TypeInner::Struct { .. } => {
            let Some(handle) = ty.handle() else { return unknown(inner) };
            format!("S_{}", suffixed(&module.types[handle].name, handle.index()))
        }
        _ => return unknown(inner),
    })
}

pub(super) fn name_of_handle(module: &Module, ty: Handle<Type>) -> Result<String> {
    name(module, &TypeResolution::Handle(ty))
}

/// The type of the elements, if this is an array whose length only its buffer knows.
pub(super) fn element_of(module: &Module, ty: Handle<Type>) -> Option<Handle<Type>> {
    match module.types[ty].inner {
        TypeInner::Array { base, size: ArraySize::Dynamic, .. } => Some(base),
        _ => None,
    }
}

/// The bytes that a type takes in C. They differ from WGSL's for a `vec3`, which C pads to four components.
fn size_in_c(module: &Module, ty: Handle<Type>) -> u32 {
    match module.types[ty].inner {
        TypeInner::Scalar(scalar) => scalar.width.into(),
        TypeInner::Vector { size, scalar } => (size as u32).next_power_of_two() * u32::from(scalar.width),
        ref other => other.size(module.to_ctx()),
    }
}

/// For each member of a struct of `span` bytes, the bytes of padding that come after it.
pub(super) fn padding(module: &Module, members: &[StructMember], span: u32) -> Result<Vec<u32>> {
    let mut padding = Vec::new();
    for (index, member) in members.iter().enumerate() {
        let next_offset = members.get(index + 1).map_or(span, |next| next.offset);
        let room = next_offset - member.offset;
        let spare = room.checked_sub(size_in_c(module, member.ty));
        padding.push(spare.ok_or("a member lies in the padding of a vec3")?);
    }
    Ok(padding)
}

/// Declares every struct of the module, with explicit padding and a check of its size.
pub(super) fn declare_structs(module: &Module) -> Result<String> {
    let mut text = String::new();
    for (handle, ty) in module.types.iter() {
        let TypeInner::Struct { ref members, span } = ty.inner else { continue };
        let struct_name = name_of_handle(module, handle)?;
        let padding = padding(module, members, span)?;
        text += &format!("struct {struct_name} {{\n");
        for (index, member) in members.iter().enumerate() {
            text += &format!("    {} m{index};\n", name_of_handle(module, member.ty)?);
            if padding[index] > 0 {
                text += &format!("    uchar padding{index}[{}];\n", padding[index]);
            }
        }
        text += "};\n";
        text += &format!("static_assert(sizeof({struct_name}) == {span}, \"WGSL's layout\");\n");
    }
    Ok(text)
}
