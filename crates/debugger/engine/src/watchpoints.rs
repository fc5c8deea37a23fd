//! The watchpoints of one process, which only the virtual GPU has.
//!
//! A watchpoint on memory follows an address, whichever thread accesses it. A watchpoint on anything else, such as a
//! variable in a register, follows one call in one thread, and is evaluated again before each of its instructions.

use crate::breakpoints::BreakpointTable;
use crate::error::{Result, refuse, to_error};
use crate::gpu::{GpuFrame, GpuView, is_resident};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_gpu_interface::{
    AccessDirection, Accessor, Activation, BreakpointHit, Gpu, Lane, Pc, Probe, ProbeHit, Space, ThreadId, Unavailable,
    WarpId, WatchedRange,
};
use warpstep_protocol::WatchpointHit;
use warpstep_symbols::{Expression, Object, ValueFormat, ValueReader, format_value};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Watchpoints {
    /// Watchpoints are numbered, enabled and counted in the table of breakpoints.
    pub by_number: BTreeMap<u32, Watchpoint>,
    /// What the watchpoints have seen since the program was last resumed.
    pub changes: Vec<WatchpointHit>,
}

pub struct Watchpoint {
    expression: String,
    reads: bool,
    pub writes: bool,
    subject: WatchSubject,
    pub last_value: Option<WatchedValue>,
}

enum WatchSubject {
    /// A global variable, which has no address until a kernel runs.
    Unbound,
    Memory(WatchedRange, Object),
    /// An expression in one call of one thread.
    Computed {
        thread: ThreadId,
        call_depth: usize,
        function: Arc<str>,
        /// The expression as parsed at each instruction, since the variables in scope differ between them.
        parsed: RefCell<FxHashMap<Pc, Option<Expression>>>,
    },
}

#[derive(Clone, PartialEq)]
pub struct WatchedValue {
    text: String,
    /// This is empty unless the value is in memory.
    bytes: Vec<u8>,
    pub is_known: bool,
}

impl Default for WatchedValue {
    fn default() -> WatchedValue {
        WatchedValue { text: "<not yet assigned>".into(), bytes: Vec::new(), is_known: false }
    }
}

/// The value of a watchpoint at a moment when the GPU halted for it.
pub struct WatchSample {
    pub number: u32,
    pub value: WatchedValue,
    /// Whether the access triggers the watchpoint even if the value is unchanged.
    pub is_read: bool,
    pub is_computed: bool,
    /// The thread that made the access, unless the host did.
    pub lane: Option<Lane>,
    /// Says who made the access and where, for the user.
    accessor: String,
}

/// A stop at a watchpoint, for an access by the thread in this lane or else by the host.
pub struct WatchStop(pub Option<Lane>);

fn watched_size(object: &Object) -> Result<u64> {
    match object.size() {
        size @ 1..=MAX_BYTES => Ok(size),
        size => refuse(format!(
            "A watchpoint covers 1 to {MAX_BYTES} bytes, and this has {size}; watch a part, or cast its address."
        )),
    }
}

impl Watchpoint {
    pub fn unbound(expression: &str, reads: bool, writes: bool) -> Watchpoint {
        Watchpoint { expression: expression.into(), reads, writes, subject: WatchSubject::Unbound, last_value: None }
    }

    /// Finds what the expression, which was parsed in a frame of the thread in focus, names there.
    pub fn bind_in_frame(&mut self, parsed: &Expression, frame: GpuFrame, view: GpuView<'_>) -> Result {
        if parsed.is_assignment() {
            return refuse("A watched expression cannot assign; to compare, write ==.");
        }
        let gpu = view.gpu()?;
        let thread = view.live_focus()?.id();
        self.subject = match parsed.operand(ValueReader::Thread(gpu, frame.activation)) {
            Ok(object) if let Some(address) = object.address() => self.memory_subject(gpu, address, object, thread)?,
            Ok(object) if self.reads && object.register().is_none() => {
                let expression = &self.expression;
                return refuse(format!(
                    "`{expression}` is not stored anywhere, so nothing reads it. `watch` takes any expression."
                ));
            }
            _ => WatchSubject::Computed {
                thread,
                call_depth: view.call_depth(frame),
                function: view.code.frame(frame.place).function,
                parsed: RefCell::default(),
            },
        };
        Ok(())
    }

