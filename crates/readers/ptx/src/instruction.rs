//! Parses one PTX instruction into its guard, opcode, modifiers and operands, and finds where control goes next.

use crate::lexer::{Lexer, Token};
use crate::{Error, Function, Literal, Module};

/// The limit on nested brackets in an operand. `[texture, {x, y}]` is the deepest that PTX goes.
const MAX_NESTING: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instruction<'a> {
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operand<'a> {
    /// A register, variable, function or label, plus an offset.
    Name(&'a str, u64),
    /// `!p`
    Not(&'a str),
    Literal(Literal),
    /// `_`
    Sink,
    /// `a|b`
    Pair(Box<[Operand<'a>; 2]>),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `[a]`
    Address(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
}

/// Where control can go from an instruction.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct InstructionFlow {
    /// Instruction indexes within the function.
    pub successors: Vec<u32>,
    pub is_call: bool,
    /// The instruction is a branch that is always taken.
    pub is_jump: bool,
}

impl<'a> Operand<'a> {
    /// A vector's elements, or else the operand alone.
    pub fn elements(&self) -> &[Operand<'a>] {
        if let Operand::Vector(elements) = self { elements } else { std::slice::from_ref(self) }
    }

    fn names(&self) -> Vec<&'a str> {
        match self {
            Operand::Name(name, _) | Operand::Not(name) => vec![name],
            Operand::Pair(pair) => pair.iter().flat_map(Operand::names).collect(),
            Operand::Vector(parts) | Operand::Address(parts) | Operand::List(parts) => {
                parts.iter().flat_map(Operand::names).collect()
            }
            Operand::Literal(_) | Operand::Sink => Vec::new(),
        }
    }
}

impl<'a> Instruction<'a> {
    /// The names that the instruction is sure to overwrite, and those that it reads.
    pub fn registers(&self) -> (Vec<&'a str>, Vec<&'a str>) {
        let is_plain = !matches!(self.operands.first(), None | Some(Operand::Address(_)));
        let (written, read) =
            self.operands.split_at((is_plain && !["call", "bar", "brx"].contains(&self.opcode)).into());
        let overwritten = written.iter().filter(|_| self.guard.is_none()).flat_map(Operand::names);
        (overwritten.collect(), read.iter().chain(&self.guard).flat_map(Operand::names).collect())
    }
}

impl Module {
    pub fn instruction(&self, function: &Function, index: usize) -> Result<Instruction<'_>, Error> {
        let mut lexer = Lexer::new(&self.units[function.unit].text, function.instructions[index].text.start as usize);
        let guard = if lexer.eat(b'@') { Some(operand(&mut lexer, 0)?) } else { None };
        let mut parts = lexer.word()?.split('.');
        let opcode = parts.next().unwrap_or_default();
        let mut modifiers: Vec<_> = parts.collect();
        while let Token::Directive(modifier) = lexer.token {
            modifiers.push(modifier);
            lexer.advance();
        }
        Ok(Instruction { guard, opcode, modifiers, operands: lexer.list(b';', |lexer| operand(lexer, 0))? })
    }

    /// The flow from each of a function's instructions. An unreadable one has no successors.
    pub fn flow(&self, function: &Function) -> Vec<InstructionFlow> {
        let flow_from = |index: usize| {
            let Ok(instruction) = self.instruction(function, index) else { return InstructionFlow::default() };
            let mut successors = Vec::new();
            if let ("bra" | "brx", Some(Operand::Name(name, _))) = (instruction.opcode, instruction.operands.last()) {
                let labels = function.branch_targets(name, function.instructions[index].scope).unwrap_or_default();
                successors.extend(labels.iter().map(|&label| function.labels[label as usize].instruction));
            }
            if instruction.guard.is_some() || !["bra", "brx", "ret", "exit", "trap"].contains(&instruction.opcode) {
                successors.push(index as u32 + 1);
            }
            successors.retain(|&next| (next as usize) < function.instructions.len());
            InstructionFlow {
                successors,
                is_call: instruction.opcode == "call",
                is_jump: instruction.opcode == "bra" && instruction.guard.is_none(),
            }
        };
        (0..function.instructions.len()).map(flow_from).collect()
    }
}

fn operand<'a>(lexer: &mut Lexer<'a>, depth: usize) -> Result<Operand<'a>, Error> {
    if depth > MAX_NESTING {
        return Err(lexer.error("the operand is nested too deeply"));
    }
    let inner = |lexer: &mut Lexer<'a>| operand(lexer, depth + 1);
    let first = if lexer.eat(b'{') {
        Operand::Vector(lexer.list(b'}', inner)?)
    } else if lexer.eat(b'[') {
        Operand::Address(lexer.list(b']', inner)?)
    } else if lexer.eat(b'(') {
        Operand::List(lexer.list(b')', inner)?)
    } else if lexer.eat(b'!') {
        Operand::Not(lexer.word()?)
    } else if lexer.eat_token(Token::Word("_")) {
        Operand::Sink
    } else if let Token::Word(_) = lexer.token {
        Operand::Name(lexer.word()?, lexer.offset()?)
    } else {
        Operand::Literal(lexer.constant()?)
    };
    Ok(if lexer.eat(b'|') { Operand::Pair(Box::new([first, inner(lexer)?])) } else { first })
}
