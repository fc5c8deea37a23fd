//! Breakpoints: where they are, and which hits are stops.
//!
//! The rules of focus: when a launch begins, any thread can stop at a breakpoint, and the first takes the focus. From
//! then on a plain breakpoint stops only that thread, unless the user asks for all. A condition can stop any thread.

use crate::code::{Code, places_in};
use crate::data::{Breakpoint, BreakpointChange, BreakpointRequest, Location, Message};
use crate::inspect::formatted;
use crate::{Error, Result, Session};
use std::collections::{BTreeMap, BTreeSet};
use warpstep_gpu_interface::{Activation, Hit, Interest, Lane, Mask, Pc, lanes};
use warpstep_symbols::{CodePlace, Expression, Reader, Symbols, check_syntax};

#[derive(Default)]
pub struct Breakpoints {
    all: BTreeMap<u32, Entry>,
    last_number: u32,
    /// Where to stop for `break_on_launch`.
    pub launch: Option<CodePlace>,
    /// What the GPU has been told.
    armed: Vec<Pc>,
}

struct Entry {
    state: Breakpoint,
    /// In loaded modules.
    sites: Vec<Site>,
    has_complained: bool,
    /// Its condition, as it is now, was compiled into the running program.
    is_gated: bool,
}

/// A place, with the breakpoint's expressions as they read there.
struct Site {
    place: CodePlace,
    condition: Option<Expression>,
    log_values: Vec<Expression>,
}

/// A hit that is a stop.
pub struct Stopping {
    pub lane: Lane,
    pub place: CodePlace,
    /// Empty for the stop at a launch.
    pub breakpoints: Vec<Breakpoint>,
}

impl Site {
    fn new(request: &BreakpointRequest, place: CodePlace, code: &Code) -> Result<Site> {
        if request.condition.is_none() && request.log.is_none() {
            return Ok(Site { place, condition: None, log_values: Vec::new() });
        }
        let scope = code.scope(place);
        let condition = request.condition.as_deref().map(|text| Expression::parse(text, &scope)).transpose()?;
        if let Some(condition) = &condition {
            condition.is_true(Reader::TypesOnly)?;
            if condition.is_assignment() {
                return crate::refuse("A condition cannot assign; to compare, write ==.");
            }
        }
        let mut log_values = Vec::new();
        if let Some((format, values)) = &request.log {
            log_values = if values.is_empty() { log_values } else { Expression::parse_list(values, &scope)? };
            formatted(format, &log_values, Reader::TypesOnly)?;
        }
        Ok(Site { place, condition, log_values })
    }
}

impl Entry {
    /// Fails if the expressions make sense at none of the places.
    fn new(mut state: Breakpoint, code: &Code, complaints: &mut Vec<String>) -> Result<Entry> {
        state.request.condition.as_deref().map(check_syntax).transpose()?;
        let places = code.places(&state.request.location);
        if let Some(Err(error)) =
            places.iter().map(|&place| Site::new(&state.request, place, code)).max_by_key(Result::is_ok)
        {
            return Err(error);
        }
        state.sites = places.into_iter().map(|place| code.site(place)).collect();
        let mut entry = Entry { state, sites: Vec::new(), has_complained: false, is_gated: false };
        (0..code.loaded.len()).for_each(|module| entry.bind(code, module, complaints));
        Ok(entry)
    }

    fn bind(&mut self, code: &Code, module: usize, complaints: &mut Vec<String>) {
        for place in places_in(&code.loaded[module], &self.state.request.location) {
            match Site::new(&self.state.request, place, code) {
                Ok(mut site) => {
                    let marker = self.is_gated.then(|| code.loaded[module].gate_marker(self.state.number, place.pc));
                    site.place.pc = marker.flatten().unwrap_or(place.pc);
                    self.sites.push(site);
                }
                Err(error) => {
                    complaints.push(format!("breakpoint {} is off in {}: {error}", self.state.number, code.site(place)))
                }
            }
        }
        if !self.sites.is_empty() {
            self.state.sites = self.sites.iter().map(|site| code.site(site.place)).collect();
        }
    }

    fn is_plain(&self) -> bool {
        self.state.request.condition.is_none() && self.state.request.log.is_none()
    }
}

impl Breakpoints {
    pub fn unload(&mut self) {
        self.all.values_mut().for_each(|entry| entry.sites.clear());
        self.armed.clear();
        self.launch = None;
    }