    /// Watches an object in the GPU's memory that the host has named.
    pub fn bind_at_host(&mut self, object: Object) -> Result {
        let (address, size) = (object.address().unwrap_or(0), watched_size(&object)?);
        self.subject = WatchSubject::Memory(
            WatchedRange { address, size, viewer: None, reads: self.reads, writes: self.writes },
            object,
        );
        Ok(())
    }

    /// Looks the expression up among the globals of the kernel that is running.
    fn global_subject(&self, view: GpuView<'_>) -> Option<WatchSubject> {
        let gpu = view.gpu().ok()?;
        let launch = gpu.launches().first()?;
        let lane = gpu.warps().first()?.id.lane(0);
        let expression = Expression::parse(&self.expression, &view.code.symbols(launch.entry)?.global_scope()).ok()?;
        let object = expression.operand(ValueReader::Thread(gpu, Activation { lane, depth: 0 })).ok()?;
        let thread = ThreadId { launch: launch.number, thread: gpu.coordinates(lane)?, lane };
        self.memory_subject(gpu, object.address()?, object, thread).ok()
    }

    fn memory_subject(&self, gpu: &dyn Gpu, address: u64, object: Object, thread: ThreadId) -> Result<WatchSubject> {
        let size = watched_size(&object)?;
        if let Err(error @ Unavailable::Memory(_)) = gpu.read(thread.lane, address, &mut vec![0; size as usize]) {
            return Err(to_error(error));
        }
        // An address in shared or local memory has a meaning only for one block or thread.
        let is_in = |space| address.wrapping_sub(gpu.to_generic(thread.lane, space, 0)) >> 32 == 0;
        let viewer = (is_in(Space::Shared) || is_in(Space::Local)).then_some(thread);
        Ok(WatchSubject::Memory(WatchedRange { address, size, viewer, reads: self.reads, writes: self.writes }, object))
    }

    /// Returns the current value, and whether the next instruction reads its register. Returns `None` while the
    /// watched memory or call does not exist.
    fn read(&self, view: GpuView<'_>, values: &[Option<Object>]) -> Option<(WatchedValue, bool)> {
        let gpu = view.gpu().ok()?;
        let shown = |object, reader| {
            format_value(object, ValueFormat::default(), reader).unwrap_or_else(|error| format!("<{error}>"))
        };
        match &self.subject {
            WatchSubject::Unbound => None,
            WatchSubject::Memory(range, object) => {
                let any = WarpId { device: gpu.launches().first().map_or(0, |launch| launch.device), sm: 0, slot: 0 };
                let lane =
                    range.viewer.map_or(Some(any.lane(0)), |viewer| is_resident(viewer, gpu).then_some(viewer.lane))?;
                let mut bytes = vec![0; range.size as usize];
                let reader = ValueReader::Thread(gpu, Activation { lane, depth: 0 });
                let is_known = match gpu.read(lane, range.address, &mut bytes) {
                    Err(Unavailable::Memory(_)) => return None,
                    result => result.is_ok(),
                };
                Some((WatchedValue { text: shown(Ok(object.clone()), reader), bytes, is_known }, false))
            }
            WatchSubject::Computed { thread, call_depth, function, parsed } => {
                let is_watched_call = |&frame: &GpuFrame| {
                    view.call_depth(frame) == *call_depth && view.code.frame(frame.place).function == *function
                };
                let frame = view.frames_of(thread.lane).find(is_watched_call).filter(|_| is_resident(*thread, gpu))?;
                let mut parsed = parsed.borrow_mut();
                let (scope, reader) = view.context(Some(frame), values);
                let expression =
                    parsed.entry(frame.place.pc).or_insert_with(|| Expression::parse(&self.expression, &scope).ok());
                let object = expression.as_ref()?.operand(reader);
                let register = object.as_ref().ok().and_then(Object::register).filter(|_| self.reads);
                let is_read = register.is_some_and(|name| gpu.reads_register(frame.activation, name));
                let is_known = object.as_ref().is_ok_and(|object| reader.bits(object).is_ok());
                Some((WatchedValue { text: shown(object, reader), bytes: Vec::new(), is_known }, is_read))
            }
        }
    }

    /// Whether a sample that follows the value `old` triggers the watchpoint, conditions apart.
    fn is_triggered(&self, old: Option<&WatchedValue>, sample: &WatchSample) -> bool {
        // A variable that merely loses its register has not changed.
        let has_changed = old != Some(&sample.value) && (sample.value.is_known || !sample.is_computed);
        (self.writes && has_changed) || sample.is_read
    }
}

