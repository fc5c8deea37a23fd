//! Parses and evaluates C++ expressions. Names are looked up once, while parsing, so that an expression can then be
//! evaluated for many threads.

mod calls;
mod evaluate;
mod lexer;
mod lookup;
mod maths;
mod operators;
mod overloads;
mod parser;
mod to_ptx;
mod type_name;
mod warp;

pub use evaluate::named_member;

use crate::convenience::ConvenienceVariables;
use crate::error::{Result, invalid};
use crate::scope::Scope;
use crate::types::Type;
use crate::value::{AssignmentWrite, Object, ValueReader};
use crate::variable::SourceVariable;
use parser::Parser;
use warpstep_gpu_interface::Space;

pub struct Expression(Node);

enum Node {
    Value(Object),
    /// A variable, and whether its declaration has been reached.
    Variable(SourceVariable, bool),
    Builtin(Builtin, Type),
    /// `threadIdx.x` and the like. Conditions use these so often that they skip the lookup of a member.
    Axis(Builtin, usize),
    Unary(&'static str, Box<Node>),
    Binary(&'static str, Box<[Node; 2]>),
    Conditional(Box<[Node; 3]>),
    Member(Box<Node>, String),
    /// A cast, with the memory space that its pointer type names.
    Cast(Type, Space, Box<Node>),
    SizeOf(Box<Node>),
    /// A function of the maths library that warpstep computes itself.
    Call(String, Vec<Node>),
    /// An operation on a library's type, with its template arguments. See [`crate::library::apply`].
    Library(String, Vec<u64>, Vec<Node>),
    Invoke(Box<overloads::Invocation>),
    /// An aggregate, with the values of its first members.
    Aggregate(Type, Vec<Node>),
    Convenience(ConvenienceVariables, String),
    /// `++` or `--`, and whether it comes before its operand.
    Increment(&'static str, bool, Box<Node>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Builtin {
    ThreadIndex,
    BlockIndex,
    BlockExtent,
    GridExtent,
    /// The thread's coordinates in the whole grid.
    GlobalIndex,
    /// The thread's number in its block.
    LocalNumber,
    Lane,
    Warp,
    Sm,
    Rank,
    Pc,
}

/// Checks that the text could be an expression in some scope.
pub fn check_syntax(text: &str) -> Result<()> {
    Parser::new(text, None)?.list().map(drop)
}

/// Returns the names in the text that may be variables. That excludes the names of members.
pub fn variable_names(text: &str) -> Vec<String> {
    let Ok(mut parser) = Parser::new(text, None) else { return Vec::new() };
    let mut names = Vec::new();
    while !parser.is_at_end() {
        let is_member = parser.eat(".") || parser.eat("->");
        match parser.qualified_name() {
            Some(name) => names.extend((!is_member).then_some(name)),
            None => parser.position += 1,
        }
    }
    names
}

/// Whether the text casts to one of the GPU's address spaces, as in `(@global int *)`.
pub fn names_address_space(text: &str) -> bool {
    let tokens = lexer::tokens(text).unwrap_or_default();
    tokens.windows(2).any(|pair| type_name::space_after(pair[0].0, pair[1].0).is_some())
}

/// Returns `None` unless the whole text names a type.
pub fn parse_type(text: &str, scope: &Scope<'_>) -> Option<Type> {
    let mut parser = Parser::new(text, Some(scope)).ok()?;
    parser.type_name().filter(|_| parser.is_at_end()).map(|(ty, _)| ty)
}

/// The source's macros are read only if the text makes no sense without them.
fn parse_nodes(text: &str, scope: &Scope<'_>) -> Result<Vec<Node>> {
    let parse = |text: &str| {
        let nodes = Parser::new(text, Some(scope))?.list()?;
        nodes.iter().try_for_each(|node| node.evaluate(ValueReader::TypesOnly).map(drop)).map(|()| nodes)
    };
    parse(text).or_else(|error| match scope.expand_macros(text) {
        expanded if expanded == text => Err(error),
        expanded => parse(&expanded),
    })
}

impl Expression {
    pub fn parse(text: &str, scope: &Scope<'_>) -> Result<Expression> {
        let mut list = Expression::parse_list(text, scope)?;
        list.pop().filter(|_| list.is_empty()).map_or_else(|| invalid("expected one expression"), Ok)
    }

    /// Parses expressions that are separated by commas, and checks their types.
    pub fn parse_list(text: &str, scope: &Scope<'_>) -> Result<Vec<Expression>> {
        Ok(parse_nodes(text, scope)?.into_iter().map(Expression).collect())
    }

    /// Parses an expression whose truth is wanted, so that a class converts by its `operator bool`.
    pub fn parse_condition(text: &str, scope: &Scope<'_>) -> Result<Expression> {
        let Expression(node) = Expression::parse(text, scope)?;
        Ok(Expression(calls::Resolver(scope).as_number(node, Some("bool"))))
    }

    /// Evaluates the expression. An assignment gives its left side, unchanged: see [`Expression::assignment`].
    pub fn evaluate(&self, reader: ValueReader<'_>) -> Result<Object> {
        self.0.evaluate(reader)
    }

    /// Evaluates the expression, and follows the result if it is a reference.
    pub fn operand(&self, reader: ValueReader<'_>) -> Result<Object> {
        self.0.operand(reader)
    }

    pub fn is_true(&self, reader: ValueReader<'_>) -> Result<bool> {
        self.0.is_true(reader)
    }

    /// Whether the expression is false for this thread's whole block, because it begins with a test of `blockIdx`.
    pub fn rules_out_block(&self, reader: ValueReader<'_>) -> bool {
        self.0.rules_out_block(reader)
    }

    /// Whether the whole expression steps a convenience variable, as `$i++` does.
    pub fn is_increment(&self) -> bool {
        matches!(&self.0, Node::Increment(_, _, operand) if matches!(**operand, Node::Convenience(..)))
    }

    pub fn is_assignment(&self) -> bool {
        matches!(&self.0, Node::Binary(operator, _) if operators::assigned_operation(operator).is_some())
    }

    /// Returns what to write, if the expression is an assignment.
    pub fn assignment(&self, reader: ValueReader<'_>) -> Result<Option<AssignmentWrite>> {
        let Node::Binary(operator, operands) = &self.0 else { return Ok(None) };
        let Some(operation) = operators::assigned_operation(operator) else { return Ok(None) };
        let target = operands[0].operand(reader)?;
        let mut value = operands[1].operand(reader)?;
        if !operation.is_empty() {
            value = operators::binary(operation, target.clone(), value, reader)?;
        }
        reader.assignment(&target, &value).map(Some)
    }
}

#[cfg(test)]
mod tests;
