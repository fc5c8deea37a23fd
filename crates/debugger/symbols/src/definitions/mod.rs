//! Finds in the source what the debug information leaves out: the parameters of templates, constants, aliases and macros.
//!
//! The source is not preprocessed. So a definition counts only if it is the only one, and no `#if` decides about it.

mod macros;
mod outline;
mod templates;

pub use outline::{Outline, is_name_character};

use crate::error::{Error, Result};
use crate::frame::FileLine;
use crate::scope::Scope;
use crate::template_name::TemplateName;
use crate::types::{MAX_NESTING, Type};
use outline::{Block, Statement, leading_name, occurrences};
use std::sync::Arc;

/// How many definitions may lead to one another.
const MAX_CHAIN: usize = 12;
const SPECIFIERS: &[&str] =
    &["static", "inline", "constexpr", "const", "public:", "private:", "protected:", "__device__"];

/// A line, with the qualified name of the function or class that it belongs to.
#[derive(Clone)]
pub struct SourcePlace {
    pub line: FileLine,
    pub entity: Arc<str>,
    /// How many definitions have led here.
    pub depth: usize,
}

pub enum Meaning {
    /// The text of a type.
    Type(String),
    /// The texts of a declared type, and of an expression.
    Value(String, String),
    /// A template's argument, as its mangled name has it, and the declared type if it is a value.
    Argument(Option<String>, String),
}

pub struct Definition {
    pub meaning: Meaning,
    /// Where the names in its text are looked up.
    pub place: SourcePlace,
}

/// What one statement says about a name.
enum Declared {
    Defined(Meaning),
    /// It declares a variable, whose value is not a constant.
    Variable,
}

fn declaration(statement: &Statement, name: &str, block: &Block) -> Option<Declared> {
    let text = statement.text.trim();
    let (before, after) = occurrences(text, name).next()?;
    let words: Vec<&str> = before.split_whitespace().collect();
    let has = |word| words.contains(&word);
    let bare = || {
        words
            .iter()
            .filter(|word| !SPECIFIERS.contains(word) && **word != "typedef")
            .copied()
            .collect::<Vec<_>>()
            .join(" ")
    };
    let initialiser = after.trim_start().strip_prefix('=').filter(|rest| !rest.starts_with('='));
    let follows_type = before.trim_end().ends_with(|last| is_name_character(last) || "*&>".contains(last))
        && !before.contains(['=', '(']);
    let is_constant =
        has("constexpr") || (has("const") && (block.is_namespace() || (has("static") && block.is_class())));
    match initialiser {
        _ if !follows_type || has("template") || has("return") || has("else") => None,
        Some(ty) if bare() == "using" => Some(Declared::Defined(Meaning::Type(ty.trim().into()))),
        None if has("typedef") && after.trim().is_empty() => {
            Some(Declared::Defined(Meaning::Type(before.replacen("typedef", "", 1))))
        }
        Some(value) if is_constant && !has("__constant__") => {
            Some(Declared::Defined(Meaning::Value(bare(), value.trim().into())))
        }
        _ if initialiser.is_some() || after.trim().is_empty() => Some(Declared::Variable),
        _ => None,
    }
}

fn uncertain(name: &str, file: &str, why: &str) -> Error {
    Error::Invalid(format!(
        "{name} has no debug information, and its definition in {} {why}",
        file.rsplit('/').next().unwrap_or(file)
    ))
}

