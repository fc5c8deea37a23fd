//! Finds what a name in an expression stands for.

use super::calls::Resolver;
use super::{Builtin, Expression, Node, parse_type};
use crate::definitions::{Definition, Meaning};
use crate::error::{Error, Result, invalid};
use crate::library::IntTuple;
use crate::number_value::NumberValue;
use crate::scope::Scope;
use crate::template_name::integer_argument;
use crate::types::{NumberType, Type};
use crate::value::{Object, ValuePlace, ValueReader};
use warpstep_gpu_interface::Space;

pub fn integer(number: NumberType, value: i128) -> Node {
    Node::Value(Object::number(number, NumberValue::Integer(value)))
}

fn builtin(name: &str) -> Option<Node> {
    let vector = |builtin| Some(Node::Builtin(builtin, Type::vector("uint3")?));
    let number = |builtin| Some(Node::Builtin(builtin, Type::Number(NumberType::UNSIGNED)));
    match name {
        "threadIdx" | "$tid" | "gl_LocalInvocationID" => vector(Builtin::ThreadIndex),
        "blockIdx" | "$ctaid" | "gl_WorkGroupID" => vector(Builtin::BlockIndex),
        "blockDim" | "$ntid" | "gl_WorkGroupSize" => vector(Builtin::BlockExtent),
        "gridDim" | "$nctaid" | "gl_NumWorkGroups" => vector(Builtin::GridExtent),
        "gl_GlobalInvocationID" => vector(Builtin::GlobalIndex),
        "gl_LocalInvocationIndex" => number(Builtin::LocalNumber),
        "$laneid" => number(Builtin::Lane),
        "$warpid" => number(Builtin::Warp),
        "$smid" => number(Builtin::Sm),
        "$rank" => number(Builtin::Rank),
        "$pc" => Some(Node::Builtin(Builtin::Pc, Type::Void.pointer())),
        "warpSize" => Some(integer(NumberType::INT, 32)),
        "true" | "false" => Some(integer(NumberType::BOOL, (name == "true").into())),
        "nullptr" | "NULL" => Some(Node::Value(Object::bits(Type::Void.pointer(), 0u64))),
        _ => None,
    }
}

/// The constants of the standard headers, and CuTe's `_`.
fn well_known(name: &str) -> Option<Node> {
    let float = |number, value| Node::Value(Object::number(number, NumberValue::Float(value)));
    Some(match name.trim_start_matches("cute::") {
        "INFINITY" => float(NumberType::FLOAT, f64::INFINITY),
        "NAN" => float(NumberType::FLOAT, f64::NAN),
        "FLT_MAX" => float(NumberType::FLOAT, f32::MAX.into()),
        "FLT_MIN" => float(NumberType::FLOAT, f32::MIN_POSITIVE.into()),
        "FLT_EPSILON" => float(NumberType::FLOAT, f32::EPSILON.into()),
        "DBL_MAX" => float(NumberType::DOUBLE, f64::MAX),
        "M_PI" => float(NumberType::DOUBLE, std::f64::consts::PI),
        "M_SQRT2" => float(NumberType::DOUBLE, std::f64::consts::SQRT_2),
        "M_SQRT1_2" => float(NumberType::DOUBLE, std::f64::consts::FRAC_1_SQRT_2),
        "INT_MAX" => integer(NumberType::INT, i32::MAX.into()),
        "INT_MIN" => integer(NumberType::INT, i32::MIN.into()),
        "UINT_MAX" => integer(NumberType::UNSIGNED, u32::MAX.into()),
        "_" => Node::Value(IntTuple::Underscore.into_object()),
        _ => return None,
    })
}

