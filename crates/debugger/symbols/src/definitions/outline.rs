//! The outline of a C++ source file: its nested braces, the statements within each, and its macros.

use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Braces that nest deeper than this are not told apart.
const MAX_DEPTH: usize = 256;

#[derive(Default)]
pub struct Outline {
    pub path: Arc<str>,
    /// The file itself comes first, and each block comes before those within it.
    pub blocks: Vec<Block>,
    pub macros: FxHashMap<String, Vec<Macro>>,
}

#[derive(Default)]
pub struct Block {
    /// The text between the last statement and the opening brace.
    pub heading: String,
    /// The lines from the start of the heading to the closing brace.
    pub first_line: u32,
    pub last_line: u32,
    pub parent: Option<usize>,
    pub statements: Vec<Statement>,
}

pub struct Statement {
    pub text: String,
    pub line: u32,
    /// Whether an `#if` decides if it is compiled.
    pub is_conditional: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Macro {
    pub parameters: Option<Vec<String>>,
    pub body: String,
    pub is_conditional: bool,
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Splits off the name with which a text begins.
pub fn leading_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|character| !is_name_character(character)).unwrap_or(text.len()))
}

/// Yields the text before and after each occurrence of a whole word.
pub fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let parts = text.match_indices(word).map(move |(at, _)| (&text[..at], &text[at + word.len()..]));
    parts.filter(move |(before, after)| {
        !word.is_empty() && !before.ends_with(is_name_character) && !after.starts_with(is_name_character)
    })
}

/// Returns a line without its comments and the contents of its strings.
fn code_of(line: &str, is_in_comment: &mut bool) -> String {
    let mut code = String::new();
    let mut characters = line.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            _ if *is_in_comment => *is_in_comment = !(character == '*' && characters.next_if_eq(&'/').is_some()),
            '/' if characters.next_if_eq(&'/').is_some() => break,
            '/' if characters.next_if_eq(&'*').is_some() => {
                *is_in_comment = true;
                code.push(' ');
            }
            // Within a number, a quote separates digits.
            '\'' if code.ends_with(is_name_character) => {}
            '"' | '\'' => {
                while let Some(inner) = characters.next().filter(|&inner| inner != character) {
                    characters.next_if(|_| inner == '\\');
                }
                code += "\"\"";
            }
            _ => code.push(character),
        }
    }
    code
}

#[derive(Default)]
struct OutlineReader {
    outline: Outline,
    open_blocks: Vec<usize>,
    /// For each open `#if`, whether it is more than the guard of a header.
    conditions: Vec<bool>,
    /// The name that the last directive has tested with `#ifndef`.
    tested: Option<String>,
    text: String,
    text_line: u32,
}

impl OutlineReader {
    fn directive(&mut self, text: &str) {
        let (keyword, rest) = leading_name(text.trim_start());
        let (name, rest) = leading_name(rest.trim_start());
        let tested = self.tested.take();
        match keyword {
            "if" | "ifdef" | "ifndef" => {
                self.tested = (keyword == "ifndef").then(|| name.into());
                self.conditions.push(true);
            }
            "endif" => drop(self.conditions.pop()),
            "define" if tested.as_deref() == Some(name) && rest.trim().is_empty() => {
                self.conditions.last_mut().into_iter().for_each(|last| *last = false)
            }
            "define" | "undef" => {
                let list = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
                let names = |list: &str| {
                    list.split(',').map(|name| name.trim().to_string()).filter(|name| !name.is_empty()).collect()
                };
                self.outline.macros.entry(name.into()).or_default().push(Macro {
                    parameters: list.map(|(list, _)| names(list)),
                    body: list.map_or(rest, |(_, body)| body).trim().into(),
                    is_conditional: keyword == "undef" || self.conditions.contains(&true),
                });
            }
            _ => {}
        }
    }

    fn code(&mut self, code: &str, line: u32) {
        for character in code.chars().chain([' ']) {
            if self.text.is_empty() {
                self.text_line = line;
            }
            if !"{};".contains(character) {
                self.text.extend((!(self.text.is_empty() && character.is_whitespace())).then_some(character));
                continue;
            }
            let text = std::mem::take(&mut self.text);
            let current = self.open_blocks.last().copied().unwrap_or(0);
            let blocks = &mut self.outline.blocks;
            match character {
                '{' if self.open_blocks.len() >= MAX_DEPTH => self.open_blocks.push(current),
                '{' => {
                    self.open_blocks.push(blocks.len());
                    blocks.push(Block {
                        heading: text,
                        first_line: self.text_line,
                        last_line: u32::MAX,
                        parent: Some(current),
                        statements: Vec::new(),
                    });
                }
                '}' => self.open_blocks.pop().into_iter().for_each(|closed| blocks[closed].last_line = line),
                _ => blocks[current].statements.push(Statement {
                    text,
                    line: self.text_line,
                    is_conditional: self.conditions.contains(&true),
                }),
            }
        }
    }
}

impl Outline {
    pub fn new(path: Arc<str>, lines: &[String]) -> Outline {
        let file = Block { last_line: u32::MAX, ..Block::default() };
        let mut reader = OutlineReader {
            outline: Outline { path, blocks: vec![file], ..Outline::default() },
            ..OutlineReader::default()
        };
        let mut is_in_comment = false;
        let mut joined = String::new();
        for (line, number) in lines.iter().zip(1..) {
            joined += &code_of(line, &mut is_in_comment);
            if let Some(start) = joined.trim_end().strip_suffix('\\') {
                joined.truncate(start.len());
                continue;
            }
            match joined.trim_start().strip_prefix('#') {
                Some(directive) => reader.directive(directive),
                None => reader.code(&joined, number),
            }
            joined.clear();
        }
        reader.outline
    }

    /// Yields a block and those that enclose it.
    pub fn outwards(&self, block: usize) -> impl Iterator<Item = &Block> {
        std::iter::successors(Some(&self.blocks[block]), |block| Some(&self.blocks[block.parent?]))
    }

    /// The body of the class that has this name, and is declared on this line.
    pub fn class_block(&self, stem: &str, line: u32) -> Option<usize> {
        let has_line = |block: &Block| (block.first_line..=block.last_line).contains(&line);
        self.blocks
            .iter()
            .position(|block| has_line(block) && block.is_class() && occurrences(&block.heading, stem).next().is_some())
    }

    /// The innermost block that has a line.
    pub fn block_at(&self, line: u32) -> usize {
        self.blocks.iter().rposition(|block| (block.first_line..=block.last_line).contains(&line)).unwrap_or(0)
    }
}

impl Block {
    pub fn is_namespace(&self) -> bool {
        self.parent.is_none()
            || occurrences(&self.heading, "namespace").next().is_some()
            || self.heading.starts_with("extern")
    }

    pub fn is_class(&self) -> bool {
        let declaration = super::templates::split_headers(&self.heading).1;
        let has_keyword = ["struct", "class", "union"]
            .iter()
            .any(|keyword| occurrences(declaration, keyword).any(|(before, _)| !before.contains('(')));
        has_keyword && !declaration.trim_end().ends_with(')')
    }
}