impl Scope<'_> {
    /// Takes the one definition among some statements. `Ok(None)` means that they do not mention the name.
    fn choose_definition<'b>(
        &self,
        name: &str,
        statements: impl Iterator<Item = (&'b Outline, &'b Block, &'b Statement)>,
        from: &SourcePlace,
    ) -> Result<Option<Definition>> {
        let mut found = statements
            .filter_map(|(outline, block, statement)| Some((outline, statement, declaration(statement, name, block)?)));
        let Some((outline, statement, declared)) = found.next() else { return Ok(None) };
        let file = &outline.path;
        match declared {
            Declared::Variable => Err(Error::Invalid(format!("No symbol \"{name}\" in current context."))),
            _ if found.next().is_some() || statement.is_conditional => {
                Err(uncertain(name, file, "may not be the one that was compiled"))
            }
            _ if self.process.is_some_and(|process| process.is_source_newer(file)) => {
                Err(uncertain(name, file, "is newer than the program"))
            }
            Declared::Defined(meaning) => {
                let line = FileLine { file: file.clone(), number: statement.line };
                Ok(Some(Definition {
                    meaning,
                    place: SourcePlace { line, entity: from.entity.clone(), depth: from.depth + 1 },
                }))
            }
        }
    }

    fn user_outlines(&self) -> Vec<Arc<Outline>> {
        let Some((module, pc)) = self.module.zip(self.pc) else { return Vec::new() };
        module.user_files(pc).iter().map(|path| module.outline(path)).collect()
    }

    /// Looks a name up in the blocks around the scope's line, and then in the namespaces of the user's files.
    pub(crate) fn definition(&self, name: &str) -> Result<Option<Definition>> {
        let Some((module, place)) = self.module.zip(self.source_place().filter(|place| place.depth < MAX_CHAIN)) else {
            return Ok(None);
        };
        let (namespace, name) = name.rsplit_once("::").unwrap_or(("", name));
        let outline = &*module.outline(&place.line.file);
        let mut path = TemplateName::path(&place.entity);
        for block in outline
            .outwards(outline.block_at(place.line.number))
            .take_while(|block| namespace.is_empty() && !block.is_namespace())
        {
            let is_visible = |statement: &&Statement| {
                block.is_class() || statement.line + u32::from(self.within.is_some()) <= place.line.number
            };
            let statements = block.statements.iter().filter(is_visible).map(|statement| (outline, block, statement));
            if let Some(found) = self.choose_definition(name, statements, &place)? {
                return Ok(Some(found));
            }
            if let Some(argument) =
                templates::bind(&block.heading, &mut path).into_iter().find(|argument| argument.name == name)
            {
                let meaning = Meaning::Argument(argument.value_type, argument.text);
                return Ok(Some(Definition {
                    meaning,
                    place: SourcePlace { depth: place.depth + 1, ..place.clone() },
                }));
            }
            // A parameter that the compiler has dropped still hides other names.
            if !block.is_class() && occurrences(&block.heading, name).any(|(before, after)| is_parameter(before, after))
            {
                return Ok(None);
            }
        }
        let outlines = self.user_outlines();
        let wanted = namespace.rsplit("::").next().unwrap_or_default();
        let is_in_wanted = |block: &&Block| {
            block.is_namespace() && (wanted.is_empty() || occurrences(&block.heading, wanted).next().is_some())
        };
        let blocks = outlines
            .iter()
            .flat_map(|outline| outline.blocks.iter().filter(is_in_wanted).map(move |block| (&**outline, block)));
        let statements = blocks
            .flat_map(|(outline, block)| block.statements.iter().map(move |statement| (outline, block, statement)));
        self.choose_definition(name, statements, &place)
    }

    /// Whether a class has no members, or its source shows no constructor.
    pub(crate) fn is_aggregate(&self, class: &Type) -> bool {
        let Some(record) = class.record() else { return false };
        let Some((module, file)) =
            self.module.zip(record.identity.file.as_ref()).filter(|_| !record.members().is_empty())
        else {
            return true;
        };
        let outline = module.outline(file);
        let stem = TemplateName::of(&record.name).stem;
        let is_constructor = |text: &String| {
            occurrences(text, stem)
                .any(|(before, after)| after.trim_start().starts_with('(') && !before.contains(['=', '(', '~']))
        };
        let Some(own) = outline.class_block(stem, record.identity.line as u32) else { return false };
        let methods = outline.blocks.iter().filter(|block| block.parent == Some(own)).map(|block| &block.heading);
        !methods.chain(outline.blocks[own].statements.iter().map(|statement| &statement.text)).any(is_constructor)
    }

    /// Finds a static member or an alias within a class, or within one of its bases.
    pub(crate) fn member_definition(&self, class: &Type, name: &str, depth: usize) -> Result<Option<Definition>> {
        let chain = self.within.as_ref().map_or(0, |place| place.depth);
        let Some((module, record)) =
            self.module.zip(class.record()).filter(|_| depth < MAX_NESTING && chain < MAX_CHAIN)
        else {
            return Ok(None);
        };
        if let Some(file) = &record.identity.file {
            let outline = &*module.outline(file);
            let number = record.identity.line as u32;
            let stem = TemplateName::of(&record.name).stem;
            let place = SourcePlace {
                line: FileLine { file: file.clone(), number },
                entity: record.full_name().into(),
                depth: chain,
            };
            let blocks = outline.class_block(stem, number).into_iter().map(|index| &outline.blocks[index]);
            let statements =
                blocks.flat_map(|block| block.statements.iter().map(move |statement| (outline, block, statement)));
            if let Some(found) = self.choose_definition(name, statements, &place)? {
                return Ok(Some(found));
            }
        }
        let mut bases = record.members().iter().filter(|member| member.is_base);
        bases.find_map(|base| self.member_definition(&base.ty, name, depth + 1).transpose()).transpose()
    }

    /// Returns the text with the user's macros expanded.
    pub(crate) fn expand_macros(&self, text: &str) -> String {
        let outlines = self.user_outlines();
        let find = |name: &str| {
            let mut all = outlines
                .iter()
                .flat_map(|outline| outline.macros.get(name).into_iter().flatten().map(move |found| (outline, found)));
            let (outline, first) = all.next().filter(|_| self.local(name).is_none())?;
            let is_current = self.process.is_none_or(|process| !process.is_source_newer(&outline.path));
            (is_current && !first.is_conditional && all.all(|(_, other)| other == first)).then(|| first.clone())
        };
        macros::expand(text, &find, &[])
    }
}

/// Whether a name in a heading is declared there, as a parameter or a loop's variable is.
fn is_parameter(before: &str, after: &str) -> bool {
    let last_word = before.trim_end().rsplit(|character| !is_name_character(character)).next().unwrap_or_default();
    let follows_type = !leading_name(last_word).0.is_empty() && !["const", "else", "return"].contains(&last_word);
    follows_type && after.trim_start().starts_with([',', ')', '=', ':'])
}
