//! Checks copies, memsets, served operations and stream-ordered frees. They may race with work in other streams, and a copy to the host may
//! fetch memory that nothing has written.

use crate::access_record::{AccessKind, AccessRecord, MAX_ACTOR, OrderedAccesses};
use crate::checker::Checker;
use crate::findings::{STREAM_RACE_ADVICE, STREAM_RACE_TITLE, locate_address};
use crate::order::block::covers;
use crate::order::streams::{Placement, StreamOperation};
use crate::report::{DraftFinding, FindingKind};
use crate::shadow::overflow::OverflowAccess;
use warpstep_agent_protocol::{OperandUse, Rows, ServedOperation, arena};
use warpstep_interpreter::Memory;
use warpstep_ir::Operation;
use warpstep_symbols::words::counted;

/// What an operation in a stream does to a range of global memory.
#[derive(Clone, Copy, PartialEq)]
enum RangeAccess {
    Read,
    Write,
    Free,
}

/// A kernel may poll so few bytes while another stream sets them.
fn is_flag_sized(rows: Rows) -> bool {
    rows.count == 1 && rows.width <= 8
}

impl RangeAccess {
    fn noun(self) -> &'static str {
        match self {
            RangeAccess::Read => "read",
            RangeAccess::Write => "write",
            RangeAccess::Free => "free",
        }
    }
}

impl Checker {
    /// Checks a copy that the agent makes, whose end on the host is `None`.
    pub(super) fn check_transfer(&mut self, to: Option<Rows>, from: Option<Rows>, memory: &Memory) {
        let registered = self.host.registered_end.take();
        if to.is_none() && registered.is_some_and(|end| end.shares_pages) {
            let part = "the host's reads of registered memory in a page that holds other data too";
            self.report.borrow_mut().left_out.insert(part);
        }
        let on_host = registered.map(|end| end.rows);
        self.check_copy(to.or(on_host), from.or(on_host), memory);
    }

    /// A side that is `None` is ordinary host memory, or the value of a memset.
    pub(super) fn check_copy(&mut self, to: Option<Rows>, from: Option<Rows>, memory: &Memory) {
        let may_set_flag = to.is_some_and(is_flag_sized);
        let operation = self.begin_operation(None, Placement { may_set_flag, ..Placement::default() });
        self.host_memory.add_ranges(&operation, [(to, true), (from, false)]);
        from.into_iter().for_each(|from| self.check_stream_race(&operation, from, RangeAccess::Read, memory));
        to.into_iter().for_each(|to| self.check_stream_race(&operation, to, RangeAccess::Write, memory));
        match (to, from) {
            (Some(to), Some(from)) if !arena::HOST_VISIBLE.contains(&to.address) => {
                for (target, source) in to.starts().zip(from.starts()) {
                    self.global.copy_definedness(target, source..source + to.width);
                }
            }
            (Some(to), None) => to.starts().for_each(|row| self.global.set_written(row..row + to.width, true)),
            (_, Some(from)) if !self.has_unfinished_kernel => self.check_copy_to_host(from, memory),
            _ => {}
        }
    }

    /// As with a copy, only an input that is wholly unwritten is reported: an operation may use just a part of one.
    pub(super) fn check_served_operation(&mut self, served: &ServedOperation, memory: &Memory) {
        let operation = self.begin_operation(None, Placement::default());
        let extents = served.operands.iter().map(|operand| (operand.extent(), operand.is_written()));
        self.host_memory.add_ranges(&operation, extents);
        served.pieces(false).for_each(|rows| self.check_stream_race(&operation, rows, RangeAccess::Read, memory));
        for operand in served.operands.iter().filter(|operand| operand.usage == OperandUse::Read) {
            let is_unwritten =
                |rows: Rows| rows.starts().all(|row| self.global.is_unwritten(row..row + rows.width, None));
            if !self.has_unfinished_kernel && operand.pieces().all(is_unwritten) {
                let (position, allocation) = locate_address(operand.rows.address, memory);
                let title = format!("{} reads uninitialised memory", self.host.name(self.host.current));
                let detail = format!("nothing has written any of its input at {:#x}: {position}", operand.rows.address);
                self.report_call(FindingKind::Uninitialised, title, self.host.current, allocation, detail);
            }
        }
        for rows in served.pieces(true) {
            self.check_stream_race(&operation, rows, RangeAccess::Write, memory);
            rows.starts().for_each(|row| self.global.set_written(row..row + rows.width, true));
        }
    }

