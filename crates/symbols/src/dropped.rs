//! Assignments that the compiler has dropped.
//!
//! Even with `-G`, nvcc removes an assignment whose value is never read, and the debug information goes on naming the
//! register with the older value. Only the source shows that something is missing: a line assigns the variable, yet
//! the variable does not move there. A value that such a line may have replaced is reported as unknown.

use crate::dwarf::{Block, Home, Location, Variable};

use crate::{Site, Symbols, Type, source};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError};
use warpstep_gpu::Waypoint;

/// Whether the line changes the variable itself, and not what it points to or another's member.
fn assigns(line: &str, name: &str) -> bool {
    let code = line.split("//").next().unwrap_or_default();
    let is_name = |character: char| character.is_alphanumeric() || character == '_';
    code.match_indices(name).any(|(at, _)| {
        let (before, after) = (&code[..at], &code[at + name.len()..]);
        let is_whole = !before.ends_with(is_name) && !after.starts_with(is_name);
        let (before, after) = (before.trim_end(), after.trim_start());
        let operation =
            after.split_once('=').filter(|(_, rest)| !rest.starts_with('=')).map(|(operation, _)| operation);
        let is_stored = operation
            .is_some_and(|operation| ["", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"].contains(&operation));
        let is_stepped = ["++", "--"]
            .iter()
            .any(|step| after.starts_with(step) || (before.ends_with(step) && !after.starts_with(['[', '.', '-'])));
        is_whole
            && !before.ends_with('.')
            && !before.ends_with("->")
            && (is_stepped || (is_stored && !before.ends_with('*')))
    })
}

impl Symbols {
    fn source_lines(&self, path: &Arc<str>) -> Arc<Vec<String>> {
        let mut sources = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        sources
            .entry(path.clone())
            .or_insert_with(|| source::read_lines(&source::locate(path)).unwrap_or_default().into())
            .clone()
    }

    /// The variable's location as it can be trusted at `site`.
    pub(crate) fn trusted_location(&self, variable: &Variable, extent: Range<u32>, site: Site) -> Arc<Location> {
        let (file, declared) = variable.declared;
        let line_at = |index: u32| {
            self.location(Site { index, ..site })
                .filter(|location| location.file == file)
                .map_or(0, |location| location.line)
        };
        let place_of =
            |waypoint: Waypoint| self.code.after(site.function, waypoint).min(self.code.length(site.function) - 1);
        let is_in_memory =
            matches!(&*variable.location, Location::Fixed(Home::Symbol(..) | Home::At(..) | Home::Unknown(_)))
                || matches!(variable.ty.bare(), Type::Reference(_));
        let Some(path) = self.unit_of(site.function).files.get(&file).filter(|_| !is_in_memory) else {
            return variable.location.clone();
        };

        let (lines, last) = (self.source_lines(path), extent.clone().map(line_at).max().unwrap_or(0));
        let mut dropped: Vec<u32> = (declared.max(1)..=last.min(lines.len() as u32)).collect();
        dropped.retain(|&line| assigns(&lines[line as usize - 1], &variable.name));
        match &*variable.location {
            Location::Fixed(_) if dropped.len() + usize::from(variable.is_parameter) <= 1 => dropped.clear(),
            Location::Fixed(_) => {}
            Location::Moving(moves, _) => {
                let moved_at: Vec<_> =
                    moves.iter().map(|(waypoint, _)| line_at(place_of(*waypoint).saturating_sub(1))).collect();
                // Where a line does several things, a move there does not prove that this assignment was kept.
                let is_tangled = |text: &str| {
                    text.matches(';').count() > 1
                        || text.split_once('?').is_some_and(|(_, arms)| assigns(arms, &variable.name))
                };
                dropped.retain(|&line| {
                    !moved_at.contains(&line) || (line != declared && is_tangled(&lines[line as usize - 1]))
                });
            }
        }
        if dropped.is_empty() {
            return variable.location.clone();
        }
        let liveness = self.liveness(site.function);
        // Inside an inlined call, this is the calling line.
        let lines_here =
            self.frames_at(site).into_iter().filter_map(|frame| frame.line).filter(|line| line.file == *path);
        let here = lines_here.map(|line| line.number).filter(|&line| line <= last).max().unwrap_or(last);
        // A later assignment that needed no code may bring an older register back, which is then live all along.
        let mut first_on_line = BTreeMap::new();
        extent.rev().for_each(|index| _ = first_on_line.insert(line_at(index), index));
        let silent = dropped.iter().filter(|&&line| line >= here && !first_on_line.contains_key(&line));
        let revivals: Vec<u32> = silent.filter_map(|&line| Some(*first_on_line.range(line..).next()?.1)).collect();
        if !liveness.is_in_loop(site.index) {
            dropped.retain(|&line| line < here);
        }
        let Some(&latest) = dropped.last() else { return variable.location.clone() };

        let unknown = Home::Unknown(format!(
            "optimized out: nothing reads it, and the compiler may have dropped the assignment at line {latest}"
        ));
        // A value that the program goes on to read cannot have been replaced, unless it is read as another variable.
        let root = self.root(site.function);
        let others = root
            .into_iter()
            .flat_map(Block::all_variables)
            .filter(|other| !Arc::ptr_eq(&other.location, &variable.location));
        let is_shared =
            |register: &str| others.clone().any(|other| other.location.registers().any(|name| name == register));
        let is_revived = |register: &str| revivals.iter().any(|&index| liveness.is_live(register, index));
        let is_read = |name| liveness.is_live(name, site.index) && !is_shared(name) && !is_revived(name);
        if variable.location.registers().any(is_read) {
            return variable.location.clone();
        }
        let trusted = |home: &Home, is_newer: bool| if is_newer { home.clone() } else { unknown.clone() };
        Arc::new(match &*variable.location {
            Location::Fixed(home) => Location::Fixed(trusted(home, dropped == [declared])),
            Location::Moving(moves, _) => {
                let is_newer = |index: u32| line_at(index.saturating_sub(1)) > latest && !liveness.is_in_loop(index);
                let moves =
                    moves.iter().map(|(waypoint, home)| (*waypoint, trusted(home, is_newer(place_of(*waypoint)))));
                Location::Moving(moves.collect(), Some(unknown.clone()))
            }
        })
    }
}

#[cfg(test)]
#[test]
fn only_changes_of_the_variable_itself_count() {
    for line in ["a = 1;", "x = a++;", "--a;", "if (b) a <<= 2;", "int a=0", "*a++ = 0;"] {
        assert!(assigns(line, "a"), "{line}");
    }
    for line in
        ["a == 1", "a <= 1", "b = a;", "aa = 1;", "s.a = 1;", "p->a++;", "*a = 1;", "a[0] = 1;", "++a[0];", "// a = 1"]
    {
        assert!(!assigns(line, "a"), "{line}");
    }
}
