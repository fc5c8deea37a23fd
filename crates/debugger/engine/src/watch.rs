//! Watchpoints. One on memory follows an address, whichever thread touches it. One on anything else, such as a variable
//! in a register, follows one call in one thread, and is worked out again before each of its instructions.

use crate::data::{Change, Kind, Location};
use crate::focus::{FrameRef, is_resident};
use crate::{Result, Session, refuse};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::sync::Arc;
use warpstep_gpu_interface::*;
use warpstep_symbols::{Expression, Format, Object, Reader, show};

const MAX_BYTES: u64 = 1 << 20;

pub struct Watch {
    expression: String,
    reads: bool,
    pub writes: bool,
    subject: Subject,
    /// As last seen.
    pub value: Option<Value>,
}

enum Subject {
    /// A global, before any kernel has run.
    Unbound,
    Memory(Watched, Object),
    Computed {
        thread: ThreadId,
        height: usize,
        function: Arc<str>,
        compiled: RefCell<FxHashMap<Pc, Option<Expression>>>,
    },
}

#[derive(Clone, PartialEq)]
pub struct Value {
    text: String,
    /// Empty unless it is in memory.
    bytes: Vec<u8>,
    pub is_known: bool,
}

impl Default for Value {
    fn default() -> Value {
        Value { text: "<not yet assigned>".into(), bytes: Vec::new(), is_known: false }
    }
}

/// What a sighting shows of a watchpoint.
pub struct Glimpse {
    pub number: u32,
    pub value: Value,
    pub is_read: bool,
    pub is_computed: bool,
    pub lane: Option<Lane>,
    pub by: String,
}

impl Session {
    pub(crate) fn new_watch(&self, location: &Location) -> Result<Option<Watch>> {
        let &Location::Value { ref expression, reads, writes } = location else { return Ok(None) };
        if self.target.kind != Kind::Virtual {
            return refuse("No GPU has watchpoints, but the virtual one does: use --target virtual.");
        }
        let (parsed, Ok(frame)) = (self.parse(expression)?, self.selected()) else {
            return Ok(Some(Watch {
                expression: expression.clone(),
                reads,
                writes,
                subject: Subject::Unbound,
                value: None,
            }));
        };
        if parsed.is_assignment() {
            return refuse("A watched expression cannot assign; to compare, write ==.");
        }
        let thread = self.live_focus()?.id();
        let subject = match parsed.operand(self.context().1) {
            Ok(object) if let Some(address) = object.address() => {
                self.in_memory(address, object, thread, (reads, writes))?
            }
            Ok(object) if reads && object.register().is_none() => {
                return refuse(format!(
                    "`{expression}` is not stored anywhere, so nothing reads it. `watch` takes any expression."
                ));
            }
            _ => {
                let function = self.code.frames(frame.place.pc).swap_remove(frame.place.inner_frames).function;
                Subject::Computed { thread, height: self.stack_height(frame), function, compiled: RefCell::default() }
            }
        };
        Ok(Some(Watch { expression: expression.clone(), reads, writes, subject, value: None }))
    }

    fn in_memory(
        &self,
        address: u64,
        object: Object,
        thread: ThreadId,
        (reads, writes): (bool, bool),
    ) -> Result<Subject> {
        let gpu = self.gpu()?;
        let size = object.size();
        if !(1..=MAX_BYTES).contains(&size) {
            return refuse(format!(
                "A watchpoint covers 1 to {MAX_BYTES} bytes, and this has {size}; watch a part, or cast its address."
            ));
        }
        if let Err(error @ Unavailable::Memory(_)) = gpu.read(thread.lane, address, &mut vec![0; size as usize]) {
            return refuse(error.to_string());
        }
        let is_in = |space| address.wrapping_sub(gpu.to_generic(thread.lane, space, 0)) >> 32 == 0;
        let viewer = (is_in(Space::Shared) || is_in(Space::Local)).then_some(thread);
        Ok(Subject::Memory(Watched { address, size, viewer, reads, writes }, object))
    }