    pub fn delete_all(&mut self) {
        (self.all, self.last_number, self.launch) = Default::default();
    }

    pub fn set_gated(&mut self, numbers: &BTreeSet<u32>) {
        self.all.iter_mut().for_each(|(number, entry)| entry.is_gated = numbers.contains(number));
    }

    pub fn unbind(&mut self, module: &Symbols) {
        self.all.values_mut().for_each(|entry| entry.sites.retain(|site| !module.contains(site.place.pc)));
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut Breakpoint> {
        self.all.get_mut(&number).map(|entry| &mut entry.state)
    }

    /// The one with this number, if it is enabled.
    pub fn enabled(&mut self, number: u32) -> Option<&mut Breakpoint> {
        self.get_mut(number).filter(|state| state.is_enabled)
    }

    /// Where those are that can stop a thread.
    pub fn stopping_pcs(&self) -> Vec<Pc> {
        let entries = self.all.values().filter(|entry| entry.state.is_enabled && entry.state.request.log.is_none());
        entries.flat_map(|entry| &entry.sites).map(|site| site.place.pc).collect()
    }

    pub fn delete_temporary(&mut self, hit: &[Breakpoint]) {
        hit.iter().filter(|hit| hit.request.is_temporary).for_each(|hit| drop(self.all.remove(&hit.number)));
    }

    pub fn reset_counts(&mut self) {
        self.all.values_mut().for_each(|entry| (entry.state.hits, entry.has_complained) = (0, false));
    }

    /// Whether the breakpoint with this number, or any, is at `pc`.
    pub fn is_at(&self, number: Option<u32>, pc: Pc) -> bool {
        let mut entries = self.all.values().filter(|entry| number.is_none_or(|number| entry.state.number == number));
        entries.any(|entry| entry.sites.iter().any(|site| site.place.pc == pc))
    }
}

impl Session {
    pub fn breakpoints(&self) -> Vec<Breakpoint> {
        self.breakpoints.all.values().map(|entry| entry.state.clone()).collect()
    }

    pub fn add_breakpoint(&mut self, mut request: BreakpointRequest) -> Result<Breakpoint> {
        if !self.is_running() && self.code.is_outdated(&self.target.executable) {
            self.read_program_again();
        }
        request.location = self.pin_down(request.location)?;
        if let Location::Address(pc) = request.location
            && !self.is_on_host()
            && !self.code.loaded.iter().any(|symbols| symbols.contains(pc))
        {
            return crate::refuse(format!("No loaded instruction is at {pc}."));
        }
        let number = self.breakpoints.last_number + 1;
        let watch = self.new_watch(&request.location)?;
        let state = self.install(Breakpoint {
            number,
            request,
            is_enabled: true,
            hits: 0,
            ignored_hits: 0,
            sites: Vec::new(),
            host_sites: Vec::new(),
            why_pending: String::new(),
        })?;
        self.breakpoints.last_number = number;
        self.watches.extend(watch.map(|watch| (number, watch)));
        Ok(state)
    }

    fn install(&mut self, state: Breakpoint) -> Result<Breakpoint> {
        let mut complaints = Vec::new();
        let mut entry = Entry::new(state, &self.code, &mut complaints)?;
        entry.state.host_sites.clear();
        match self.set_on_host(&entry.state)? {
            Ok(sites) => entry.state.host_sites = sites,
            Err(_) if !entry.state.sites.is_empty() => {}
            Err(miss) => entry.state.why_pending = self.why_pending(&entry.state.request.location, miss),
        }
        let state = entry.state.clone();
        self.breakpoints.all.insert(state.number, entry);
        complaints.into_iter().for_each(|text| self.notice(text));
        Ok(state)
    }

    /// Finds the places of all breakpoints anew. One that no longer makes sense is disabled.
    pub(crate) fn reinstall_breakpoints(&mut self, is_rebuilt: bool) {
        for state in self.breakpoints() {
            let number = state.number;
            let result = match state.request.location {
                Location::Value { .. } => continue,
                Location::Address(_) if is_rebuilt => crate::refuse("Its address is one of the earlier build."),
                _ => self.install(state),
            };
            if let Err(error) = result
                && let Some(state) = self.breakpoints.get_mut(number)
            {
                state.sites.clear();
                state.host_sites.clear();
                state.why_pending.clone_from(&error.0);
                if std::mem::take(&mut state.is_enabled) {
                    self.notice(format!("breakpoint {number} is disabled. {error}"));
                }
            }
        }
    }

