//! Reads a test file: its PTX, and the directives in its comments.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::path::Path;
use warpstep_ptx::Module;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Host,
    Ir,
    Value,
    Fault,
    Finding,
}

/// A comment of the form `// kind: text`.
pub struct Directive {
    pub line: u32,
    pub kind: Kind,
    pub text: String,
}

pub struct TestFile {
    /// The lines without their comments.
    pub code: Vec<String>,
    pub module: std::sync::Arc<Module>,
    directives: Vec<Directive>,
}

impl TestFile {
    pub fn read(path: &Path) -> Result<TestFile> {
        let text = std::fs::read_to_string(path)?;
        let mut code = Vec::new();
        let mut directives = Vec::new();
        for (text, line) in text.lines().zip(1..) {
            let mut parts = text.split("//");
            code.extend(parts.next().map(String::from));
            for (name, text) in parts.filter_map(|comment| comment.trim().split_once(':')) {
                let kind = match name {
                    "host" => Kind::Host,
                    "ir" => Kind::Ir,
                    "value" => Kind::Value,
                    "fault" => Kind::Fault,
                    "finding" => Kind::Finding,
                    // A misspelt directive must not pass for prose.
                    _ if !name.contains(' ') => bail!("line {line}: there is no directive `{name}`"),
                    _ => continue,
                };
                directives.push(Directive { line, kind, text: text.trim().into() });
            }
        }
        ensure!(directives.iter().any(|directive| directive.kind != Kind::Host), "the file expects nothing");
        Ok(TestFile { module: Module::link([code.join("\n")])?.into(), code, directives })
    }

    pub fn directives(&self, kind: Kind) -> impl Iterator<Item = &Directive> {
        self.directives.iter().filter(move |directive| directive.kind == kind)
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.directives(kind).next().is_some()
    }

    /// The index of the function, and that of the first instruction on a line.
    pub fn instruction_on(&self, line: u32) -> Result<(usize, usize)> {
        let found = self.module.instructions_by_line().get(&line).copied();
        found
            .map(|(function, index)| (function, index as usize))
            .with_context(|| format!("line {line} has no instruction"))
    }
}

/// Describes the differences between what was expected and what happened, each as a line and a name.
pub fn differences(expected: &BTreeSet<(u32, String)>, found: &BTreeSet<(u32, String)>) -> Vec<String> {
    let missing = expected.difference(found).map(|(line, name)| format!("line {line}: expected {name}"));
    missing.chain(found.difference(expected).map(|(line, name)| format!("line {line}: unexpected {name}"))).collect()
}

/// The bits of an integer, or of a float of `size` bytes if the text has a point or is `inf`.
pub fn number(text: &str, size: u32) -> Result<u64> {
    let bits = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if !text.contains(['.', 'i']) => text.parse::<i128>().ok().map(|value| value as u64),
        None if size == 8 => text.parse().ok().map(f64::to_bits),
        None => text.parse().ok().map(|value: f32| value.to_bits().into()),
    };
    Ok(bits.with_context(|| format!("`{text}` is not a number"))? & u64::MAX >> (64 - 8 * size))
}
