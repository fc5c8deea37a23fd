//! Compiles the conditions of breakpoints into a program's PTX before it starts on a real GPU.
//!
//! A full GPU takes half a second to halt and resume, and then one call to read each lane's register. A condition that
//! the kernel tests itself costs almost nothing, and the GPU halts only for the threads that pass it.

use super::BreakpointTable;
use crate::code::places_in;
use object::{Object, ObjectSection};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use warpstep_agent_protocol::FatbinReplacement;
use warpstep_gpu_interface::Pc;
use warpstep_protocol::Breakpoint;
use warpstep_ptx::{Module, fatbin};
use warpstep_symbols::{CudaDebugInfo, DebugInfo, Expression};

#[derive(Default)]
pub struct CompiledConditions {
    /// The fat binaries that the program is to load in place of its own.
    pub replacements: Vec<FatbinReplacement>,
    /// The numbers of the breakpoints whose conditions are in them.
    pub breakpoints: BTreeSet<u32>,
}

/// Returns the oldest CUDA version whose driver compiles this PTX.
fn needed_driver(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(".version")?.1.split_whitespace().next()?.split_once('.')?;
    let major: u32 = major.parse().ok()?;
    let minor: u32 = minor.parse().ok()?;
    // CUDA 12.6 brought no new version of PTX.
    Some((major + 4, minor + u32::from(major == 8 && minor >= 6)))
}

/// Returns a copy of a fat binary with conditions in its PTX, and the numbers of their breakpoints.
fn rewrite_fatbin(original: &[u8], breakpoints: &[&Breakpoint], driver: (u32, u32)) -> Option<(Vec<u8>, Vec<u32>)> {
    let ptx = CudaDebugInfo::of_ptx(Arc::new(Module::from_fatbins(&[original]).ok()?), Pc(0));
    let symbols: &dyn DebugInfo = &ptx;
    let mut text =
        ptx.ptx_source().filter(|text| needed_driver(text).is_some_and(|needed| needed <= driver))?.to_string();
    let places: Vec<_> = breakpoints
        .iter()
        .flat_map(|&breakpoint| {
            places_in(symbols, &breakpoint.request.location).into_iter().map(move |place| (place, breakpoint))
        })
        .collect();
    // Breakpoints that share an instruction must make one stop, and separate tests would make several.
    let alone = places.iter().filter(|(place, _)| places.iter().filter(|(other, _)| other.pc == place.pc).count() == 1);
    let compile = |&(place, breakpoint): &(_, &Breakpoint)| {
        let condition = Expression::parse(breakpoint.request.condition.as_ref()?, &symbols.scope(place)).ok()?;
        Some((ptx.device_condition_ptx(breakpoint.number, place, &condition)?, breakpoint.number))
    };
    let mut insertions: Vec<_> = alone.filter_map(compile).collect();
    if insertions.is_empty() {
        return None;
    }
    insertions.sort();
    insertions.iter().rev().for_each(|((offset, test), _)| text.insert_str(*offset, test));
    Some((fatbin::with_ptx(original, &text)?, insertions.into_iter().map(|(_, number)| number).collect()))
}

/// `driver` is the driver's CUDA version. Returns `None` if there is no condition, or the executable cannot be read.
pub fn compile_conditions(
    table: &BreakpointTable,
    executable: &Path,
    driver: (u32, u32),
) -> Option<CompiledConditions> {
    let breakpoints: Vec<_> = table.enabled().collect();
    if breakpoints.iter().all(|breakpoint| breakpoint.request.condition.is_none()) {
        return None;
    }
    let bytes = std::fs::read(executable).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let section = file.section_by_name(".nv_fatbin")?;
    let wrappers = file.section_by_name(".nvFatBinSegment")?;
    let contents = section.data().ok()?;
    let mut compiled = CompiledConditions::default();
    for original in fatbin::split_section(contents).ok()? {
        let Some((fatbin, numbers)) = rewrite_fatbin(original, &breakpoints, driver) else { continue };
        compiled.replacements.push(FatbinReplacement {
            address: section.address() + (original.as_ptr().addr() - contents.as_ptr().addr()) as u64,
            wrappers: wrappers.address()..wrappers.address() + wrappers.size(),
            fatbin: fatbin.into(),
        });
        compiled.breakpoints.extend(numbers);
    }
    Some(compiled)
}

#[cfg(test)]
mod tests {
    use super::needed_driver;

    /// The pairs are those of the release history in the PTX ISA manual.
    #[test]
    fn each_ptx_version_needs_the_cuda_release_that_introduced_it() {
        for (ptx, cuda) in [("7.8", (11, 8)), ("8.0", (12, 0)), ("8.5", (12, 5)), ("8.7", (12, 8)), ("9.0", (13, 0))] {
            assert_eq!(needed_driver(&format!("// header\n.version {ptx}\n.target sm_80")), Some(cuda));
        }
        assert_eq!(needed_driver(".target sm_80"), None);
    }
}
