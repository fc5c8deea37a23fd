//! Parses an expression's tokens into a tree, and resolves its names.

use super::calls::{CalledName, Resolver};
use super::evaluate::{named_member, size_of};
use super::lexer::{Token, tokens};
use super::lookup::integer;
use super::operators::assigned_operation;
use super::{Builtin, Node};
use crate::error::{Result, invalid};
use crate::library::IntTuple;
use crate::scope::Scope;
use crate::types::{NumberType, Type};
use crate::value::{Object, ValueReader};
use warpstep_gpu_interface::Space;

const MAX_DEPTH: usize = 64;

/// The binary operators, from the lowest precedence to the highest. `@` makes an array, as in gdb.
const PRECEDENCE_LEVELS: &[&[&str]] = &[
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<", ">", "<=", ">="],
    &["<<", ">>"],
    &["@"],
    &["+", "-"],
    &["*", "/", "%"],
];

pub struct Parser<'a> {
    tokens: Vec<(Token<'a>, &'a str)>,
    pub position: usize,
    /// There is no scope when only the syntax is checked.
    pub scope: Option<&'a Scope<'a>>,
    depth: usize,
}

fn binary(operator: &'static str, left: Node, right: Node) -> Node {
    Node::Binary(operator, Box::new([left, right]))
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, scope: Option<&'a Scope<'a>>) -> Result<Self> {
        Ok(Parser { tokens: tokens(text)?, position: 0, scope, depth: 0 })
    }

    pub fn peek(&self, ahead: usize) -> Token<'a> {
        self.tokens.get(self.position + ahead).map_or(Token::End, |&(token, _)| token)
    }

    /// Returns the text from the current token on.
    pub fn rest(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |&(_, rest)| rest)
    }

    /// Returns the text from an earlier token up to the current one.
    pub fn text_since(&self, start: usize) -> &'a str {
        let text = self.tokens[start].1;
        text[..text.len() - self.rest().len()].trim_end()
    }

    /// The binary operator that comes next, and how many tokens it has. `>>` has two, since it may end two lists.
    fn next_operator(&self) -> Option<(&'static str, usize)> {
        match self.peek(0) {
            Token::Operator(">") if self.rest().starts_with(">>") => Some((">>", 2)),
            Token::Operator(operator) => Some((operator, 1)),
            _ => None,
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.peek(0) == Token::End
    }

    pub fn eat(&mut self, operator: &'static str) -> bool {
        let is_there = self.peek(0) == Token::Operator(operator);
        self.position += usize::from(is_there);
        is_there
    }

    fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        match self.rest() {
            "" => invalid(format!("the expression ends where {wanted} should be")),
            rest => invalid(format!("expected {wanted} at `{rest}`")),
        }
    }

    fn expect(&mut self, operator: &'static str) -> Result<()> {
        if self.eat(operator) { Ok(()) } else { self.unexpected(&format!("`{operator}`")) }
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Result<Node>) -> Result<Node> {
        self.depth += 1;
        let node = if self.depth > MAX_DEPTH {
            invalid(format!("the expression nests more than {MAX_DEPTH} deep"))
        } else {
            parse(self)
        };
        self.depth -= 1;
        node
    }

    /// Parses the whole text, as expressions separated by commas. Only these outermost expressions may be assignments.
    pub fn list(&mut self) -> Result<Vec<Node>> {
        let nodes = self.separated(|parser| {
            let left = parser.conditional()?;
            match parser.peek(0) {
                Token::Operator(operator) if assigned_operation(operator).is_some() && parser.eat(operator) => {
                    Ok(binary(operator, left, parser.conditional()?))
                }
                _ => Ok(left),
            }
        })?;
        if self.is_at_end() { Ok(nodes) } else { self.unexpected("an operator") }
    }

    fn separated(&mut self, parse: fn(&mut Self) -> Result<Node>) -> Result<Vec<Node>> {
        let mut nodes = vec![self.nested(parse)?];
        while self.eat(",") {
            nodes.push(self.nested(parse)?);
        }
        Ok(nodes)
    }

    fn conditional(&mut self) -> Result<Node> {
        let condition = self.binary(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let condition = self.cast(Type::Number(NumberType::BOOL), Space::Generic, condition);
        let chosen = self.nested(Self::conditional)?;
        self.expect(":")?;
        Ok(Node::Conditional(Box::new([condition, chosen, self.nested(Self::conditional)?])))
    }

    /// Parses the operators of precedence `level` and higher.
    fn binary(&mut self, level: usize) -> Result<Node> {
        let mut left = self.unary()?;
        while let Some((operator, length)) = self.next_operator()
            && let Some(found) = PRECEDENCE_LEVELS
                .iter()
                .position(|operators| operators.contains(&operator))
                .filter(|&found| found >= level)
        {
            self.position += length;
            let right = self.binary(found + 1)?;
            left = self.operator(operator, left, right)?;
        }
        Ok(left)
    }

    /// Parses a type in parentheses, if that is what comes next.
    fn bracketed_type(&mut self) -> Option<(Type, Space)> {
        let start = self.position;
        let ty = self.eat("(").then(|| self.type_name()).flatten().filter(|_| self.eat(")"));
        if ty.is_none() {
            self.position = start;
        }
        ty
    }

    fn unary(&mut self) -> Result<Node> {
        if let Some((ty, space)) = self.bracketed_type() {
            return self.nested(Self::unary).map(|operand| self.cast(ty, space, operand));
        }
        match self.peek(0) {
            Token::Operator(operator @ ("-" | "+" | "!" | "~" | "*" | "&")) => {
                self.position += 1;
                match (self.nested(Self::unary)?, self.scope) {
                    (operand, Some(scope)) => Resolver(scope).unary(operator, operand),
                    (operand, None) => Ok(operand),
                }
            }
            Token::Operator(operator @ ("++" | "--")) => {
                self.position += 1;
                Ok(Node::Increment(operator, true, Box::new(self.nested(Self::unary)?)))
            }
            Token::Name("sizeof") => {
                self.position += 1;
                match self.bracketed_type() {
                    Some((ty, _)) => size_of(&ty).map(Node::Value),
                    None => Ok(Node::SizeOf(Box::new(self.nested(Self::unary)?))),
                }
            }
            _ => self.postfix(),
        }
    }

    fn postfix(&mut self) -> Result<Node> {
        let mut node = self.primary()?;
        loop {
            node = match self.peek(0) {
                Token::Operator("[") => match self.arguments("[")? {
                    mut indexes if indexes.len() == 1 => self.operator("[", node, indexes.remove(0))?,
                    indexes => self.method(node, &CalledName::plain("operator()"), indexes)?,
                },
                Token::Operator(bracket @ ("(" | "{")) if bracket == "(" || self.scope.is_none() => {
                    let arguments = self.arguments(bracket)?;
                    self.method(node, &CalledName::plain("operator()"), arguments)?
                }
                Token::Operator(operator @ ("++" | "--")) if self.eat(operator) => {
                    Node::Increment(operator, false, node.into())
                }
                Token::Operator(operator @ ("." | "->")) if self.eat(operator) => self.after_dot(node)?,
                _ => return Ok(node),
            };
        }
    }

    fn after_dot(&mut self, object: Node) -> Result<Node> {
        self.position += usize::from(self.peek(0) == Token::Name("template"));
        let Token::Name(name) = self.peek(0) else { return self.unexpected("a member's name") };
        self.position += 1;
        let after_name = self.position;
        // A member may be an object that can be called, or the left side of a comparison.
        let is_member = |ty: Type| {
            named_member(&Object::at(ty.innermost().clone(), 0), name, ValueReader::TypesOnly)
                .is_ok_and(|found| found.is_some())
        };
        if matches!(self.peek(0), Token::Operator("(" | "<")) && !object.ty().is_ok_and(is_member) {
            let explicit = self.template_arguments().unwrap_or_default();
            if self.peek(0) == Token::Operator("(") {
                let arguments = self.arguments("(")?;
                return self.method(object, &CalledName { explicit, ..CalledName::plain(name) }, arguments);
            }
        }
        self.position = after_name;
        self.member(object, name)
    }

    fn method(&self, object: Node, name: &CalledName, arguments: Vec<Node>) -> Result<Node> {
        match self.scope {
            Some(scope) => Resolver(scope).method(object, name, arguments),
            None => Ok(object),
        }
    }

    fn operator(&self, operator: &'static str, left: Node, right: Node) -> Result<Node> {
        match self.scope {
            Some(scope) => Resolver(scope).binary(operator, left, right),
            None => Ok(binary(operator, left, right)),
        }
    }

    fn cast(&self, ty: Type, space: Space, operand: Node) -> Node {
        match self.scope {
            Some(scope) => Resolver(scope).cast(ty, space, operand),
            None => operand,
        }
    }

    /// Parses a list between the bracket `open` and its partner.
    fn arguments(&mut self, open: &'static str) -> Result<Vec<Node>> {
        let close = [("[", "]"), ("{", "}")].into_iter().find(|&(own, _)| own == open).map_or(")", |(_, close)| close);
        self.expect(open)?;
        if open != "[" && self.eat(close) {
            return Ok(Vec::new());
        }
        let arguments = self.separated(Self::conditional)?;
        self.expect(close).map(|()| arguments)
    }

    fn primary(&mut self) -> Result<Node> {
        match (self.peek(0), self.peek(1)) {
            (Token::Literal(number, value), _) => {
                self.position += 1;
                Ok(Node::Value(Object::number(number, value)))
            }
            (Token::Operator("("), _) => {
                self.position += 1;
                let inner = self.nested(Self::conditional)?;
                self.expect(")").map(|()| inner)
            }
            (Token::Operator("%"), Token::Name(name)) => {
                self.position += 2;
                self.resolve(&format!("${name}"))
            }
            // `@threadIdx(x, y, z)` is how Nsight names a thread.
            (Token::Operator("@"), Token::Name(name @ ("threadIdx" | "blockIdx"))) => {
                self.position += 2;
                let vector = if name == "threadIdx" { Builtin::ThreadIndex } else { Builtin::BlockIndex };
                let tests = self
                    .arguments("(")?
                    .into_iter()
                    .zip(0..3)
                    .map(|(value, axis)| binary("==", Node::Axis(vector, axis), value));
                Ok(tests.fold(integer(NumberType::BOOL, 1), |all, test| binary("&&", all, test)))
            }
            (Token::Name("static_cast" | "reinterpret_cast" | "const_cast"), Token::Operator("<")) => {
                self.position += 2;
                let Some((ty, space)) = self.type_name() else { return self.unexpected("a type") };
                self.expect(">")?;
                self.nested(Self::primary).map(|operand| self.cast(ty, space, operand))
            }
            _ => self.named(),
        }
    }

    pub fn qualified_name(&mut self) -> Option<String> {
        let mut name = String::from(if self.eat("::") { "::" } else { "" });
        loop {
            let Token::Name(part) = self.peek(0) else { return None };
            self.position += 1;
            name += part;
            if !self.eat("::") {
                return Some(name);
            }
            name += "::";
        }
    }

    fn resolve(&self, name: &str) -> Result<Node> {
        self.scope.map_or(Ok(integer(NumberType::INT, 0)), |scope| scope.value_node(name))
    }

    /// Parses what begins with a name: a variable, a constant, a call, or a value that is made of a type.
    fn named(&mut self) -> Result<Node> {
        let start = self.position;
        let Some(scope) = self.scope else {
            self.qualified_name().map_or_else(|| self.unexpected("a value"), Ok)?;
            self.skip_template_arguments();
            return Ok(integer(NumberType::INT, 0));
        };
        let resolver = Resolver(scope);
        let mut qualifier = String::new();
        let mut class = None;
        if let Some(ty) = self.simple_type() {
            match self.peek(0) {
                Token::Operator("(") => return resolver.construct(ty, self.arguments("(")?, false),
                Token::Operator("{") => return resolver.construct(ty, self.arguments("{")?, true),
                _ if ty.record().is_some() && self.eat("::") => {
                    qualifier = ty.record().map(|record| record.full_name().into()).unwrap_or_default();
                    class = Some(ty);
                }
                _ => {}
            }
        }
        if class.is_none() {
            self.position = start;
        }
        let Some(name) = self.qualified_name() else { return self.unexpected("a value") };
        // libcu++ makes `size` and others objects, in namespaces that nvcc leaves out. They must not hide functions.
        let is_function_object =
            |node: &Node| node.ty().is_ok_and(|ty| ty.record().is_some_and(|record| record.name == "__fn"));
        let is_variable = || scope.variable_node(&name).is_some_and(|node| !is_function_object(&node));
        let is_value = || class.is_none() && (is_variable() || name.starts_with('$'));
        if !matches!(self.peek(0), Token::Operator("(" | "<" | "{")) || is_value() {
            return self.value_in(class.as_ref(), start, &name);
        }
        let after_name = self.position;
        let explicit = self.template_arguments();
        let (namespace, stem) = name.rsplit_once("::").unwrap_or((&qualifier, &name));
        let called =
            CalledName { qualifier: namespace.into(), stem: stem.into(), explicit: explicit.unwrap_or_default() };
        match (self.peek(0), scope.this()) {
            (Token::Operator("("), Some(this))
                if namespace.is_empty() && resolver.has_method(this.ty()?.innermost(), stem) =>
            {
                resolver.method(this, &called, self.arguments("(")?)
            }
            (Token::Operator("("), _) => resolver.function(&called, self.arguments("(")?),
            (Token::Operator("{"), _)
                if let Some(value) = IntTuple::of_static_type(&format!("{stem}<{}>", called.explicit.join(","))) =>
            {
                self.arguments("{").map(|_| Node::Value(value.into_object()))
            }
            _ => {
                self.position = after_name;
                self.value_in(class.as_ref(), start, &name)
            }
        }
    }

    /// Resolves a name that may follow a class's. The qualified name begins at the token `start`.
    fn value_in(&self, class: Option<&Type>, start: usize, name: &str) -> Result<Node> {
        let Some((scope, class)) = self.scope.zip(class) else { return self.resolve(name) };
        let whole: String = self.text_since(start).split_whitespace().collect();
        match scope.variable_node(&whole) {
            Some(node) => Ok(node),
            None if let Some(definition) = scope.member_definition(class, name, 0)? => {
                scope.defined_value(name, definition)
            }
            None => scope.value_node(&whole),
        }
    }

    /// Resolves `object.name`, which may be a static member.
    fn member(&self, object: Node, name: &str) -> Result<Node> {
        if let (&Node::Builtin(vector, Type::Record(_)), Some(axis)) =
            (&object, "xyz".find(name).filter(|_| name.len() == 1))
        {
            return Ok(Node::Axis(vector, axis));
        }
        let class = object.ty();
        let member = Node::Member(Box::new(object), name.into());
        match (self.scope, class) {
            (Some(scope), Ok(class))
                if member.ty().is_err()
                    && let Some(definition) = scope.member_definition(class.innermost(), name, 0)? =>
            {
                scope.defined_value(name, definition)
            }
            _ => Ok(member),
        }
    }
}
