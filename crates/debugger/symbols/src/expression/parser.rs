//! Parses an expression's tokens into a tree, and resolves its names.

use super::lexer::{Token, tokens};
use super::operators::assigned_operation;
use super::{Builtin, Node};
use crate::error::{Result, invalid};
use crate::number_value::NumberValue;
use crate::scope::Scope;
use crate::types::{NumberType, Type};
use crate::value::{Object, ValuePlace, ValueReader};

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

fn integer(number: NumberType, value: u64) -> Node {
    Node::Value(Object::number(number, NumberValue::Integer(value.into())))
}

fn binary(operator: &'static str, left: Node, right: Node) -> Node {
    Node::Binary(operator, Box::new([left, right]))
}

fn builtin(name: &str) -> Option<Node> {
    let vector = |builtin| Some(Node::Builtin(builtin, Type::vector("uint3")?));
    let number = |builtin| Some(Node::Builtin(builtin, Type::Number(NumberType::UNSIGNED)));
    match name {
        "threadIdx" | "$tid" => vector(Builtin::ThreadIndex),
        "blockIdx" | "$ctaid" => vector(Builtin::BlockIndex),
        "blockDim" | "$ntid" => vector(Builtin::BlockExtent),
        "gridDim" | "$nctaid" => vector(Builtin::GridExtent),
        "$laneid" => number(Builtin::Lane),
        "$warpid" => number(Builtin::Warp),
        "$smid" => number(Builtin::Sm),
        "$pc" => Some(Node::Builtin(Builtin::Pc, Type::Void.pointer())),
        "warpSize" => Some(integer(NumberType::INT, 32)),
        "true" | "false" => Some(integer(NumberType::BOOL, (name == "true").into())),
        "nullptr" | "NULL" => Some(Node::Value(Object::bits(Type::Void.pointer(), 0u64))),
        _ => None,
    }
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
        let chosen = self.nested(Self::conditional)?;
        self.expect(":")?;
        Ok(Node::Conditional(Box::new([condition, chosen, self.nested(Self::conditional)?])))
    }

    /// Parses the operators of precedence `level` and higher.
    fn binary(&mut self, level: usize) -> Result<Node> {
        let mut left = self.unary()?;
        while let Token::Operator(operator) = self.peek(0)
            && let Some(found) = PRECEDENCE_LEVELS
                .iter()
                .position(|operators| operators.contains(&operator))
                .filter(|&found| found >= level)
        {
            self.position += 1;
            left = binary(operator, left, self.binary(found + 1)?);
        }
        Ok(left)
    }

    /// Parses a type in parentheses, if that is what comes next.
    fn bracketed_type(&mut self) -> Option<(Type, warpstep_gpu_interface::Space)> {
        let start = self.position;
        let ty = self.eat("(").then(|| self.type_name()).flatten().filter(|_| self.eat(")"));
        if ty.is_none() {
            self.position = start;
        }
        ty
    }

    fn unary(&mut self) -> Result<Node> {
        if let Some((ty, space)) = self.bracketed_type() {
            return Ok(Node::Cast(ty, space, Box::new(self.nested(Self::unary)?)));
        }
        match self.peek(0) {
            Token::Operator(operator @ ("-" | "+" | "!" | "~" | "*" | "&")) => {
                self.position += 1;
                Ok(Node::Unary(operator, Box::new(self.nested(Self::unary)?)))
            }
            Token::Name("sizeof") => {
                self.position += 1;
                match self.bracketed_type() {
                    Some((ty, _)) => Ok(integer(NumberType::UNSIGNED_LONG, ty.size())),
                    None => Ok(Node::SizeOf(Box::new(self.nested(Self::unary)?))),
                }
            }
            _ => self.postfix(),
        }
    }

    fn postfix(&mut self) -> Result<Node> {
        let mut node = self.primary()?;
        loop {
            if self.eat("[") {
                node = binary("[", node, self.nested(Self::conditional)?);
                self.expect("]")?;
            } else if self.eat(".") || self.eat("->") {
                let Token::Name(name) = self.peek(0) else { return self.unexpected("a member's name") };
                self.position += 1;
                node = match (node, "xyz".find(name).filter(|_| name.len() == 1)) {
                    (Node::Builtin(vector, Type::Record(_)), Some(axis)) => Node::Axis(vector, axis),
                    (node, _) => Node::Member(Box::new(node), name.into()),
                };
            } else {
                return Ok(node);
            }
        }
    }

    fn arguments(&mut self) -> Result<Vec<Node>> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Vec::new());
        }
        let arguments = self.separated(Self::conditional)?;
        self.expect(")").map(|()| arguments)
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
                    .arguments()?
                    .into_iter()
                    .zip(0..3)
                    .map(|(value, axis)| binary("==", Node::Axis(vector, axis), value));
                Ok(tests.fold(integer(NumberType::BOOL, 1), |all, test| binary("&&", all, test)))
            }
            (Token::Name("static_cast" | "reinterpret_cast" | "const_cast"), Token::Operator("<")) => {
                self.position += 2;
                let Some((ty, space)) = self.type_name() else { return self.unexpected("a type") };
                self.expect(">")?;
                Ok(Node::Cast(ty, space, Box::new(self.nested(Self::primary)?)))
            }
            _ => {
                let Some(name) = self.qualified_name() else { return self.unexpected("a value") };
                if self.peek(0) != Token::Operator("(") {
                    return self.resolve(&name);
                }
                let mut arguments = self.arguments()?;
                match self.scope.and_then(|scope| scope.named_type(&name)).filter(|_| arguments.len() == 1) {
                    Some(ty) => {
                        Ok(Node::Cast(ty, warpstep_gpu_interface::Space::Generic, Box::new(arguments.remove(0))))
                    }
                    None => Ok(Node::Call(name, arguments)),
                }
            }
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
        let Some(scope) = self.scope else { return Ok(integer(NumberType::INT, 0)) };
        if let Some(found) = scope.host.and_then(|host| host.variable(name)) {
            return found.map(Node::Value);
        }
        let variable = |(variable, is_declared)| Node::Variable(variable, is_declared);
        let member_of_this = || {
            let member = Node::Member(Box::new(variable(scope.local("this")?)), name.into());
            member.evaluate(ValueReader::TypesOnly).is_ok().then_some(member)
        };
        let found = (scope.local(name).map(variable))
            .or_else(member_of_this)
            .or_else(|| builtin(name))
            .or_else(|| scope.global(name).map(|global| Node::Variable(global, true)))
            .or_else(|| scope.enumerator(name).map(Node::Value))
            .or_else(|| scope.numbered_parameter(name).map(variable));
        match (found, name.strip_prefix('$')) {
            (Some(node), _) => Ok(node),
            (_, Some(rest)) => history_or_register(rest, scope),
            _ if scope.has_variables() || !scope.is_in_code() => {
                invalid(format!("No symbol \"{name}\" in current context."))
            }
            _ => invalid(format!(
                "No symbol \"{name}\" in current context. This code has no variables: build it with -G."
            )),
        }
    }
}

/// Resolves what follows a `$`. A number or nothing is an earlier result, and any other name is a register.
fn history_or_register(name: &str, scope: &Scope<'_>) -> Result<Node> {
    if let Some(number) = name.parse::<usize>().ok().or(name.is_empty().then_some(scope.history.len())) {
        return match scope.history.get(number.wrapping_sub(1)) {
            Some(Some(object)) => Ok(Node::Value(object.clone())),
            Some(None) => invalid(format!("${number} was not kept: only known numbers and pointers are")),
            None => invalid(format!("there is no ${number} yet")),
        };
    }
    let typed =
        [format!("%{name}"), name.into()].into_iter().find_map(|name| Some((scope.register_type(&name)?, name)));
    match typed {
        Some((ty, register)) => Ok(Node::Value(Object { ty, place: ValuePlace::Register(register.into()) })),
        None => invalid(format!("there is no register ${name} here")),
    }
}