    pub(super) fn check_stream_ordered_free(&mut self, allocation: Rows, memory: &Memory) {
        let operation = self.begin_operation(None, Placement::default());
        self.check_stream_race(&operation, allocation, RangeAccess::Free, memory);
    }

    /// Copying back a partly filled buffer is common and harmless, so only an untouched buffer is reported. So is one
    /// whose bits have only been set, or only been cleared, since it was meant to be given a value first.
    fn check_copy_to_host(&mut self, from: Rows, memory: &Memory) {
        let cases = [
            (None, "nothing has written any of"),
            (Some(Operation::Or), "only atomicOr has written any of"),
            (Some(Operation::And), "only atomicAnd has written any of"),
        ];
        let is_unwritten = |atomic| from.starts().all(|row| self.global.is_unwritten(row..row + from.width, atomic));
        let Some((_, problem)) = cases.into_iter().find(|&(atomic, _)| is_unwritten(atomic)) else { return };
        let (position, allocation) = locate_address(from.address, memory);
        let size = counted(from.width * from.count, "byte");
        let detail = format!("{problem} the {size} at {:#x}: {position}", from.address);
        let title = "copy of uninitialised memory to the host".into();
        self.report_call(FindingKind::Uninitialised, title, self.host.current, allocation, detail);
    }

    fn check_stream_race(&mut self, operation: &StreamOperation, rows: Rows, access: RangeAccess, memory: &Memory) {
        if operation.first_actor >= MAX_ACTOR {
            return;
        }
        let kind = if access == RangeAccess::Read { AccessKind::Read } else { AccessKind::Write };
        let record = AccessRecord::new(operation.first_actor, 1, kind, 0);
        let unready = self.unready_allocations().into_iter().find(|(_, bytes)| bytes.contains(&rows.address));
        let allocation = unready.map(|(actor, _)| (rows.address, AccessRecord::new(actor, 1, AccessKind::Write, 0)));
        let Some((address, old)) = self.check_and_record_rows(rows, record, access == RangeAccess::Free).or(allocation)
        else {
            return;
        };
        let Some(earlier) = self.streams.concurrent_operation(old.actor()).cloned() else { return };
        let (own_side, own_id) = self.side_of(operation, record.into(), access.noun().into());
        let (other_side, other_id) = self.side_of(&earlier, old.into(), format!("earlier {}", old.kind().noun()));
        let mut sides = vec![own_side, other_side];
        sides.extend(self.launch_sides([operation, &earlier]));
        let (position, _) = locate_address(address, memory);
        let draft = DraftFinding {
            kind: FindingKind::StreamRace,
            title: STREAM_RACE_TITLE.into(),
            kernel: earlier.launch.map(|launch| launch.name.clone()),
            sides,
            details: vec![format!("global memory at {address:#x}: {position}"), STREAM_RACE_ADVICE.into()],
            position_ids: vec![own_id, other_id],
        };
        self.add_host_finding(draft, 1);
    }

    /// Records an access to every row, and returns the first earlier access that it races with, and its address.
    fn check_and_record_rows(
        &mut self,
        rows: Rows,
        record: AccessRecord,
        is_free: bool,
    ) -> Option<(u64, AccessRecord)> {
        let streams = &self.streams;
        let ordered = OrderedAccesses::below(streams.active.ordered_below);
        let may_set_flag = !is_free && is_flag_sized(rows);
        let follows = |old: AccessRecord| {
            let is_known = |other: &StreamOperation| {
                streams.known_threads().is_some_and(|known| covers(known, old, other.thread_bits()))
            };
            ordered.contains(old)
                || (may_set_flag && old.kind().is_strong() && !old.kind().writes())
                || streams.concurrent_operation(old.actor()).is_none_or(is_known)
        };
        let mut overflow = OverflowAccess {
            table: &mut self.global_overflow,
            budget: &mut self.copies_budget,
            finished: OrderedAccesses::below(streams.finished_below),
            tracks_evictions: false,
        };
        let mut first_race = None;
        for row in rows.starts() {
            let bytes = row..row + rows.width;
            first_race = first_race.or(self.global.check_and_record_copy(
                bytes,
                record,
                is_free,
                ordered,
                &mut overflow,
                follows,
            ));
        }
        first_race
    }
}