impl Scope<'_> {
    pub(super) fn this(&self) -> Option<Node> {
        self.local("this").map(|(variable, is_declared)| Node::Variable(variable, is_declared))
    }

    /// Finds a name in the debug information.
    pub(super) fn variable_node(&self, name: &str) -> Option<Node> {
        let variable = |(variable, is_declared)| Node::Variable(variable, is_declared);
        let member_of_this = || {
            let this = self.this()?;
            let object =
                super::operators::unary("*", this.operand(ValueReader::TypesOnly).ok()?, ValueReader::TypesOnly)
                    .ok()?;
            super::named_member(&object, name, ValueReader::TypesOnly)
                .ok()?
                .map(|_| Node::Member(Box::new(this), name.into()))
        };
        (self.local(name).map(variable))
            .or_else(member_of_this)
            .or_else(|| builtin(name))
            .or_else(|| self.global(name).map(|global| Node::Variable(global, true)))
            .or_else(|| builtin(self.module?.builtin_named(name)?))
            .or_else(|| self.enumerator(name).map(Node::Value))
            .or_else(|| self.numbered_parameter(name).map(variable))
    }

    pub(super) fn value_node(&self, name: &str) -> Result<Node> {
        if let Some(found) = self.host.and_then(|host| host.variable(name)) {
            return found.map(Node::Value);
        }
        match (self.variable_node(name), name.strip_prefix('$')) {
            (Some(node), _) => Ok(node),
            (_, Some(rest)) => self.debugger_variable(rest),
            _ if let Some(definition) = self.definition(name)? => self.defined_value(name, definition),
            _ if let Some(node) = well_known(name) => Ok(node),
            _ if self.has_variables() || !self.is_in_code() => {
                invalid(format!("No symbol \"{name}\" in current context."))
            }
            _ => invalid(format!(
                "No symbol \"{name}\" in current context. This code has no variables: build it with -G."
            )),
        }
    }

    /// Evaluates a constant of the source.
    pub(super) fn defined_value(&self, name: &str, Definition { meaning, place }: Definition) -> Result<Node> {
        let scope = &self.of_definition(place);
        let (declared, value) = match meaning {
            Meaning::Value(declared, text) => {
                (declared, Expression::parse(&text, scope).map(|expression| expression.0))
            }
            Meaning::Argument(Some(declared), text) if let Some(value) = integer_argument(&text) => {
                let number = if text == "true" || text == "false" { NumberType::BOOL } else { NumberType::LONG };
                (declared, Ok(integer(number, value)))
            }
            Meaning::Argument(Some(_), text) => return invalid(format!("{name} is {text}, which is not a number")),
            Meaning::Type(_) | Meaning::Argument(None, _) => {
                return invalid(format!("{name} is a type; `ptype` shows it"));
            }
        };
        let typed = value.and_then(|value| match parse_type(&declared, scope) {
            _ if declared == "auto" => Ok(value),
            Some(ty) => Ok(Resolver(scope).cast(ty, Space::Generic, value)),
            None => invalid(format!("its type `{declared}` is not known")),
        });
        let constant = typed.and_then(|node| {
            let value = node.operand(ValueReader::Nothing).or_else(|_| invalid("it needs a variable or a call"))?;
            Ok(Node::Value(value))
        });
        constant.map_err(|error| {
            Error::Invalid(format!("{name} has no debug information, and its definition cannot be evaluated: {error}"))
        })
    }

    /// Returns the type that a definition stands for, if it is a type.
    pub(super) fn defined_alias(&self, Definition { meaning, place }: Definition) -> Option<Type> {
        match meaning {
            Meaning::Type(text) => parse_type(&text, &self.of_definition(place)),
            Meaning::Argument(None, text) => {
                // A mangled name has no aliases, so its words must not be looked up in the template.
                let global = self.module?.global_scope();
                Some(parse_type(&text, &global).unwrap_or_else(|| Type::opaque(&text)))
            }
            _ => None,
        }
    }

    /// Whether `$name` describes the thread here, as a register or `$pc` does.
    pub fn is_register(&self, name: &str) -> bool {
        builtin(&format!("${name}")).is_some() || self.register(name).is_some()
    }

    /// Finds the register that `$name` stands for, with its own name and its type.
    fn register(&self, name: &str) -> Option<(Type, String)> {
        [format!("%{name}"), name.into()].into_iter().find_map(|name| Some((self.register_type(&name)?, name)))
    }

    /// Resolves what follows a `$`: an earlier result, a register or a convenience variable.
    fn debugger_variable(&self, name: &str) -> Result<Node> {
        if let Some(number) = name.parse::<usize>().ok().or(name.is_empty().then_some(self.history.len())) {
            return match self.history.get(number.wrapping_sub(1)) {
                Some(Some(object)) => Ok(Node::Value(object.clone())),
                Some(None) => invalid(format!("${number} was not kept: only known numbers and pointers are")),
                None => invalid(format!("there is no ${number} yet")),
            };
        }
        match (self.register(name), self.process) {
            (Some((ty, register)), _) => Ok(Node::Value(Object { ty, place: ValuePlace::Register(register.into()) })),
            (_, Some(process)) if process.convenience_variables().get(name).is_some() => {
                Ok(Node::Convenience(process.convenience_variables().clone(), name.into()))
            }
            _ => invalid(format!("there is no register ${name} here, and no convenience variable")),
        }
    }
}