    pub fn change_breakpoint(&mut self, number: u32, change: BreakpointChange) -> Result {
        let entry =
            self.breakpoints.all.get_mut(&number).ok_or_else(|| Error(format!("No breakpoint number {number}.")))?;
        match change {
            BreakpointChange::Delete => {
                self.breakpoints.all.remove(&number);
                self.watches.remove(&number);
                self.clear_on_host(number);
            }
            // It may have been disabled because it could not be set.
            BreakpointChange::Enable(true) if entry.state.sites.is_empty() && entry.state.host_sites.is_empty() => {
                let state = Breakpoint { is_enabled: true, ..entry.state.clone() };
                self.install(state)?;
            }
            BreakpointChange::Enable(is_enabled) => {
                entry.state.is_enabled = is_enabled;
                self.tell_gdb_about(number, if is_enabled { "enable" } else { "disable" });
            }
            BreakpointChange::Ignore(count) => entry.state.ignored_hits = count,
            BreakpointChange::Condition(condition) => {
                let mut state = entry.state.clone();
                state.request.condition = condition;
                self.install(state)?;
            }
        }
        Ok(())
    }

    /// Binds all breakpoints in the module that has just loaded.
    pub(crate) fn bind_breakpoints(&mut self) {
        let mut complaints = Vec::new();
        self.breakpoints
            .all
            .values_mut()
            .for_each(|entry| entry.bind(&self.code, self.code.loaded.len() - 1, &mut complaints));
        complaints.into_iter().for_each(|text| self.notice(text));
    }

    pub(crate) fn breaks_on_launch(&self) -> bool {
        self.settings.breaks_on_launch || self.host.enters_kernel
    }

    /// Tells the GPU of the breakpoints that can still matter. Once the focus has exited, plain ones cannot.
    pub(crate) fn arm_breakpoints(&mut self) {
        let probe = self.watch_probe();
        let is_for_device = |entry: &&Entry| entry.state.host_sites.is_empty() || !entry.state.sites.is_empty();
        let entries = self.breakpoints.all.values().filter(|entry| entry.state.is_enabled).filter(is_for_device);
        let breaks_on_launch = self.breaks_on_launch();
        let is_narrowed = self.focus.is_some() && !self.settings.breaks_for_all_warps && self.live_focus().is_err();
        let interest = Interest {
            modules: breaks_on_launch || entries.clone().next().is_some(),
            launches: breaks_on_launch || (is_narrowed && entries.clone().any(Entry::is_plain)),
            failed_calls: self.settings.stops_at_failed_calls,
        };
        let sites = entries.filter(|entry| !(entry.is_plain() && is_narrowed)).flat_map(|entry| &entry.sites);
        let pcs: Vec<Pc> = sites.map(|site| site.place).chain(self.breakpoints.launch).map(|place| place.pc).collect();
        let Some(gpu) = &mut self.gpu else { return };
        gpu.set_interest(interest);
        gpu.set_probe(probe);
        gpu.limit_history(self.settings.history_limit);
        if pcs != self.breakpoints.armed {
            gpu.set_breakpoints(&pcs);
            self.breakpoints.armed = pcs;
        }
    }

    /// The stop that a hit in the past would be. Nothing is counted or printed again.
    pub(crate) fn reconsider(&self, hit: Hit, is_stepping: bool) -> Option<Stopping> {
        let gpu = self.gpu.as_deref()?;
        let focus = self.focus.filter(|focus| gpu.launch(hit.warp).is_some_and(|launch| launch.number == focus.launch));
        let own = focus.filter(|focus| focus.lane.warp == hit.warp && focus.is_resident(gpu)).map(|focus| focus.lane);
        let entries =
            self.breakpoints.all.values().filter(|entry| entry.state.is_enabled && entry.state.request.log.is_none());
        let stop_of = |entry: &Entry| {
            let site = entry.sites.iter().find(|site| site.place.pc == hit.pc)?;
            let is_for_all =
                !is_stepping && (!entry.is_plain() || focus.is_none() || self.settings.breaks_for_all_warps);
            let others = lanes(if is_for_all { hit.lanes } else { 0 }).map(|index| hit.warp.lane(index));
            let holds = |&lane: &Lane| {
                let reader = Reader::Thread(gpu, Activation { lane, depth: 0 });
                site.condition.as_ref().is_none_or(|condition| condition.is_true(reader) == Ok(true))
            };
            let lane = own.filter(|own| own.is_in(hit.lanes)).into_iter().chain(others).find(holds)?;
            Some((entry.is_plain(), Stopping { lane, place: site.place, breakpoints: vec![entry.state.clone()] }))
        };
        entries.filter_map(stop_of).min_by_key(|(is_plain, _)| *is_plain).map(|(_, stopping)| stopping)
    }

