//! Binds breakpoints to the device code of one process, gives them to its GPU, and evaluates them when warps arrive.

use super::BreakpointTable;
use super::stop_rules::{BreakpointMatch, WarpArrival, decide_stop, is_plain};
use crate::code::{DeviceCode, places_in};
use crate::error::{Result, refuse, to_error};
use crate::gpu::{GpuFocus, is_resident};
use crate::listener::FrontEndListener;
use crate::printf::format_values;
use std::collections::{BTreeMap, BTreeSet};
use warpstep_gpu_interface::{Activation, BreakpointHit, EventInterest, Gpu, Lane, Mask, Pc, lanes};
use warpstep_protocol::{Breakpoint, BreakpointRequest, SessionEvent, Settings};
use warpstep_symbols::{CodePlace, DebugInfo, Expression, Invocation, ShaderStage, ValueReader, check_syntax};

#[derive(Default)]
pub struct DeviceBreakpoints {
    /// By the breakpoint's number. Only the table says which breakpoints exist and are enabled.
    bindings: BTreeMap<u32, BreakpointBinding>,
    /// Where the current launch is to stop for `break_on_launch`.
    pub launch_stop: Option<CodePlace>,
    /// The instructions at which the GPU has been told to halt.
    armed: Vec<Pc>,
}

/// The places of one breakpoint in the loaded modules.
#[derive(Default)]
pub struct BreakpointBinding {
    sites: Vec<BoundSite>,
    /// The user is told only once in a run that the condition has no value.
    has_reported_error: bool,
    /// Whether the breakpoint's current condition was compiled into the running program.
    is_compiled_in: bool,
}

/// One place of a breakpoint, with the breakpoint's expressions parsed in the scope of that place.
struct BoundSite {
    place: CodePlace,
    condition: Option<Expression>,
    log_values: Vec<Expression>,
    stage: Option<ShaderStage>,
}

/// What the stop decision needs to know besides the hit itself.
pub struct HitContext<'a> {
    pub gpu: &'a dyn Gpu,
    pub focus: Option<GpuFocus>,
    pub breaks_for_all_warps: bool,
    pub is_stepping: bool,
    pub is_past: bool,
}

pub enum HitOutcome {
    Stop(BreakpointStop),
    /// The program goes on, with the focus on this lane.
    Follow(Lane),
    Continue,
}

pub struct BreakpointStop {
    pub lane: Lane,
    pub hidden_frames: usize,
    /// This is empty for the stop at a launch, and for a breakpoint that is part of the program.
    pub breakpoints: Vec<Breakpoint>,
}

fn reader_for(gpu: &dyn Gpu, lane: Lane) -> ValueReader<'_> {
    ValueReader::Thread(gpu, Activation { lane, depth: 0 })
}

impl BoundSite {
    fn new(request: &BreakpointRequest, place: CodePlace, code: &DeviceCode) -> Result<BoundSite> {
        let stage = code.symbols(place.pc).and_then(DebugInfo::shader_stage);
        let mut site = BoundSite { place, condition: None, log_values: Vec::new(), stage };
        if request.condition.is_none() && request.log.is_none() {
            return Ok(site);
        }
        let scope = code.scope(place);
        if let Some(text) = &request.condition {
            let condition = Expression::parse_condition(text, &scope).map_err(to_error)?;
            condition.is_true(ValueReader::TypesOnly).map_err(to_error)?;
            if condition.is_assignment() {
                return refuse("A condition cannot assign; to compare, write ==.");
            }
            site.condition = Some(condition);
        }
        if let Some((format, values)) = &request.log {
            if !values.is_empty() {
                site.log_values = Expression::parse_list(values, &scope).map_err(to_error)?;
            }
            format_values(format, &site.log_values, ValueReader::TypesOnly)?;
        }
        Ok(site)
    }

