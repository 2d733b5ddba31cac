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

pub(super) fn vector(size: VectorSize, component: Scalar) -> Result<String> {
    Ok(format!("Vector<{}, {}>", scalar(component)?, size as u32))
}

pub(super) fn name(module: &Module, ty: &TypeResolution) -> Result<String> {
    Ok(match (ty.inner_with(&module.types), ty.handle()) {
        (&TypeInner::Scalar(kind) | &TypeInner::Atomic(kind), _) => scalar(kind)?.into(),
        (&TypeInner::Vector { size, scalar }, _) => vector(size, scalar)?,
        (&TypeInner::Matrix { columns, rows, scalar }, _) => {
            format!("Array<{}, {}>", vector(rows, scalar)?, columns as u32)
        }
        (&TypeInner::Array { base, size: ArraySize::Constant(count), .. }, _) => {
            format!("Array<{}, {count}>", name(module, &TypeResolution::Handle(base))?)
        }
        (TypeInner::Struct { .. }, Some(handle)) => {
            format!("S_{}", suffixed(&module.types[handle].name, handle.index()))
        }
        (other, _) => return unknown(other),
    })
}

/// The type of the elements, if this is an array whose length only its buffer knows.
pub(super) fn element_of(module: &Module, ty: Handle<Type>) -> Option<Handle<Type>> {
    if let TypeInner::Array { base, size: ArraySize::Dynamic, .. } = module.types[ty].inner { Some(base) } else { None }
}

/// For each member of a struct, the bytes of padding that come after it.
pub(super) fn padding(module: &Module, members: &[StructMember], span: u32) -> Result<Vec<u32>> {
    let ends = members.iter().skip(1).map(|member| member.offset).chain([span]);
    let after = |(member, end): (&StructMember, u32)| {
        let size = match module.types[member.ty].inner {
            TypeInner::Scalar(scalar) => scalar.width.into(),
            TypeInner::Vector { size, scalar } => (size as u32).next_power_of_two() * u32::from(scalar.width),
            ref other => other.size(module.to_ctx()),
        };
        (end - member.offset).checked_sub(size).ok_or_else(|| "a member lies in the padding of a vec3".to_owned())
    };
    members.iter().zip(ends).map(after).collect()
}

pub(super) fn declare_structs(module: &Module) -> Result<String> {
    let mut text = String::new();
    for (handle, ty) in module.types.iter() {
        let TypeInner::Struct { ref members, span } = ty.inner else { continue };
        let own = name(module, &TypeResolution::Handle(handle))?;
        text += &format!("struct {own} {{\n");
        for (index, (member, padding)) in members.iter().zip(padding(module, members, span)?).enumerate() {
            text += &format!("    {} m{index};\n", name(module, &TypeResolution::Handle(member.ty))?);
            if padding > 0 {
                text += &format!("    uchar padding{index}[{padding}];\n");
            }
        }
        text += &format!("}};\nstatic_assert(sizeof({own}) == {span}, \"WGSL's layout\");\n");
    }
    Ok(text)
}
