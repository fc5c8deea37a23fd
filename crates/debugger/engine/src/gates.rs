//! Before a program starts on hardware, compiles its breakpoints' conditions into its PTX. A full GPU takes half a second
//! to halt and resume, and then one call to read each lane's register; the device tests a condition for nothing.

use crate::Session;
use crate::code::places_in;
use crate::data::Breakpoint;
use object::{Object, ObjectSection};
use std::collections::BTreeSet;
use std::sync::Arc;
use warpstep_agent_protocol::Replacement;
use warpstep_gpu_interface::Pc;
use warpstep_ptx::{Module, fatbin};
use warpstep_symbols::{Expression, Symbols};

/// The oldest CUDA version that compiles this PTX.
fn needed_driver(text: &str) -> Option<(u32, u32)> {
    let (major, minor) = text.split_once(".version")?.1.split_whitespace().next()?.split_once('.')?;
    let (major, minor): (u32, u32) = (major.parse().ok()?, minor.parse().ok()?);
    // CUDA 12.6 brought no new PTX.
    Some((major + 4, minor + u32::from(major == 8 && minor >= 6)))
}

/// Also returns the numbers of the breakpoints that have gates in it.
fn with_gates(original: &[u8], breakpoints: &[Breakpoint], driver: (u32, u32)) -> Option<(Vec<u8>, Vec<u32>)> {
    let symbols = Symbols::of_ptx(Arc::new(Module::from_fatbins(&[original]).ok()?), Pc(0));
    let mut text =
        symbols.ptx_source().filter(|text| needed_driver(text).is_some_and(|needed| needed <= driver))?.to_string();
    let places: Vec<_> = breakpoints
        .iter()
        .flat_map(|breakpoint| {
            places_in(&symbols, &breakpoint.request.location).into_iter().map(move |place| (place, breakpoint))
        })
        .collect();
    // Breakpoints at one place make one stop, which their gates would split.
    let alone = places.iter().filter(|(place, _)| places.iter().filter(|(other, _)| other.pc == place.pc).count() == 1);
    let gate = |&(place, breakpoint): &(_, &Breakpoint)| {
        let condition = Expression::parse(breakpoint.request.condition.as_ref()?, &symbols.scope(place)).ok()?;
        Some((symbols.gate_text(breakpoint.number, place, &condition)?, breakpoint.number))
    };
    let mut gates: Vec<_> = alone.filter_map(gate).collect();
    gates.sort();
    gates.iter().rev().for_each(|((at, gate), _)| text.insert_str(*at, gate));
    gates.first()?;
    Some((fatbin::with_ptx(original, &text)?, gates.into_iter().map(|(_, number)| number).collect()))
}

impl Session {
    pub(crate) fn make_gates(&mut self) -> Vec<Replacement> {
        let (replacements, numbers): (Vec<_>, Vec<_>) = self.gated_fatbins().unwrap_or_default().into_iter().unzip();
        let numbers: BTreeSet<u32> = numbers.into_iter().flatten().collect();
        self.breakpoints.set_gated(&numbers);
        for number in numbers {
            self.notice(format!(
                "the condition of breakpoint {number} is compiled into the kernel for this run; `set cuda device_conditions off` leaves code unchanged"
            ));
        }
        replacements
    }

    fn gated_fatbins(&self) -> Option<Vec<(Replacement, Vec<u32>)>> {
        let driver = self.target.compiles_up_to.filter(|_| !self.settings.keeps_code_unchanged)?;
        let mut breakpoints = self.breakpoints();
        breakpoints.retain(|breakpoint| breakpoint.is_enabled);
        breakpoints.iter().find(|breakpoint| breakpoint.request.condition.is_some())?;
        let bytes = std::fs::read(&self.target.executable).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let section = file.section_by_name(".nv_fatbin")?;
        let table = file.section_by_name(".nvFatBinSegment")?;
        let contents = section.data().ok()?;
        let replace = |original: &[u8]| {
            let (fatbin, numbers) = with_gates(original, &breakpoints, driver)?;
            let address = section.address() + (original.as_ptr().addr() - contents.as_ptr().addr()) as u64;
            Some((
                Replacement {
                    address,
                    wrappers: table.address()..table.address() + table.size(),
                    fatbin: fatbin.into(),
                },
                numbers,
            ))
        };
        Some(fatbin::split_section(contents).ok()?.into_iter().filter_map(replace).collect())
    }
}