    /// A helper is no pixel of its primitive, so breakpoints pass it by.
    fn without_helpers(&self, gpu: &dyn Gpu, hit: BreakpointHit, mask: Mask) -> Mask {
        let Some(stage) = self.stage else { return mask };
        let is_helper = |&index: &usize| {
            matches!(stage.invocation(gpu, hit.warp.lane(index)), Some(Invocation::Pixel { is_helper: true, .. }))
        };
        lanes(mask).filter(is_helper).fold(mask, |mask, index| mask ^ 1 << index)
    }

    /// Returns those of the `eligible` lanes for which the condition holds. Where it has no value, it counts as false.
    fn lanes_that_hold(
        &self,
        gpu: &dyn Gpu,
        hit: BreakpointHit,
        arrival: &WarpArrival,
        eligible: Mask,
        mut on_error: impl FnMut(Lane, warpstep_symbols::Error),
    ) -> Mask {
        let Some(condition) = &self.condition else { return eligible };
        // A condition on blockIdx is false for the whole warp if it is false for one lane.
        if condition.rules_out_block(reader_for(gpu, hit.warp.lane(arrival.preferred_lane(hit.lanes)))) {
            return 0;
        }
        if let Some(holding) = condition.true_lanes(gpu, hit.warp, eligible) {
            return holding;
        }
        let mut holding = 0;
        for lane in lanes(eligible).map(|index| hit.warp.lane(index)) {
            match condition.is_true(reader_for(gpu, lane)) {
                Ok(holds) => holding |= Mask::from(holds) << lane.index,
                Err(error) => on_error(lane, error),
            }
        }
        holding
    }
}

impl BreakpointBinding {
    /// Finds a breakpoint's places, and notes them in it. Fails if its expressions make sense at none of them.
    pub fn new(breakpoint: &mut Breakpoint, code: &DeviceCode, notices: &mut Vec<String>) -> Result<BreakpointBinding> {
        breakpoint.request.condition.as_deref().map(check_syntax).transpose().map_err(to_error)?;
        let places = code.places(&breakpoint.request.location);
        let attempts = places.iter().map(|&place| BoundSite::new(&breakpoint.request, place, code));
        attempts.max_by_key(Result::is_ok).transpose()?;
        breakpoint.sites = places.into_iter().map(|place| code.site(place)).collect();
        let mut binding = BreakpointBinding::default();
        code.loaded.iter().for_each(|module| binding.add_module(breakpoint, code, &**module, notices));
        Ok(binding)
    }

    fn add_module(
        &mut self,
        breakpoint: &mut Breakpoint,
        code: &DeviceCode,
        module: &dyn DebugInfo,
        notices: &mut Vec<String>,
    ) {
        let number = breakpoint.number;
        for place in places_in(module, &breakpoint.request.location) {
            match BoundSite::new(&breakpoint.request, place, code) {
                Ok(mut site) => {
                    // Only the threads that pass a compiled condition reach its marker.
                    let marker = self.is_compiled_in.then(|| module.device_condition_marker(number, place.pc));
                    site.place.pc = marker.flatten().unwrap_or(place.pc);
                    self.sites.push(site);
                }
                Err(error) => notices.push(format!("breakpoint {number} is off in {}: {error}", code.site(place))),
            }
        }
        if !self.sites.is_empty() {
            breakpoint.sites = self.sites.iter().map(|site| code.site(site.place)).collect();
        }
    }
}

impl HitContext<'_> {
    fn arrival(&self, hit: BreakpointHit, launch_stop: Option<CodePlace>) -> WarpArrival {
        // A replay crosses launches without resetting the focus, so a focus in another launch counts as none.
        let is_same_launch = |number| self.gpu.launch(hit.warp).is_some_and(|launch| launch.number == number);
        let focus = self.focus.filter(|focus| !self.is_past || is_same_launch(focus.launch));
        let in_warp = focus.filter(|focus| focus.lane.warp == hit.warp && is_resident(focus.id(), self.gpu));
        WarpArrival {
            lanes: hit.lanes,
            focus_lane: in_warp.map_or(0, |focus| 1 << focus.lane.index) & hit.lanes,
            has_focus: focus.is_some(),
            breaks_for_all_warps: self.breaks_for_all_warps,
            is_stepping: self.is_stepping,
            is_past: self.is_past,
            launch_stop: launch_stop.map(|place| place.inner_frames),
        }
    }
}

