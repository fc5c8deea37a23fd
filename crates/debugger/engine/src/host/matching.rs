//! Tells the host code that a breakpoint means from what gdb only takes for it.
//!
//! gdb knows nothing of device code. It finds a kernel's stub under the kernel's name and lines, moves a breakpoint on
//! any other line of device code to the next host function, and finds namesakes of a kernel in unrelated libraries.

use super::looking::{list, number};
use crate::Session;
use crate::code::{places_in, source_line};
use crate::data::{CodeSite, Location};
use std::path::Path;
use warpstep_gdb_client::Gdb;
use warpstep_symbols::{CodePlace, Symbols};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    Meant,
    /// It stands for device code.
    Device,
    Unrelated,
}

#[derive(Clone, Copy, Default)]
pub struct HostFunction {
    is_stub: bool,
    /// Of its opening brace, or 0.
    first_line: u32,
}

impl HostFunction {
    fn around(site: &CodeSite, gdb: &Gdb) -> Option<HostFunction> {
        let code = gdb.ask(&format!("-data-disassemble -a {} -- 0", site.pc)).ok()?;
        let mentions =
            |name| list(&code["asm_insns"]).any(|each| each["inst"].as_str().is_some_and(|text| text.contains(name)));
        // Only a stub takes a launch's configuration without having made it. Unoptimised, it does so in a callee.
        let is_stub = (mentions("__device_stub_") || mentions("__cudaPopCallConfiguration"))
            && !mentions("__cudaPushCallConfiguration");
        let entry = number(&code["asm_insns"][0]["address"]);
        let with_lines = gdb.ask(&format!("-data-disassemble -s {entry} -e {} -- 4", entry + 1)).ok()?;
        Some(HostFunction { is_stub, first_line: number(&with_lines["asm_insns"][0]["line"]) as u32 })
    }
}

fn is_system_library(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|folder| path.starts_with(folder))
}

pub fn is_kernel(symbols: &Symbols, place: CodePlace) -> bool {
    symbols.is_in_kernel(place.pc) && symbols.frames(place.pc).len() == place.inner_frames + 1
}

/// `None` if these modules have no code for the location. Otherwise the host shares only `__host__ __device__` code.
fn match_device<'a>(modules: impl Iterator<Item = &'a Symbols>, location: &Location, site: &CodeSite) -> Option<Match> {
    let is_shared = |symbols: &Symbols, place: CodePlace| {
        let line = symbols.frames(place.pc).get(place.inner_frames).and_then(|frame| frame.line.clone());
        !is_kernel(symbols, place)
            && line.map(|line| source_line(&line).to_string()) == site.line.as_ref().map(ToString::to_string)
    };
    let places =
        modules.flat_map(|symbols| places_in(symbols, location).into_iter().map(move |place| (symbols, place)));
    let is_any_shared = places.map(|(symbols, place)| is_shared(symbols, place)).max()?;
    Some(if is_any_shared { Match::Meant } else { Match::Device })
}

impl Session {
    /// `admits_system` if a function of the system's own libraries may be meant.
    pub(super) fn judge(&mut self, location: &Location, site: &CodeSite, admits_system: bool) -> Match {
        let library = self.library_at(site.pc.0);
        let verdict = match (location, &library) {
            (Location::Address(_), _) => Some(Match::Meant),
            (Location::Function(_), Some(path)) if !admits_system && is_system_library(path) => Some(Match::Unrelated),
            (_, Some(path)) if site.line.is_some() => match_device(self.code.in_library(path).iter(), location, site),
            (Location::Function(name), Some(_)) if name.split('(').next() != Some(&site.function) => {
                Some(Match::Unrelated)
            }
            _ => match_device(self.code.all(), location, site),
        };
        verdict.unwrap_or_else(|| self.judge_function(location, site))
    }

    fn judge_function(&mut self, location: &Location, site: &CodeSite) -> Match {
        let key = (site.function.clone(), site.line.as_ref().map(|line| line.file.clone()));
        let read = || self.host.gdb.as_ref().and_then(|gdb| HostFunction::around(site, gdb)).unwrap_or_default();
        let function = *self.host.functions.entry(key).or_insert_with(read);
        let wanted = match (location, &site.line) {
            (&Location::Line { number, .. }, Some(line)) if number < function.first_line => Some((number, line)),
            _ => None,
        };
        // A line above the function may be part of its heading, unless something else ends in between.
        let is_in_other_function = wanted.is_some_and(|(number, line)| {
            let (lines, _) = self.source(&line.file).unwrap_or_default();
            let mut between = lines.iter().zip(1..).filter(|(_, at)| (number..function.first_line).contains(at));
            between.any(|(text, _)| text.contains('}'))
        });
        match (is_in_other_function, function.is_stub) {
            (true, _) => Match::Unrelated,
            (_, true) => Match::Device,
            _ => Match::Meant,
        }
    }
}
