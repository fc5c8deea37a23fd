//! The functions of a module that an expression can call, and how values are passed to them.

use crate::error::{Error, Result};
use crate::library;
use crate::template_name::TemplateName;
use crate::types::Type;
use crate::value::{Object, ValuePlace, ValueReader};
use std::sync::Arc;
use warpstep_caller::{CallError, CallMemory, PreparedFunction};
use warpstep_gpu_interface::{Activation, Inspect, Pc, brief_name};

/// The code of one function.
pub trait FunctionCode: Send + Sync {
    /// What a pointer to the function holds.
    fn address(&self) -> Pc;
    fn prepare(&self, gpu: &dyn Inspect, frame: Activation) -> Result<Arc<PreparedFunction>>;
}

#[derive(Clone)]
pub struct Callable {
    /// The qualified name, with template arguments.
    pub name: Arc<str>,
    /// For a method, the class that `this` points to, with its qualifiers.
    pub receiver: Option<Type>,
    /// The types of the parameters that the source has.
    pub parameters: Vec<Type>,
    pub result: Type,
    /// A class that cannot be copied bit by bit is returned through a pointer. This is that parameter's position.
    pub result_pointer: Option<usize>,
    pub code: Arc<dyn FunctionCode>,
}

impl Callable {
    pub fn is_constructor(&self) -> bool {
        matches!(&TemplateName::path(&self.name)[..], [.., class, own] if class.stem == own.stem)
            && self.receiver.is_some()
    }

    fn failure(&self, error: CallError) -> Error {
        Error::Invalid(format!("the call of {} has no result, since it {error}", brief_name(&self.name)))
    }

    /// `arguments` begin with the object, for a method other than a constructor. Each has its parameter's type, or
    /// that to which the parameter refers.
    pub fn call(&self, arguments: &[Object], reader: ValueReader<'_>) -> Result<Object> {
        let built = self.receiver.as_ref().filter(|_| self.is_constructor());
        let result = built.unwrap_or(&self.result);
        let Some((gpu, frame)) = reader.thread()? else {
            let ty = if let Type::Reference(target) = result.unqualified() { target } else { result };
            return Ok(Object::at(ty.clone(), 0));
        };
        let memory = &mut CallMemory::new(gpu, frame.lane);
        let failed = |error| self.failure(error);
        let receiver =
            self.receiver.iter().filter(|_| built.is_none()).map(|class| Type::Reference(class.clone().into()));
        let mut passed = Vec::new();
        for (parameter, argument) in receiver.chain(self.parameters.iter().cloned()).zip(arguments) {
            let is_by_address = matches!(
                (parameter.unqualified(), argument.ty.unqualified()),
                (Type::Reference(_), _) | (Type::Pointer(_), Type::Record(_))
            );
            passed.push(match (argument.address(), argument.ty.number()) {
                (Some(address), _) if is_by_address => address.to_le_bytes().into(),
                _ if is_by_address => memory.temporary(&reader.bytes(argument)?).map_err(failed)?.to_le_bytes().into(),
                // A small integer travels in a whole register.
                (_, Some(number)) if !number.is_float() => reader.scalar(argument)?.integer().to_le_bytes().into(),
                _ => reader.bytes(argument)?,
            });
        }
        let mut result_address = None;
        if let Some(position) = built.map(|_| 0).or(self.result_pointer) {
            let address = memory.temporary(&vec![0; result.size().min(1 << 21) as usize]).map_err(failed)?;
            passed.insert(position, result_address.insert(address).to_le_bytes().into());
        }
        let returned = self.code.prepare(gpu, frame)?.call(memory, &passed).map_err(failed)?;
        let value = Object { ty: result.clone(), place: ValuePlace::Bytes(returned.into()) };
        match (result.unqualified(), result_address) {
            (_, Some(address)) => copied(result, address, memory),
            (Type::Reference(target), _) => match reader.bits(&value)? {
                address if memory.is_unchanged(address, target.size() as usize) => {
                    Ok(Object::at(Type::clone(target), memory.on_gpu(address)))
                }
                address => copied(target, address, memory),
            },
            (Type::Pointer(_), _) => Ok(Object::bits(result.clone(), memory.on_gpu(reader.bits(&value)?))),
            (Type::Record(_), _) if library::wrapped_number(result).is_none() => Ok(value),
            _ => Ok(Object::bits(result.clone(), reader.all_bits(&value)?)),
        }
    }
}

/// Copies a value out of a call's memory, which is about to go.
fn copied(ty: &Type, address: u64, memory: &CallMemory<'_>) -> Result<Object> {
    let mut bytes = vec![0; ty.size().min(1 << 21) as usize];
    memory.read(address, &mut bytes)?;
    Ok(Object { ty: ty.clone(), place: ValuePlace::Bytes(bytes.into()) })
}