impl DeviceBreakpoints {
    pub fn insert(&mut self, number: u32, binding: BreakpointBinding) {
        self.bindings.insert(number, binding);
    }

    /// Drops the bindings of breakpoints that have been deleted.
    pub fn prune(&mut self, table: &BreakpointTable) {
        self.bindings.retain(|&number, _| table.get(number).is_some());
    }

    /// Binds every breakpoint in the module that was loaded last.
    pub fn bind_newest_module(
        &mut self,
        table: &mut BreakpointTable,
        code: &DeviceCode,
        listener: &mut FrontEndListener,
    ) {
        let Some(module) = code.loaded.last() else { return };
        let mut notices = Vec::new();
        for (&number, binding) in &mut self.bindings {
            if let Some(breakpoint) = table.get_mut(number) {
                binding.add_module(breakpoint, code, &**module, &mut notices);
            }
        }
        notices.into_iter().for_each(|text| listener.notice(text));
    }

    pub fn unbind_module(&mut self, module: &dyn DebugInfo) {
        self.bindings.values_mut().for_each(|binding| binding.sites.retain(|site| !module.contains(site.place.pc)));
    }

    /// Forgets what belongs to one run of the program.
    pub fn end_run(&mut self) {
        self.bindings.values_mut().for_each(|binding| *binding = BreakpointBinding::default());
        self.armed.clear();
        self.launch_stop = None;
    }

    pub fn set_compiled_in(&mut self, numbers: &BTreeSet<u32>) {
        self.bindings.iter_mut().for_each(|(number, binding)| binding.is_compiled_in = numbers.contains(number));
    }