    /// Finds the globals that were named before they had addresses.
    pub(crate) fn bind_watches(&mut self) {
        let unbound = self.watches.iter().filter(|(_, watch)| matches!(watch.subject, Subject::Unbound));
        let bind = |(&number, watch): (&u32, &Watch)| {
            let gpu = self.gpu().ok()?;
            let launch = gpu.launches().first()?;
            let lane = gpu.warps().first()?.id.lane(0);
            let expression =
                Expression::parse(&watch.expression, &self.code.symbols(launch.entry)?.global_scope()).ok()?;
            let object = expression.operand(Reader::Thread(gpu, Activation { lane, depth: 0 })).ok()?;
            let thread = ThreadId { launch: launch.number, thread: gpu.coordinates(lane)?, lane };
            Some((number, self.in_memory(object.address()?, object, thread, (watch.reads, watch.writes)).ok()?))
        };
        let bound: Vec<_> = unbound.filter_map(bind).collect();
        if !bound.is_empty() {
            bound.into_iter().for_each(|(number, subject)| {
                _ = self.watches.entry(number).and_modify(|watch| watch.subject = subject)
            });
            self.refresh_watches();
        }
    }

    fn enabled_watches(&mut self) -> Vec<u32> {
        self.watches.keys().copied().filter(|&number| self.breakpoints.enabled(number).is_some()).collect()
    }

    pub(crate) fn watch_probe(&mut self) -> Probe {
        let mut probe = Probe::default();
        for number in self.enabled_watches() {
            match self.watches[&number].subject {
                Subject::Unbound => {}
                Subject::Memory(range, _) => probe.ranges.push(range),
                Subject::Computed { thread, .. } => probe.threads.push(thread),
            }
        }
        probe
    }

    /// `None` where it does not exist. Also tells whether the next instruction reads its register.
    fn value_of(&self, watch: &Watch) -> Option<(Value, bool)> {
        let gpu = self.gpu().ok()?;
        let shown =
            |object, reader| show(object, Format::default(), reader).unwrap_or_else(|error| format!("<{error}>"));
        match &watch.subject {
            Subject::Unbound => None,
            Subject::Memory(range, object) => {
                let any = WarpId { device: gpu.launches().first().map_or(0, |launch| launch.device), sm: 0, slot: 0 };
                let lane =
                    range.viewer.map_or(Some(any.lane(0)), |viewer| is_resident(viewer, gpu).then_some(viewer.lane))?;
                let mut bytes = vec![0; range.size as usize];
                let reader = Reader::Thread(gpu, Activation { lane, depth: 0 });
                let is_known = match gpu.read(lane, range.address, &mut bytes) {
                    Err(Unavailable::Memory(_)) => return None,
                    result => result.is_ok(),
                };
                Some((Value { text: shown(Ok(object.clone()), reader), bytes, is_known }, false))
            }
            Subject::Computed { thread, height, function, compiled } => {
                let is_it = |&frame: &FrameRef| {
                    self.stack_height(frame) == *height
                        && self.code.frames(frame.place.pc)[frame.place.inner_frames].function == *function
                };
                let frame = self.frames_of(thread.lane).find(is_it).filter(|_| is_resident(*thread, gpu))?;
                let mut compiled = compiled.borrow_mut();
                let (scope, reader) = self.context_of(Some(frame));
                let expression =
                    compiled.entry(frame.place.pc).or_insert_with(|| Expression::parse(&watch.expression, &scope).ok());
                let object = expression.as_ref()?.operand(reader);
                let register = object.as_ref().ok().and_then(Object::register).filter(|_| watch.reads);
                let is_read = register.is_some_and(|name| gpu.reads_register(frame.activation, name));
                let is_known = object.as_ref().is_ok_and(|object| reader.bits(object).is_ok());
                Some((Value { text: shown(object, reader), bytes: Vec::new(), is_known }, is_read))
            }
        }
    }

    pub(crate) fn refresh_watches(&mut self) {
        let values: Vec<_> = self.watches.values().map(|watch| self.value_of(watch).map(|(value, _)| value)).collect();
        self.watches.values_mut().zip(values).for_each(|(watch, value)| watch.value = value);
    }

    pub(crate) fn glimpses(&mut self, sighting: &Sighting) -> Vec<Glimpse> {
        let numbers = self.enabled_watches();
        let glimpse = |number: u32| {
            let watch = &self.watches[&number];
            let (lane, by, is_read) = match (sighting, &watch.subject) {
                (Sighting::At(hit), Subject::Computed { thread, .. })
                    if hit.warp == thread.lane.warp && thread.lane.is_in(hit.lanes) =>
                {
                    (Some(thread.lane), String::new(), false)
                }
                (Sighting::Touch { range, direction, by, .. }, Subject::Memory(own, _)) if range == own => match by {
                    Toucher::Host(what) => (None, (*what).into(), *direction != Direction::Write),
                    Toucher::Thread(id, pc) => {
                        let callers = self.gpu().ok()?.call_stack(id.lane).into_iter().skip(1);
                        let site = self.code.user_site(&[*pc].into_iter().chain(callers).collect::<Vec<_>>())?;
                        (Some(id.lane), format!("{} in {site}", id.thread), *direction != Direction::Write)
                    }
                },
                _ => return None,
            };
            let (value, reads_register) = self.value_of(watch)?;
            let is_computed = matches!(watch.subject, Subject::Computed { .. });
            // `awatch` stops at a store of the same value too.
            let is_read = watch.reads && if is_computed { reads_register } else { is_read || watch.writes };
            Some(Glimpse { number, value, is_read, is_computed, lane, by })
        };
        numbers.into_iter().filter_map(glimpse).collect()
    }

