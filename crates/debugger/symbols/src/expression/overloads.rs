//! Chooses among the functions of one name as C++ does, and converts the arguments of the call.

use super::Node;
use super::evaluate::{cast, find_base, named_member, operands};
use crate::callable::Callable;
use crate::error::{Result, invalid};
use crate::library;
use crate::template_name::{TemplateName, are_same_arguments, is_same_argument};
use crate::types::{NumberType, Type};
use crate::value::{Object, ValueReader};
use warpstep_gpu_interface::{Space, brief_name};

/// How many entries of a virtual table are searched for a method.
const MAX_VIRTUAL_METHODS: u64 = 256;

/// How well an argument fits its parameter, from the best on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    AddsConst,
    Promotion,
    Conversion,
}

pub struct Invocation {
    pub function: Callable,
    /// The methods of derived classes that may stand in for it.
    pub overriders: Vec<Callable>,
    /// These begin with the object, for a method.
    pub arguments: Vec<Node>,
}

pub fn is_base_of(base: &Type, derived: &Type) -> bool {
    find_base(derived, base)
        .ok()
        .flatten()
        .and_then(|mut path| path.pop())
        .is_some_and(|member| member.ty.is_same(base))
}

/// Returns `None` if an object of one class cannot be used as one of another.
fn reference_fit(wanted: &Type, given: &Type) -> Option<Fit> {
    match (wanted.is_const(), given.is_const()) {
        (false, true) => None,
        (true, false) if wanted.is_same(given) => Some(Fit::AddsConst),
        _ if wanted.is_same(given) => Some(Fit::Exact),
        _ => is_base_of(wanted, given).then_some(Fit::Conversion),
    }
}

fn fit(parameter: &Type, argument: &Object) -> Option<Fit> {
    let given = &argument.ty;
    let as_number = || {
        library::decay(argument.clone(), ValueReader::TypesOnly)
            .ok()
            .filter(|value| matches!(value.ty.unqualified(), Type::Number(_) | Type::Enum(_)))
    };
    match (parameter.unqualified(), given.unqualified()) {
        (Type::Reference(target), _) => {
            reference_fit(target, given).or_else(|| fit(target, argument).filter(|_| target.is_const()))
        }
        (Type::Pointer(target), Type::Pointer(source) | Type::Array(source, _)) => {
            let is_void = |ty: &Type| matches!(ty.unqualified(), Type::Void);
            reference_fit(target, source).or((is_void(target) || is_void(source)).then_some(Fit::Conversion))
        }
        // A class that cannot be copied bit by bit is passed by its address.
        (Type::Pointer(target), Type::Record(_)) => target.is_same(given).then_some(Fit::Exact),
        _ if parameter.is_same(given) => Some(Fit::Exact),
        (Type::Record(_), Type::Record(_)) => is_base_of(parameter, given).then_some(Fit::Conversion),
        (&Type::Number(wanted), _) => {
            let own = as_number()?.ty.number()?;
            let promoted = if own.is_float() { NumberType::DOUBLE } else { NumberType::INT };
            Some(if wanted == promoted && own.size < wanted.size { Fit::Promotion } else { Fit::Conversion })
        }
        _ => None,
    }
}

/// Returns the fit of each argument, or `None` if the function cannot take them.
fn fits(function: &Callable, explicit: &[String], has_object: bool, arguments: &[Object]) -> Option<Vec<Fit>> {
    let template = TemplateName::of(&function.name).arguments;
    if !are_same_arguments(explicit, template.get(..explicit.len())?) {
        return None;
    }
    let (objects, arguments) = arguments.split_at_checked(has_object.into())?;
    let receivers = objects.iter().map(|object| reference_fit(function.receiver.as_ref()?, &object.ty));
    let fit_of = |(parameter, argument): (&Type, &Object)| {
        // C++ would make another instance of the template, and the program lacks that one.
        let plain = parameter.innermost().to_string();
        let is_deduced = template[explicit.len()..].iter().any(|own| is_same_argument(own, &plain));
        fit(parameter, argument).filter(|&fit| fit <= Fit::AddsConst || !is_deduced)
    };
    let is_callable = arguments.len() == function.parameters.len();
    receivers
        .chain(function.parameters.iter().zip(arguments).map(fit_of))
        .collect::<Option<_>>()
        .filter(|_| is_callable)
}

