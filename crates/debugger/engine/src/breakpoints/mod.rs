//! The user's breakpoints. The table holds their requests, numbers and hit counts. Where a breakpoint is in the device
//! code is kept in [`DeviceBreakpoints`].

mod compiled_conditions;
mod device;
mod stop_rules;

pub use compiled_conditions::compile_conditions;
pub use device::{BreakpointBinding, BreakpointStop, DeviceBreakpoints, HitContext, HitOutcome};

use std::collections::BTreeMap;
use warpstep_protocol::{Breakpoint, BreakpointRequest};

#[derive(Default)]
pub struct BreakpointTable {
    by_number: BTreeMap<u32, Breakpoint>,
    /// Numbers are not used again after their breakpoints are deleted.
    pub last_number: u32,
}

impl BreakpointTable {
    /// Makes a breakpoint with the next number. The number is used up only once the breakpoint is inserted.
    pub fn draft(&self, request: BreakpointRequest) -> Breakpoint {
        Breakpoint {
            number: self.last_number + 1,
            is_enabled: true,
            hits: 0,
            ignored_hits: request.hit_condition.map_or(0, |condition| condition.skipped_hits),
            request,
            sites: Vec::new(),
            host_sites: Vec::new(),
            why_pending: String::new(),
        }
    }

    /// Adds a breakpoint, or replaces the one that has its number.
    pub fn insert(&mut self, breakpoint: Breakpoint) {
        self.last_number = self.last_number.max(breakpoint.number);
        self.by_number.insert(breakpoint.number, breakpoint);
    }

    pub fn remove(&mut self, number: u32) {
        self.by_number.remove(&number);
    }

    /// Deletes those of the breakpoints at a stop that are temporary.
    pub fn remove_temporary(&mut self, hit: &[Breakpoint]) {
        hit.iter().filter(|hit| hit.request.is_temporary).for_each(|hit| self.remove(hit.number));
    }

    pub fn get(&self, number: u32) -> Option<&Breakpoint> {
        self.by_number.get(&number)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut Breakpoint> {
        self.by_number.get_mut(&number)
    }

    pub fn get_enabled(&self, number: u32) -> Option<&Breakpoint> {
        self.get(number).filter(|breakpoint| breakpoint.is_enabled)
    }

    /// Yields the breakpoints in the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = &Breakpoint> + Clone {
        self.by_number.values()
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Breakpoint> + Clone {
        self.iter().filter(|breakpoint| breakpoint.is_enabled)
    }

    /// Counts a hit of a breakpoint or watchpoint in the present, and returns whether it may stop the program.
    pub fn count_hit(&mut self, number: u32) -> bool {
        let Some(breakpoint) = self.get_mut(number) else { return false };
        let is_skipped = stop_rules::skips_next_hit(breakpoint);
        breakpoint.hits += 1;
        breakpoint.ignored_hits = breakpoint.ignored_hits.saturating_sub(1);
        !is_skipped
    }

    /// Each run counts hits from its own start.
    pub fn reset_counts(&mut self) {
        for breakpoint in self.by_number.values_mut() {
            breakpoint.hits = 0;
            if let Some(condition) = breakpoint.request.hit_condition {
                breakpoint.ignored_hits = condition.skipped_hits;
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use warpstep_protocol::{HitCondition, LocationSpec};

    pub fn request() -> BreakpointRequest {
        BreakpointRequest::at(LocationSpec::Function("kernel".into()))
    }

    pub fn plain(number: u32) -> Breakpoint {
        Breakpoint { number, ..BreakpointTable::default().draft(request()) }
    }

    pub fn conditional(number: u32) -> Breakpoint {
        Breakpoint { request: BreakpointRequest { condition: Some("i > 0".into()), ..request() }, ..plain(number) }
    }

    fn table_of(breakpoints: impl IntoIterator<Item = Breakpoint>) -> BreakpointTable {
        let mut table = BreakpointTable::default();
        breakpoints.into_iter().for_each(|breakpoint| table.insert(breakpoint));
        table
    }

    #[test]
    fn a_number_is_used_up_by_inserting_and_is_never_given_again() {
        let mut table = BreakpointTable::default();
        assert_eq!(table.draft(request()).number, 1);
        table.insert(table.draft(request()));
        table.insert(table.draft(request()));
        table.remove(2);
        table.insert(plain(1));
        assert_eq!(table.draft(request()).number, 3);
    }

    #[test]
    fn an_ignore_count_skips_that_many_hits() {
        let mut table = table_of([Breakpoint { ignored_hits: 2, ..plain(1) }]);
        assert_eq!([(); 4].map(|()| table.count_hit(1)), [false, false, true, true]);
        assert_eq!(table.get(1).unwrap().hits, 4);
        table.reset_counts();
        assert_eq!(table.get(1).unwrap().hits, 0);
    }

    #[test]
    fn a_hit_condition_counts_from_the_start_of_each_run() {
        for (stops_once, expected) in [(false, [false, false, true, true]), (true, [false, false, true, false])] {
            let hit_condition = Some(HitCondition { skipped_hits: 2, stops_once });
            let mut table = BreakpointTable::default();
            table.insert(table.draft(BreakpointRequest { hit_condition, ..request() }));
            for _run in 0..2 {
                assert_eq!([(); 4].map(|()| table.count_hit(1)), expected);
                table.reset_counts();
            }
        }
    }

    #[test]
    fn a_stop_deletes_only_its_temporary_breakpoints() {
        let temporary =
            |number| Breakpoint { request: BreakpointRequest { is_temporary: true, ..request() }, ..plain(number) };
        let mut table = table_of([plain(1), temporary(2), temporary(3)]);
        table.remove_temporary(&[plain(1), temporary(2)]);
        assert_eq!(table.iter().map(|breakpoint| breakpoint.number).collect::<Vec<_>>(), [1, 3]);
    }
}
