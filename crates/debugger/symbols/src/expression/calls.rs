//! Decides what a call or an operator on a class means: an operation that warpstep knows for a library's type, a
//! function of the program, or one of the maths library.

use super::evaluate::{named_member, operands};
use super::overloads::{self, Fit, Invocation, is_base_of};
use super::{Node, maths};
use crate::callable::Callable;
use crate::error::{Result, invalid};
use crate::library;
use crate::scope::Scope;
use crate::template_name::{TemplateName, are_same_arguments, integer_argument};
use crate::types::Type;
use crate::value::{Object, ValueReader};
use warpstep_gpu_interface::{Space, brief_name};

const TYPES_ONLY: ValueReader<'static> = ValueReader::TypesOnly;

#[derive(Clone, Copy)]
pub struct Resolver<'a>(pub &'a Scope<'a>);

/// A function's name as the user has written it.
pub struct CalledName {
    /// The namespaces or the class before it.
    pub qualifier: String,
    pub stem: String,
    /// The template arguments, as the texts of types and numbers.
    pub explicit: Vec<String>,
}

impl CalledName {
    pub fn plain(stem: &str) -> CalledName {
        CalledName { qualifier: String::new(), stem: stem.into(), explicit: Vec::new() }
    }

    /// Whether the qualifier is the end of a function's own. An inline namespace may be left out.
    fn qualifies(&self, function: &Callable) -> bool {
        let path = TemplateName::path(&function.name);
        let mut own = path.iter().rev().skip(1).filter(|part| !part.stem.starts_with("__"));
        TemplateName::path(&self.qualifier).iter().rev().all(|wanted| {
            own.next().is_some_and(|part| {
                part.stem == wanted.stem
                    && (wanted.arguments.is_empty() || are_same_arguments(&wanted.arguments, &part.arguments))
            })
        })
    }

    /// Returns the library's operation if the arguments have one of this name, and otherwise gives them back.
    fn library_operation(&self, arguments: Vec<Node>) -> Result<std::result::Result<Node, Vec<Node>>> {
        let modes: Option<Vec<u64>> =
            self.explicit.iter().map(|text| integer_argument(text).map(|mode| mode as u64)).collect();
        Ok(match modes {
            Some(modes)
                if library::apply(&self.stem, &modes, &operands(&arguments, TYPES_ONLY)?, TYPES_ONLY)?.is_some() =>
            {
                Ok(Node::Library(self.stem.clone(), modes, arguments))
            }
            _ => Err(arguments),
        })
    }
}

fn invoke(function: Callable, arguments: Vec<Node>) -> Node {
    Node::Invoke(Box::new(Invocation { function, overriders: Vec::new(), arguments }))
}

fn is_class(node: &Node) -> bool {
    !matches!(node, Node::Binary("&&" | "||", _) | Node::Axis(..)) && node.ty().is_ok_and(|ty| ty.record().is_some())
}

fn no_match<T>(name: &str, candidates: &[(Callable, bool)], arguments: &[Object]) -> Result<T> {
    let types: Vec<_> = arguments.iter().map(|argument| brief_name(&argument.ty.to_string())).collect();
    let known: Vec<_> = candidates.iter().take(3).map(|(function, _)| overloads::describe(function)).collect();
    invalid(match known[..] {
        [] => format!(
            "the program has no code for a function {name}; the compiler keeps none for one that is unused, or inlined everywhere"
        ),
        _ => format!(
            "no {name} in the program takes ({}); it has {}. Default arguments must be written out",
            types.join(", "),
            known.join(", ")
        ),
    })
}