impl Watchpoints {
    fn enabled<'a>(&'a self, table: &'a BreakpointTable) -> impl Iterator<Item = (u32, &'a Watchpoint)> {
        let all = self.by_number.iter().map(|(&number, watchpoint)| (number, watchpoint));
        all.filter(|&(number, _)| table.get_enabled(number).is_some())
    }

    /// Returns the accesses and instructions at which the GPU must halt for the watchpoints.
    pub fn probe(&self, table: &BreakpointTable) -> Probe {
        let mut probe = Probe::default();
        for (_, watchpoint) in self.enabled(table) {
            match watchpoint.subject {
                WatchSubject::Unbound => {}
                WatchSubject::Memory(range, _) => probe.ranges.push(range),
                WatchSubject::Computed { thread, .. } => probe.threads.push(thread),
            }
        }
        probe
    }
}

/// Evaluates the watchpoints of a process on its stopped GPU.
pub struct WatchEvaluator<'a> {
    pub watchpoints: &'a mut Watchpoints,
    pub table: &'a mut BreakpointTable,
    pub view: GpuView<'a>,
    /// The earlier results that `$N` names.
    pub values: &'a [Option<Object>],
}

impl WatchEvaluator<'_> {
    /// Binds the watchpoints on globals that were set before those had addresses. Call it when a launch begins.
    pub fn bind_globals(&mut self) {
        let mut has_bound = false;
        for watchpoint in self.watchpoints.by_number.values_mut() {
            if matches!(watchpoint.subject, WatchSubject::Unbound)
                && let Some(subject) = watchpoint.global_subject(self.view)
            {
                watchpoint.subject = subject;
                has_bound = true;
            }
        }
        if has_bound {
            self.refresh();
        }
    }

    /// Takes the current values as the ones with which later values are compared.
    pub fn refresh(&mut self) {
        for watchpoint in self.watchpoints.by_number.values_mut() {
            watchpoint.last_value = watchpoint.read(self.view, self.values).map(|(value, _)| value);
        }
    }

    /// Reads each watchpoint that a halt of the GPU concerns.
    pub fn sample(&self, probe_hit: &ProbeHit) -> Vec<WatchSample> {
        let sample = |(number, watchpoint): (u32, &Watchpoint)| {
            let (lane, accessor, is_read) = match (probe_hit, &watchpoint.subject) {
                (ProbeHit::At(hit), WatchSubject::Computed { thread, .. })
                    if hit.warp == thread.lane.warp && thread.lane.is_in(hit.lanes) =>
                {
                    (Some(thread.lane), String::new(), false)
                }
                (ProbeHit::Access { range, direction, by, .. }, WatchSubject::Memory(own, _)) if range == own => {
                    match by {
                        Accessor::Host(what) => (None, what.to_string(), *direction != AccessDirection::Write),
                        Accessor::Thread(id, pc) => {
                            let callers = self.view.gpu().ok()?.call_stack(id.lane).into_iter().skip(1);
                            let site =
                                self.view.code.user_site_in(&[*pc].into_iter().chain(callers).collect::<Vec<_>>())?;
                            let name = self.view.invocation(id.lane).map_or(id.thread.to_string(), |it| it.to_string());
                            (Some(id.lane), format!("{name} in {site}"), *direction != AccessDirection::Write)
                        }
                    }
                }
                _ => return None,
            };
            let (value, reads_register) = watchpoint.read(self.view, self.values)?;
            let is_computed = matches!(watchpoint.subject, WatchSubject::Computed { .. });
            // `awatch` also stops at a store of the same value.
            let is_read = watchpoint.reads && if is_computed { reads_register } else { is_read || watchpoint.writes };
            Some(WatchSample { number, value, is_read, is_computed, lane, accessor })
        };
        self.watchpoints.enabled(self.table).filter_map(sample).collect()
    }

    /// Whether the watchpoint's condition holds for the accessing thread. One that has no value there counts as true.
    pub fn condition_holds(&self, sample: &WatchSample) -> bool {
        let condition = self.table.get_enabled(sample.number).and_then(|entry| entry.request.condition.as_ref());
        let Some(condition) = condition else { return true };
        let frame = sample.lane.and_then(|lane| self.view.frames_of(lane).find(|frame| frame.is_user_code));
        let (scope, reader) = self.view.context(frame, self.values);
        Expression::parse_condition(condition, &scope).and_then(|condition| condition.is_true(reader)) != Ok(false)
    }

    /// Makes a sample's value the last one seen. If the sample triggers its watchpoint, returns the value before it.
    pub fn update(&mut self, sample: &WatchSample) -> Option<Option<WatchedValue>> {
        let watchpoint = self.watchpoints.by_number.get_mut(&sample.number)?;
        let old = watchpoint.last_value.replace(sample.value.clone());
        watchpoint.is_triggered(old.as_ref(), sample).then_some(old)
    }

    /// Notes a change for the next stop to show. For an array, only the first element that differs is shown.
    pub fn record_change(&mut self, sample: &WatchSample, old: Option<&WatchedValue>, new: &WatchedValue) {
        let Some(entry) = self.table.get_enabled(sample.number) else { return };
        let Some(watchpoint) = self.watchpoints.by_number.get(&sample.number) else { return };
        let mut change = WatchpointHit {
            watchpoint: entry.clone(),
            element: None,
            old: (old != Some(new)).then(|| old.cloned().unwrap_or_default().text),
            new: new.text.clone(),
            accessed_by: sample.accessor.clone(),
        };
        if let (WatchSubject::Memory(_, object), Some(old)) = (&watchpoint.subject, old)
            && let Some((index, elements)) = object.first_difference([&old.bytes, &new.bytes])
        {
            let [old, new] = elements.map(|element| {
                format_value(Ok(element), ValueFormat::default(), ValueReader::Nothing).unwrap_or_default()
            });
            change = WatchpointHit { element: Some(index), old: Some(old), new, ..change };
        }
        self.watchpoints.changes.push(change);
    }

    /// Handles a halt on the way forwards. During a step, an access by another thread is shown but does not stop.
    pub fn on_halt(&mut self, probe_hit: &ProbeHit, is_stepping: bool) -> Option<WatchStop> {
        let mut stop = None;
        for sample in self.sample(probe_hit) {
            let Some(old) = self.update(&sample).filter(|_| self.condition_holds(&sample)) else { continue };
            if !self.view.is_past && !self.table.count_hit(sample.number) {
                continue;
            }
            self.record_change(&sample, old.as_ref(), &sample.value);
            if !is_stepping || sample.lane == self.view.state.focus.map(|focus| focus.lane) {
                stop = Some(WatchStop(sample.lane));
            }
        }
        stop
    }

    /// Computed values are sampled before each instruction, so a stop for another reason would miss what the last
    /// instruction did. Call this at every stop on the way forwards.
    pub fn record_last_changes(&mut self) {
        for thread in self.watchpoints.probe(self.table).threads {
            let probe_hit =
                ProbeHit::At(BreakpointHit { warp: thread.lane.warp, lanes: 1 << thread.lane.index, pc: Pc(0) });
            for sample in self.sample(&probe_hit).into_iter().map(|sample| WatchSample { is_read: false, ..sample }) {
                if let Some(old) = self.update(&sample).filter(|_| self.condition_holds(&sample)) {
                    self.record_change(&sample, old.as_ref(), &sample.value);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(text: &str) -> WatchedValue {
        WatchedValue { text: text.into(), bytes: Vec::new(), is_known: true }
    }

    fn sample(value: WatchedValue) -> WatchSample {
        WatchSample { number: 1, value, is_read: false, is_computed: true, lane: None, accessor: String::new() }
    }

    #[test]
    fn watch_triggers_only_when_the_value_changes() {
        let watch = Watchpoint::unbound("i", false, true);
        assert!(watch.is_triggered(Some(&known("1")), &sample(known("2"))));
        assert!(watch.is_triggered(None, &sample(known("1"))));
        assert!(!watch.is_triggered(Some(&known("1")), &sample(known("1"))));
        assert!(!watch.is_triggered(Some(&known("1")), &sample(WatchedValue::default())));
    }

    #[test]
    fn rwatch_triggers_only_for_reads() {
        let rwatch = Watchpoint::unbound("i", true, false);
        assert!(rwatch.is_triggered(Some(&known("1")), &WatchSample { is_read: true, ..sample(known("1")) }));
        assert!(!rwatch.is_triggered(Some(&known("1")), &sample(known("2"))));
    }
}
