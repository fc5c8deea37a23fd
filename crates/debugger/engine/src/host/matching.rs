//! Decides which of the locations that gdb finds for a breakpoint are the ones that the user means.
//!
//! gdb knows nothing of device code. It finds a kernel's stub under the kernel's name and lines, moves a breakpoint on
//! any other line of device code to the next host function, and finds functions with a kernel's name in
//! unrelated libraries.

use super::answers::{list, number};
use super::{HostContext, HostDebugger};
use crate::code::{places_in, read_source, source_line};
use std::path::Path;
use warpstep_gdb_client::Gdb;
use warpstep_protocol::{CodeSite, LocationSpec};
use warpstep_symbols::{CodePlace, DebugInfo};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LocationMatch {
    Intended,
    /// The location is a kernel's stub, or gdb has moved it from a line of device code.
    Device,
    Unrelated,
}

#[derive(Clone, Copy, Default)]
pub struct HostFunctionInfo {
    is_stub: bool,
    /// The line of the function's opening brace, or 0 if that is unknown.
    first_line: u32,
}

impl HostFunctionInfo {
    /// Asks gdb about the function that contains a site.
    fn containing(site: &CodeSite, gdb: &Gdb) -> Option<HostFunctionInfo> {
        let code = gdb.execute(&format!("-data-disassemble -a {} -- 0", site.pc)).ok()?;
        let mentions =
            |name| list(&code["asm_insns"]).any(|each| each["inst"].as_str().is_some_and(|text| text.contains(name)));
        // Only a stub pops a launch's configuration without having pushed it. Unoptimised, it does so in a callee.
        let is_stub = (mentions("__device_stub_") || mentions("__cudaPopCallConfiguration"))
            && !mentions("__cudaPushCallConfiguration");
        let entry = number(&code["asm_insns"][0]["address"]);
        let with_lines = gdb.execute(&format!("-data-disassemble -s {entry} -e {} -- 4", entry + 1)).ok()?;
        Some(HostFunctionInfo { is_stub, first_line: number(&with_lines["asm_insns"][0]["line"]) as u32 })
    }
}

fn is_system_library(path: &Path) -> bool {
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|folder| path.starts_with(folder))
}

/// Whether a place is in the body of a kernel itself, and not in a function that is inlined there.
pub fn is_kernel(symbols: &dyn DebugInfo, place: CodePlace) -> bool {
    symbols.is_in_kernel(place.pc) && symbols.frames(place.pc).len() == place.inner_frames + 1
}

/// Returns `None` if these modules have no code for the location. If they have, the host's site is intended only if it
/// is in the same `__host__ __device__` function.
fn match_device<'a>(
    modules: impl Iterator<Item = &'a dyn DebugInfo>,
    location: &LocationSpec,
    site: &CodeSite,
) -> Option<LocationMatch> {
    let is_shared = |symbols: &dyn DebugInfo, place: CodePlace| {
        let line = symbols.frames(place.pc).get(place.inner_frames).and_then(|frame| frame.line.clone());
        !is_kernel(symbols, place)
            && line.map(|line| source_line(&line).to_string()) == site.line.as_ref().map(ToString::to_string)
    };
    let places =
        modules.flat_map(|symbols| places_in(symbols, location).into_iter().map(move |place| (symbols, place)));
    let is_any_shared = places.map(|(symbols, place)| is_shared(symbols, place)).max()?;
    Some(if is_any_shared { LocationMatch::Intended } else { LocationMatch::Device })
}

impl HostDebugger {
    /// `allows_system` says whether the user may mean a function of the system's own libraries.
    pub(super) fn classify(
        &mut self,
        context: HostContext<'_>,
        location: &LocationSpec,
        site: &CodeSite,
        allows_system: bool,
    ) -> LocationMatch {
        let library = self.library_at(context, site.pc.0);
        let class = match (location, &library) {
            (LocationSpec::Address(_), _) => Some(LocationMatch::Intended),
            (LocationSpec::Function(_), Some(path)) if !allows_system && is_system_library(path) => {
                Some(LocationMatch::Unrelated)
            }
            (_, Some(path)) if site.line.is_some() => {
                match_device(context.code.in_library(path).iter().map(Box::as_ref), location, site)
            }
            (LocationSpec::Function(name), Some(_)) if name.split('(').next() != Some(&site.function) => {
                Some(LocationMatch::Unrelated)
            }
            _ => match_device(context.code.all(), location, site),
        };
        class.unwrap_or_else(|| self.classify_by_function(location, site))
    }

    fn classify_by_function(&mut self, location: &LocationSpec, site: &CodeSite) -> LocationMatch {
        let key = (site.function.clone(), site.line.as_ref().map(|line| line.file.clone()));
        let read = || self.gdb.as_ref().and_then(|gdb| HostFunctionInfo::containing(site, gdb)).unwrap_or_default();
        let function = *self.functions.entry(key).or_insert_with(read);
        let wanted = match (location, &site.line) {
            (&LocationSpec::Line { number, .. }, Some(line)) if number < function.first_line => Some((number, line)),
            _ => None,
        };
        // A line above the opening brace is part of the function's signature, unless a block ends in between.
        let is_in_other_function = wanted.is_some_and(|(number, line)| {
            let lines = read_source(&line.file).unwrap_or_default();
            let mut between = lines.iter().zip(1..).filter(|(_, at)| (number..function.first_line).contains(at));
            between.any(|(text, _)| text.contains('}'))
        });
        match (is_in_other_function, function.is_stub) {
            (true, _) => LocationMatch::Unrelated,
            (_, true) => LocationMatch::Device,
            _ => LocationMatch::Intended,
        }
    }
}