    /// Does what the breakpoints at a hit ask for. While stepping, only the thread in focus stops.
    pub(crate) fn consider(&mut self, hit: Hit, is_stepping: bool) -> Option<Stopping> {
        let gpu = self.gpu.as_deref()?;
        let lane = |index| hit.warp.lane(index);
        let reader = |index| Reader::Thread(gpu, Activation { lane: lane(index), depth: 0 });
        let is_focus = |focus: &crate::Focus| focus.lane.warp == hit.warp && focus.is_resident(gpu);
        let own: Mask = self.focus.filter(is_focus).map_or(0, |focus| 1 << focus.lane.index) & hit.lanes;
        let anyone = if self.focus.is_none() || self.settings.breaks_for_all_warps { hit.lanes } else { own };
        let first = |mask: Mask| lane((if mask & own != 0 { own } else { mask }).trailing_zeros() as usize);

        let at_launch = self.breakpoints.launch.take_if(|place| place.pc == hit.pc);
        let mut stopping = at_launch.map(|place| Stopping { lane: first(hit.lanes), place, breakpoints: Vec::new() });
        let mut counted_for = None;
        for entry in self.breakpoints.all.values_mut().filter(|entry| entry.state.is_enabled) {
            let Some(site) = entry.sites.iter().find(|site| site.place.pc == hit.pc) else { continue };
            if site
                .condition
                .as_ref()
                .is_some_and(|condition| condition.rules_out_block(reader(first(hit.lanes).index as usize)))
            {
                continue;
            }
            let number = entry.state.number;
            let is_plain = entry.is_plain();
            let mut holds = |&index: &usize| {
                site.condition.as_ref().map_or(Ok(true), |condition| condition.is_true(reader(index))).unwrap_or_else(|error| {
                    if !std::mem::replace(&mut entry.has_complained, true) && let Some(thread) = gpu.coordinates(lane(index)) {
                        let text = format!("the condition of breakpoint {number} counts as false where it has no value, first for {thread}: {error}");
                        (self.tell)(Message::Notice(text));
                    }
                    false
                })
            };
            let mut mask = lanes(if is_plain { anyone } else { hit.lanes })
                .filter(&mut holds)
                .fold(0, |mask, index| mask | 1 << index);
            if let Some((format, _)) = &entry.state.request.log {
                let line = |index| {
                    formatted(format, &site.log_values, reader(index)).unwrap_or_else(|error| format!("<{error}>\n"))
                };
                lanes(mask).for_each(|index| (self.tell)(Message::Output(line(index))));
                entry.state.hits += u64::from(mask.count_ones());
                continue;
            }
            if is_stepping && mask & own == 0 && mask != 0 {
                if let Some(thread) = gpu.coordinates(first(mask)).filter(|_| !is_plain) {
                    (self.tell)(Message::Notice(format!(
                        "{thread} met breakpoint {number} during the step; the focus stays"
                    )));
                }
                mask = 0;
            }
            if mask == 0 {
                continue;
            }
            entry.state.hits += 1;
            if entry.state.ignored_hits > 0 {
                entry.state.ignored_hits -= 1;
                counted_for = counted_for.or(is_plain.then(|| first(mask)));
                continue;
            }
            let stop =
                stopping.get_or_insert(Stopping { lane: first(mask), place: site.place, breakpoints: Vec::new() });
            // A condition says more about which thread the user wants than a plain breakpoint does.
            if !is_plain && !stop.lane.is_in(mask) {
                (stop.lane, stop.breakpoints) = (first(mask), Vec::new());
            }
            if stop.lane.is_in(mask) {
                stop.breakpoints.push(entry.state.clone());
            }
        }
        stopping.iter().for_each(|stop| self.breakpoints.delete_temporary(&stop.breakpoints));
        // An ignore count follows one thread, so that it counts the rounds of a loop and not warps.
        if let (Some(lane), None, None) = (counted_for, self.focus, &stopping) {
            self.put_focus(lane, 0);
        }
        stopping
    }
}