impl Resolver<'_> {
    /// The methods of a class and of its bases. One of the class itself hides those of its bases.
    fn methods(self, stem: &str, class: &Type) -> Vec<(Callable, bool)> {
        let all = self.0.callables(stem);
        let of = |test: &dyn Fn(&Type) -> bool| -> Vec<_> {
            all.iter()
                .filter(|method| method.receiver.as_ref().is_some_and(test))
                .map(|method| (method.clone(), true))
                .collect()
        };
        Some(of(&|own| own.is_same(class)))
            .filter(|own| !own.is_empty())
            .unwrap_or_else(|| of(&|own| is_base_of(own, class)))
    }

    fn free_functions(self, name: &CalledName) -> Vec<(Callable, bool)> {
        let all = self.0.callables(&name.stem).into_iter();
        all.filter(|function| function.receiver.is_none() && name.qualifies(function))
            .map(|function| (function, false))
            .collect()
    }

    /// Resolves `name(arguments)`.
    pub fn function(self, name: &CalledName, arguments: Vec<Node>) -> Result<Node> {
        let values = operands(&arguments, TYPES_ONLY)?;
        let candidates = self.free_functions(name);
        let chosen = overloads::choose(candidates.clone(), &name.explicit, &values);
        if let Ok(Some((function, Fit::Exact | Fit::AddsConst))) = &chosen {
            return Ok(invoke(function.clone(), arguments));
        }
        let arguments = match name.library_operation(arguments)? {
            Ok(operation) => return Ok(operation),
            Err(arguments) => arguments,
        };
        if let Some(ty) = name.stem.strip_prefix("make_").and_then(Type::vector) {
            return Ok(Node::Aggregate(ty, arguments));
        }
        if maths::call(&name.stem, &values, TYPES_ONLY).is_ok() {
            return Ok(self.maths_function(&name.stem, &values, arguments));
        }
        match chosen? {
            Some((function, _)) => Ok(invoke(function, arguments)),
            None => no_match(&name.stem, &candidates, &values),
        }
    }

    /// The GPU's own code gives the very result that the kernel gets.
    fn maths_function(self, name: &str, values: &[Object], arguments: Vec<Node>) -> Node {
        let own_code = maths::symbol(name, values).and_then(|(symbol, number)| {
            let ty = Type::Number(number);
            let code =
                self.0.module.filter(|_| self.0.is_in_code() && self.0.within.is_none())?.code_of_symbol(&symbol)?;
            Some(Callable {
                name: symbol.into(),
                receiver: None,
                parameters: vec![ty.clone(); values.len()],
                result: ty,
                result_pointer: None,
                code,
            })
        });
        match own_code {
            Some(function) => invoke(function, arguments),
            None => Node::Call(name.into(), arguments),
        }
    }

    /// Whether a class has code for a method of this name.
    pub fn has_method(self, class: &Type, stem: &str) -> bool {
        !self.methods(stem, class).is_empty()
    }

    /// Resolves `object.name(arguments)`.
    pub fn method(self, object: Node, name: &CalledName, arguments: Vec<Node>) -> Result<Node> {
        let class = object.ty()?;
        if let Type::Pointer(_) = class.unqualified() {
            return self.method(Node::Unary("*", object.into()), name, arguments);
        }
        let mut arguments = match name.library_operation([object].into_iter().chain(arguments).collect())? {
            Ok(operation) => return Ok(operation),
            Err(arguments) => arguments,
        };
        let values = operands(&arguments, TYPES_ONLY)?;
        let mut candidates = self.methods(&name.stem, &class);
        let is_polymorphic = named_member(&values[0], "__vptr", TYPES_ONLY).is_ok_and(|table| table.is_some());
        let mut overriders = self.0.callables(&name.stem);
        overriders
            .retain(|method| is_polymorphic && method.receiver.as_ref().is_some_and(|own| is_base_of(&class, own)));
        if candidates.is_empty() {
            // A pure virtual method has no code, so an override tells its parameters.
            candidates.extend(
                overriders
                    .iter()
                    .take(1)
                    .map(|method| (Callable { receiver: Some(class.clone()), ..method.clone() }, true)),
            );
        }
        if let Some((function, _)) = overloads::choose(candidates.clone(), &name.explicit, &values)? {
            let has_same_parameters = |other: &Callable| {
                other.parameters.len() == function.parameters.len()
                    && other.parameters.iter().zip(&function.parameters).all(|(one, other)| one.is_same(other))
            };
            overriders.retain(has_same_parameters);
            return Ok(Node::Invoke(Box::new(Invocation { function, overriders, arguments })));
        }
        // A static method can be called through an object.
        let class_name = class.record().map_or("", |record| record.full_name());
        let qualified =
            CalledName { qualifier: class_name.into(), stem: name.stem.clone(), explicit: name.explicit.clone() };
        if candidates.is_empty() && !class_name.is_empty() && !self.free_functions(&qualified).is_empty() {
            return self.function(&qualified, arguments.split_off(1));
        }
        no_match(&format!("{}::{}", brief_name(&class.unqualified().to_string()), name.stem), &candidates, &values[1..])
    }

    /// Returns the program's overload of an operator for these operands, or else gives them back.
    fn overloaded(self, operator: &str, nodes: Vec<Node>) -> Result<std::result::Result<Node, Vec<Node>>> {
        let values = operands(&nodes, TYPES_ONLY)?;
        let name = CalledName::plain(&format!("operator{}", if operator == "[" { "[]" } else { operator }));
        let candidates = [self.methods(&name.stem, &values[0].ty), self.free_functions(&name)].concat();
        Ok(match overloads::choose(candidates, &[], &values)? {
            Some((function, _)) => Ok(invoke(function, nodes)),
            None => Err(nodes),
        })
    }

    pub fn binary(self, operator: &'static str, left: Node, right: Node) -> Result<Node> {
        let plain = |left, right| Node::Binary(operator, Box::new([left, right]));
        if operator == "@" || !(is_class(&left) || is_class(&right)) {
            return Ok(plain(left, right));
        }
        let is_known = operator == "["
            && library::index(&left.operand(TYPES_ONLY)?, &right.operand(TYPES_ONLY)?, TYPES_ONLY)?.is_some();
        let mut nodes = vec![left, right];
        if !is_known {
            nodes = match self.overloaded(operator, nodes)? {
                Ok(call) => return Ok(call),
                Err(nodes) => nodes
                    .into_iter()
                    .map(|node| self.as_number(node, matches!(operator, "&&" | "||").then_some("bool")))
                    .collect(),
            };
        }
        let right = nodes.remove(1);
        Ok(plain(nodes.remove(0), right))
    }

    pub fn unary(self, operator: &'static str, mut operand: Node) -> Result<Node> {
        if operator != "&" && is_class(&operand) {
            operand = match self.overloaded(operator, vec![operand])? {
                Ok(call) => return Ok(call),
                Err(mut nodes) => self.as_number(nodes.remove(0), (operator == "!").then_some("bool")),
            };
        }
        Ok(Node::Unary(operator, operand.into()))
    }

    /// Applies a class's conversion operator: that to the `wanted` type if it has one, or else its only one.
    pub fn as_number(self, node: Node, wanted: Option<&str>) -> Node {
        let is_viewed = |object: &Object| library::view(object, TYPES_ONLY).is_ok_and(|view| view.is_some());
        let Some(object) =
            node.operand(TYPES_ONLY).ok().filter(|object| object.ty.record().is_some() && !is_viewed(object))
        else {
            return node;
        };
        let mut candidates = self.methods("operator", &object.ty);
        let is_wanted = |method: &Callable| Some(&*method.result.unqualified().to_string()) == wanted;
        let has_wanted = candidates.iter().any(|(method, _)| is_wanted(method));
        // `operator bool` is usually explicit.
        candidates.retain(|(method, _)| {
            if has_wanted {
                is_wanted(method)
            } else {
                method.result.number().is_some_and(|number| number.name != "bool")
            }
        });
        match overloads::choose(candidates, &[], &[object]) {
            Ok(Some((function, _))) => invoke(function, vec![node]),
            _ => node,
        }
    }

    pub fn cast(self, ty: Type, space: Space, operand: Node) -> Node {
        let is_scalar = matches!(ty.unqualified(), Type::Number(_) | Type::Enum(_) | Type::Pointer(_));
        let operand = if is_scalar { self.as_number(operand, Some(&ty.unqualified().to_string())) } else { operand };
        Node::Cast(ty, space, operand.into())
    }

    /// Resolves `Type(arguments)`, or with `has_braces` `Type{arguments}`.
    pub fn construct(self, ty: Type, mut arguments: Vec<Node>, has_braces: bool) -> Result<Node> {
        let Some(record) = ty.record().filter(|_| library::wrapped_number(&ty).is_none()) else {
            return match arguments.pop().filter(|_| arguments.is_empty()) {
                Some(operand) => Ok(self.cast(ty, Space::Generic, operand)),
                None if arguments.is_empty() => Ok(Node::Value(Object::bits(ty, 0u32))),
                None => invalid(format!("`{ty}` is made from one value")),
            };
        };
        let stem = TemplateName::of(&record.name).stem;
        let constructors: Vec<_> = self.methods(stem, &ty).into_iter().map(|(function, _)| (function, false)).collect();
        let values = operands(&arguments, TYPES_ONLY)?;
        match overloads::choose(constructors.clone(), &[], &values)? {
            Some((function, _)) => Ok(invoke(function, arguments)),
            None if matches!(&values[..], [only] if only.ty.is_same(&ty) || is_base_of(&ty, &only.ty)) => {
                Ok(self.cast(ty, Space::Generic, arguments.remove(0)))
            }
            // An inlined constructor or a member's initialiser could give other values, unless every member is given one.
            None if constructors.is_empty()
                && values.len() == record.members().len()
                && (has_braces || values.is_empty())
                && self.0.is_aggregate(&ty) =>
            {
                Ok(Node::Aggregate(ty.clone(), arguments))
            }
            None => no_match(&format!("{stem}::{stem}"), &constructors, &values),
        }
    }
}