    /// Returns the instructions at which some breakpoints are bound.
    pub fn pcs_of<'a>(&self, breakpoints: impl Iterator<Item = &'a Breakpoint>) -> Vec<Pc> {
        let bindings = breakpoints.filter_map(|breakpoint| self.bindings.get(&breakpoint.number));
        bindings.flat_map(|binding| &binding.sites).map(|site| site.place.pc).collect()
    }

    /// Returns the instructions at which a breakpoint can stop a thread, as opposed to printing a message.
    pub fn stopping_pcs(&self, table: &BreakpointTable) -> Vec<Pc> {
        self.pcs_of(table.enabled().filter(|breakpoint| breakpoint.request.log.is_none()))
    }

    /// Returns the events that the GPU must report and the instructions at which it must halt. Plain breakpoints are
    /// left out if they apply only to a focus that has exited, since halts are slow.
    pub fn needs(
        &self,
        table: &BreakpointTable,
        settings: &Settings,
        stops_at_launch: bool,
        skips_plain: bool,
    ) -> (EventInterest, Vec<Pc>) {
        let on_device =
            table.enabled().filter(|breakpoint| breakpoint.host_sites.is_empty() || !breakpoint.sites.is_empty());
        let interest = EventInterest {
            modules: stops_at_launch || on_device.clone().next().is_some(),
            // The next launch clears the focus, and so brings the plain breakpoints back.
            launches: stops_at_launch || (skips_plain && on_device.clone().any(is_plain)),
            failed_calls: settings.stops_at_failed_calls,
            frames: settings.breaks_on_frames,
        };
        let mut pcs = self.pcs_of(on_device.filter(|breakpoint| !(skips_plain && is_plain(breakpoint))));
        pcs.extend(self.launch_stop.map(|place| place.pc));
        (interest, pcs)
    }

    pub fn arm(&mut self, gpu: &mut dyn Gpu, pcs: Vec<Pc>) {
        if pcs != self.armed {
            gpu.set_breakpoints(&pcs);
            self.armed = pcs;
        }
    }

    /// Evaluates the breakpoints at a hit and applies the stop decision. In the past, nothing is counted or printed.
    pub fn on_hit(
        &mut self,
        hit: BreakpointHit,
        context: &HitContext<'_>,
        table: &mut BreakpointTable,
        listener: &mut FrontEndListener,
    ) -> HitOutcome {
        let gpu = context.gpu;
        let launch_stop = self.launch_stop.take_if(|place| !context.is_past && place.pc == hit.pc);
        let arrival = context.arrival(hit, launch_stop);
        let mut candidates = Vec::new();
        let mut printed_lines = Vec::new();
        // Each message carries the number of its breakpoint, which is the order in which they are shown.
        let mut messages = Vec::new();
        for breakpoint in table.enabled().filter(|breakpoint| !context.is_past || breakpoint.request.log.is_none()) {
            let number = breakpoint.number;
            let Some(BreakpointBinding { sites, has_reported_error, .. }) = self.bindings.get_mut(&number) else {
                continue;
            };
            let Some(site) = sites.iter().find(|site| site.place.pc == hit.pc) else { continue };
            let report_error = |lane, error| {
                if !context.is_past
                    && !std::mem::replace(has_reported_error, true)
                    && let Some(thread) = gpu.coordinates(lane)
                {
                    let problem = format!("the condition of breakpoint {number} counts as false where it has no value");
                    messages.push((number, SessionEvent::Notice(format!("{problem}, first for {thread}: {error}"))));
                }
            };
            let holding = site.lanes_that_hold(gpu, hit, &arrival, arrival.eligible_lanes(breakpoint), report_error);
            let holding = site.without_helpers(gpu, hit, holding);
            match &breakpoint.request.log {
                _ if holding == 0 => {}
                Some((format, _)) => {
                    for index in lanes(holding) {
                        let line = format_values(format, &site.log_values, reader_for(gpu, hit.warp.lane(index)));
                        messages
                            .push((number, SessionEvent::Output(line.unwrap_or_else(|error| format!("<{error}>\n")))));
                    }
                    printed_lines.push((number, holding.count_ones()));
                }
                None => candidates.push(BreakpointMatch {
                    breakpoint,
                    lanes: holding,
                    hidden_frames: site.place.inner_frames,
                }),
            }
        }

        let decision = decide_stop(&arrival, &candidates);

        for (number, index) in decision.met_during_step {
            if let Some(thread) = gpu.coordinates(hit.warp.lane(index)) {
                let text = format!("{thread} met breakpoint {number} during the step; the focus stays");
                messages.insert(
                    messages.partition_point(|(other, _)| *other <= number),
                    (number, SessionEvent::Notice(text)),
                );
            }
        }
        messages.into_iter().for_each(|(_, message)| listener.send(message));
        for (number, lines) in printed_lines {
            table.get_mut(number).into_iter().for_each(|breakpoint| breakpoint.hits += u64::from(lines));
        }
        for number in decision.counted {
            table.count_hit(number);
        }
        match (decision.stop, decision.new_focus) {
            (Some(stop), _) => HitOutcome::Stop(BreakpointStop {
                lane: hit.warp.lane(stop.lane),
                hidden_frames: stop.hidden_frames,
                breakpoints: stop.breakpoints.into_iter().filter_map(|number| table.get(number).cloned()).collect(),
            }),
            (None, Some(index)) => HitOutcome::Follow(hit.warp.lane(index)),
            (None, None) => HitOutcome::Continue,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::breakpoints::tests::{plain, request};
    use crate::gpu::fake::{ENTRY, FakeGpu, GpuFixture, warp_id};
    use std::sync::mpsc;

    /// Binds each request at the entry of the fake kernel, and numbers them from 1.
    fn bind(requests: Vec<BreakpointRequest>) -> (BreakpointTable, DeviceBreakpoints) {
        let fixture = GpuFixture::new(FakeGpu::new(1, 32));
        let mut table = BreakpointTable::default();
        let mut bound = DeviceBreakpoints::default();
        for request in requests {
            let site = BoundSite::new(&request, CodePlace { pc: ENTRY, inner_frames: 0 }, fixture.view().code).unwrap();
            let breakpoint = table.draft(request);
            bound.insert(breakpoint.number, BreakpointBinding { sites: vec![site], ..BreakpointBinding::default() });
            table.insert(breakpoint);
        }
        (table, bound)
    }

    fn when(condition: &str) -> BreakpointRequest {
        BreakpointRequest { condition: Some(condition.into()), ..request() }
    }

    /// Lets the four warps of two blocks arrive, and returns the lanes that stop and the messages.
    fn run(table: &mut BreakpointTable, bound: &mut DeviceBreakpoints, is_past: bool) -> (Vec<Lane>, Vec<String>) {
        let gpu = FakeGpu::new(2, 64);
        let context = HitContext { gpu: &gpu, focus: None, breaks_for_all_warps: false, is_stepping: false, is_past };
        let (sender, messages) = mpsc::channel();
        let mut listener =
            FrontEndListener(Box::new(move |(SessionEvent::Notice(text) | SessionEvent::Output(text))| {
                sender.send(text).unwrap()
            }));
        let stop = |slot| match bound.on_hit(
            BreakpointHit { warp: warp_id(slot), lanes: !0, pc: ENTRY },
            &context,
            table,
            &mut listener,
        ) {
            HitOutcome::Stop(stop) => Some(stop.lane),
            _ => None,
        };
        ((0..4).filter_map(stop).collect(), messages.try_iter().collect())
    }

    #[test]
    fn a_condition_finds_its_thread_in_the_present_and_the_past() {
        let (mut table, mut bound) = bind(vec![when("blockIdx.x == 1 && threadIdx.x == 40")]);
        for is_past in [false, true] {
            assert_eq!(run(&mut table, &mut bound, is_past).0, [warp_id(3).lane(8)]);
            assert_eq!(table.get(1).unwrap().hits, 1);
        }
    }

    #[test]
    fn a_dprintf_prints_once_for_each_thread_and_not_again_in_the_past() {
        let log = Some(("%d:%d".into(), "blockIdx.x, threadIdx.x".into()));
        let (mut table, mut bound) = bind(vec![BreakpointRequest { log, ..when("threadIdx.x < 2") }]);
        assert_eq!(
            run(&mut table, &mut bound, false),
            (Vec::new(), ["0:0", "0:1", "1:0", "1:1"].map(String::from).into())
        );
        assert_eq!(run(&mut table, &mut bound, true), (Vec::new(), Vec::new()));
        assert_eq!(table.get(1).unwrap().hits, 4);
    }

    #[test]
    fn a_condition_without_a_value_is_false_and_is_reported_once() {
        let (mut table, mut bound) = bind(vec![when("*(int *)(4096L + threadIdx.x) == 0")]);
        let (stops, messages) = run(&mut table, &mut bound, false);
        assert_eq!((stops.len(), messages.len()), (0, 1));
    }

    #[test]
    fn plain_breakpoints_wait_for_the_next_launch_once_the_focus_has_exited() {
        let (mut table, bound) = bind(vec![request()]);
        let needs = |table: &_, skips_plain| {
            let (interest, pcs) = bound.needs(table, &Settings::default(), false, skips_plain);
            (interest.modules, interest.launches, pcs)
        };
        assert_eq!(needs(&table, false), (true, false, vec![ENTRY]));
        assert_eq!(needs(&table, true), (true, true, Vec::new()));
        table.insert(Breakpoint { is_enabled: false, ..plain(1) });
        assert_eq!(needs(&table, true), (false, false, Vec::new()));
    }
}