/// Returns the best of some functions with the worst fit that it has, or `None` if none can take the arguments. Each
/// function comes with whether the first argument is its object.
pub fn choose(
    candidates: Vec<(Callable, bool)>,
    explicit: &[String],
    arguments: &[Object],
) -> Result<Option<(Callable, Fit)>> {
    let rated = candidates
        .into_iter()
        .filter_map(|(function, has_object)| Some((fits(&function, explicit, has_object, arguments)?, function)));
    let viable: Vec<_> = rated.collect();
    let is_template = |function: &Callable| function.name.ends_with('>');
    let beats = |(own, function): &(Vec<Fit>, Callable), (other, rival): &(Vec<Fit>, Callable)| {
        own.iter().zip(other).all(|(own, other)| own <= other)
            && (own != other || (is_template(rival) && !is_template(function)))
    };
    let mut unbeaten = viable.iter().filter(|one| !viable.iter().any(|other| beats(other, one)));
    match (unbeaten.next(), unbeaten.next()) {
        (Some((_, one)), Some((_, other))) => invalid(format!(
            "the call fits both {} and {}; cast its arguments, or qualify its name",
            describe(one),
            describe(other)
        )),
        (best, _) => {
            Ok(best.map(|(fits, function)| (function.clone(), fits.iter().copied().max().unwrap_or(Fit::Exact))))
        }
    }
}

pub fn describe(function: &Callable) -> String {
    let parameters: Vec<_> = function.parameters.iter().map(|ty| brief_name(&ty.to_string())).collect();
    format!("{}({})", brief_name(&function.name), parameters.join(", "))
}

/// Gives an argument the type that its parameter has or refers to.
fn converted(parameter: &Type, argument: Object, reader: ValueReader<'_>) -> Result<Object> {
    match (parameter.unqualified(), argument.ty.unqualified()) {
        (Type::Reference(target), _) if target.is_same(&argument.ty) => Ok(argument),
        (Type::Reference(target), _) => converted(target, argument, reader),
        (Type::Pointer(_), Type::Record(_)) => Ok(argument),
        _ => cast(parameter, Space::Generic, argument, reader),
    }
}

impl Invocation {
    pub fn evaluate(&self, reader: ValueReader<'_>) -> Result<Object> {
        let mut arguments = operands(&self.arguments, reader)?.into_iter();
        let mut function = &self.function;
        let mut passed = Vec::new();
        if function.receiver.is_some()
            && !function.is_constructor()
            && let Some(mut object) = arguments.next()
        {
            if !self.overriders.is_empty() && !matches!(reader, ValueReader::TypesOnly) {
                function = self.dispatch(&object, reader)?;
            }
            if let Some(class) = function.receiver.as_ref().filter(|class| !class.is_same(&object.ty)) {
                object = cast(
                    &if object.address().is_some() { Type::Reference(class.clone().into()) } else { class.clone() },
                    Space::Generic,
                    object,
                    reader,
                )?;
            }
            passed.push(object);
        }
        for (parameter, argument) in function.parameters.iter().zip(arguments) {
            passed.push(converted(parameter, argument, reader)?);
        }
        function.call(&passed, reader)
    }

    /// Finds the method that the object's virtual table has.
    fn dispatch(&self, object: &Object, reader: ValueReader<'_>) -> Result<&Callable> {
        let table = named_member(object, "__vptr", reader)?.map(|pointer| reader.bits(&pointer)).transpose()?;
        let entry = |index: u64| reader.bits(&Object::at(Type::Void.pointer(), table?.wrapping_add(8 * index))).ok();
        let all = || self.overriders.iter().chain([&self.function]);
        let found = (0..MAX_VIRTUAL_METHODS)
            .map_while(entry)
            .find_map(|address| all().find(|method| method.code.address().0 == address));
        let unknown = || {
            invalid(format!(
                "{} may be virtual, and it is not known which override this object has",
                brief_name(&self.function.name)
            ))
        };
        found.map_or_else(unknown, Ok)
    }
}