    /// Whether the watchpoint's condition holds for the thread. One that has no value there does.
    pub(crate) fn is_wanted(&mut self, glimpse: &Glimpse) -> bool {
        let Some(condition) =
            self.breakpoints.enabled(glimpse.number).and_then(|state| state.request.condition.clone())
        else {
            return true;
        };
        let (scope, reader) =
            self.context_of(glimpse.lane.and_then(|lane| self.frames_of(lane).find(|frame| frame.is_user_code)));
        Expression::parse(&condition, &scope).and_then(|condition| condition.is_true(reader)) != Ok(false)
    }

    /// Makes a glimpse's value the last one seen, and returns the one before if the watchpoint cares.
    pub(crate) fn remember(&mut self, glimpse: &Glimpse) -> Option<Option<Value>> {
        let watch = self.watches.get_mut(&glimpse.number)?;
        let old = watch.value.replace(glimpse.value.clone());
        let has_changed =
            watch.writes && old.as_ref() != Some(&glimpse.value) && (glimpse.value.is_known || !glimpse.is_computed);
        (has_changed || glimpse.is_read).then_some(old)
    }

    pub(crate) fn change(
        &mut self,
        Glimpse { number, by, .. }: &Glimpse,
        old: Option<&Value>,
        new: &Value,
    ) -> Option<Change> {
        let watchpoint = self.breakpoints.enabled(*number)?.clone();
        let mut change = Change { watchpoint, element: None, old: None, new: new.text.clone(), by: by.clone() };
        if old != Some(new) {
            change.old = Some(old.cloned().unwrap_or_default().text);
        }
        if let (Subject::Memory(_, object), Some(old)) = (&self.watches.get(number)?.subject, old)
            && let Some((index, elements)) = object.first_difference([&old.bytes, &new.bytes])
        {
            let [old, new] =
                elements.map(|element| show(Ok(element), Format::default(), Reader::Nothing).unwrap_or_default());
            (change.element, change.old, change.new) = (Some(index), Some(old), new);
        }
        Some(change)
    }

    /// Takes in a sighting on the way forwards. If it is a stop, the thread takes the focus.
    pub(crate) fn stops_for(&mut self, sighting: &Sighting, is_stepping: bool) -> bool {
        let mut stop = None;
        for glimpse in self.glimpses(sighting) {
            let Some(old) = self.remember(&glimpse).filter(|_| self.is_wanted(&glimpse)) else { continue };
            if let Some(state) = self.breakpoints.enabled(glimpse.number).filter(|_| self.present.is_none()) {
                state.hits += 1;
                if state.ignored_hits > 0 {
                    state.ignored_hits -= 1;
                    continue;
                }
            }
            let change = self.change(&glimpse, old.as_ref(), &glimpse.value);
            self.changes.extend(change);
            if !is_stepping || glimpse.lane == self.focus.map(|focus| focus.lane) {
                stop = Some(glimpse.lane);
            }
        }
        stop.inspect(|&lane| self.focus_on_toucher(lane)).is_some()
    }

    pub(crate) fn focus_on_toucher(&mut self, lane: Option<Lane>) {
        self.focus = None;
        lane.into_iter().for_each(|lane| self.put_focus(lane, 0));
        self.select_user_frame();
    }

    /// A thread that stops for another reason has not been sighted since its last instruction.
    pub(crate) fn note_last_changes(&mut self) {
        for thread in self.watch_probe().threads {
            let sighting = Sighting::At(Hit { warp: thread.lane.warp, lanes: 1 << thread.lane.index, pc: Pc(0) });
            for glimpse in self.glimpses(&sighting).into_iter().map(|glimpse| Glimpse { is_read: false, ..glimpse }) {
                if let Some(old) = self.remember(&glimpse).filter(|_| self.is_wanted(&glimpse)) {
                    let change = self.change(&glimpse, old.as_ref(), &glimpse.value);
                    self.changes.extend(change);
                }
            }
        }
    }
}
