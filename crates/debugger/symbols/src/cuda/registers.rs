//! The types of registers, and the registers or PTX variable in which a function returns its value.

use super::CudaDebugInfo;
use super::code::{Code, Site};
use crate::types::{Kind, Number, Type};
use crate::value::{Object, Reader};
use warpstep_cubin::{Bank, Register};
use warpstep_ptx::{self as ptx, Declared};

impl CudaDebugInfo {
    /// What the function is about to return, if it stands at its return and the type is known.
    pub(super) fn read_return_value(&self, site: Site, reader: Reader<'_>) -> Option<Object> {
        let (gpu, frame) = reader.thread().ok()??;
        let ty = self.root(site.function)?.result.clone();
        let Code::Ptx(module, _) = &self.code else {
            // The calling convention returns a number in R4, and its upper half in R5.
            let word = |name| gpu.register(frame, name).ok();
            let high = if ty.shape()?.size() > 4 { word("R5")? } else { 0 };
            return Some(Object::bits(ty, high << 32 | word("R4")?));
        };
        let results = &module.functions[site.function].results;
        let stored = results.first().filter(|stored| !matches!(ty, Type::Void) && stored.size >= ty.size())?;
        Some(Object::at(ty, gpu.address_of(frame, &stored.name).ok()?))
    }

    /// A register of this function. One of PTX has the type that it was declared with.
    pub(super) fn type_of_register(&self, name: &str, site: Option<Site>) -> Option<Type> {
        if let (Some(_), Some(Register(bank, _))) = (self.code.cubin(), Register::named(name)) {
            let is_predicate = matches!(bank, Bank::Predicate | Bank::UniformPredicate);
            return Some(Type::Number(if is_predicate { Number::BOOL } else { Number::INT }));
        }
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        let scalar =
            self.code.ptx_function(site?.function)?.1.declarations.iter().find_map(
                |declaration| match declaration.what {
                    Declared::Register { scalar, count }
                        if declaration.name == if count.is_some() { stem } else { name } =>
                    {
                        Some(scalar)
                    }
                    _ => None,
                },
            )?;
        let kind = match scalar.kind {
            ptx::Kind::Predicate => Kind::Bool,
            ptx::Kind::Float => Kind::Float,
            ptx::Kind::Unsigned => Kind::Unsigned,
            ptx::Kind::Bits | ptx::Kind::Signed => Kind::Signed,
        };
        Number::of(kind, scalar.size as u8).map(Type::Number)
    }
}
