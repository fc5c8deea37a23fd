//! Lowers kernels, and runs their launches.

use super::{CommandError, DeviceState, ExecutionOptions, Machine, SuspendedLaunch, log};
use crate::readers;
use std::sync::Arc;
use warpstep_agent_protocol::{self as commands, CudaError, LaunchEnding, SyncReply, limits};
use warpstep_gpu_interface::{ActiveLaunch, Dim3, FaultCause, LaunchRelation, Pc, RelatedLaunch};
use warpstep_interpreter::{
    Coverage, DEVICE_LAYOUT, ExecutionPlan, Grid, LaunchContext, LaunchStop, LaunchedKernel, Observer, OtherWriters,
    mark,
};
use warpstep_ir::{Callee, LoweringRequest, ModuleInstance, Op, SEGMENT_SHIFT, Space, Symbol};

/// The conditions under which [`Machine::advance`] runs. [`LaunchContext`] explains the first three.
pub struct AdvanceOptions<'a> {
    pub deadline: u64,
    pub soft_deadline: u64,
    pub other_writers: OtherWriters,
    /// A second observer, which is notified during replay too.
    pub probe: Option<&'a mut dyn Observer>,
}

impl Default for AdvanceOptions<'_> {
    fn default() -> Self {
        AdvanceOptions { deadline: u64::MAX, soft_deadline: u64::MAX, other_writers: OtherWriters::ANY, probe: None }
    }
}

/// A launch that a kernel has made, with its ancestors.
pub type ChildLaunch = (Arc<commands::LaunchCommand>, Arc<[RelatedLaunch]>);

/// Tail launches can form a chain of any length.
const MAX_ANCESTORS: usize = 64;

fn trace_of(grid: &Grid) -> impl Iterator<Item = RelatedLaunch> {
    let ActiveLaunch { number, entry, grid: extent, block, .. } = grid.kernel.launch;
    [RelatedLaunch { number: Some(number), entry, grid: extent, block }]
        .into_iter()
        .chain(grid.kernel.ancestors.iter().copied())
}

impl Machine {
    pub(crate) fn related_launches(&self, relation: LaunchRelation) -> Vec<RelatedLaunch> {
        let Some(grid) = &self.grid else { return Vec::new() };
        let describe = |child: &commands::LaunchCommand| RelatedLaunch {
            number: None,
            entry: grid.kernel.module_instance.entry(child.kernel as usize),
            grid: Dim3(child.grid),
            block: Dim3(child.block),
        };
        match relation {
            LaunchRelation::Trace => trace_of(grid).collect(),
            LaunchRelation::Children => grid.children().map(describe).collect(),
        }
    }

    /// The plan for a kernel, which is lowered when it is first asked for.
    fn plan(&mut self, instance: &ModuleInstance, module: u32, device: u32, kernel: usize) -> Arc<ExecutionPlan> {
        if let Some(plan) = self.control.devices[device as usize].plans.get(&(module, kernel)) {
            return plan.clone();
        }
        let program = readers::lower(LoweringRequest {
            instance,
            kernel,
            device: &DEVICE_LAYOUT,
            waypoints: &self.waypoints,
            is_checked: self.options.is_checked,
        });
        let is_debug_build = instance.module.units.iter().any(|unit| unit.is_debug_build);
        let plan = Arc::new(ExecutionPlan::new(program, is_debug_build));
        self.mark(&plan, true);
        self.control.devices[device as usize].plans.insert((module, kernel), plan.clone());
        plan
    }

    pub(crate) fn describe_kernel(
        &mut self,
        module: u32,
        device: u32,
        name: &str,
    ) -> Result<commands::KernelInfo, CudaError> {
        let instance = self.instance(module, device)?;
        let index = match instance.module.find(name) {
            Some(Symbol::Function(index)) if instance.module.functions[index].is_kernel => index,
            _ => return Err(CudaError::InvalidDeviceFunction),
        };
        let function = &instance.module.functions[index];
        let program = self.plan(&instance, module, device, index).program.clone();
        let calls =
            |callee| program.code.iter().any(|instr| matches!(&instr.op, Op::Call(call) if call.callee == callee));
        Ok(commands::KernelInfo {
            index: index as u32,
            parameters: function
                .parameters
                .iter()
                .map(|parameter| (parameter.offset as u32, parameter.size as u32))
                .collect(),
            static_shared: program.static_shared_end - program.shared_gaps - limits::SHARED_RESERVED,
            constant: (instance.module.variables.iter().filter(|variable| variable.space == Space::Constant))
                .map(|variable| variable.size)
                .sum(),
            local: program.routines[0].local_bytes.into(),
            max_threads: function.max_threads.unwrap_or(u64::MAX).min(limits::THREADS_PER_BLOCK.into()) as u32,
            required_block: function.required_block,
            registers: self.registers_of(module, name),
            cluster: function.cluster,
            blocks_are_clusters: function.blocks_are_clusters,
            uses_heap: calls(Callee::Malloc),
            prints: calls(Callee::Printf),
            arch: instance.module.units[function.unit].arch,
        })
    }

    /// Begins a launch, unless its device has failed.
    pub(super) fn launch(
        &mut self,
        request: &commands::LaunchCommand,
        ancestors: Arc<[RelatedLaunch]>,
    ) -> Result<(), CommandError> {
        let commands::LaunchCommand { module, device, kernel, dynamic_shared, workspace, .. } = *request;
        let grid = Dim3(request.grid);
        let block = Dim3(request.block);
        let kernel = kernel as usize;
        let instance = self.instance(module, device).map_err(|_| CommandError::Invalid)?;
        let is_kernel = instance.module.functions.get(kernel).is_some_and(|function| function.is_kernel);
        if !is_kernel || grid.count() == 0 || !(1..=limits::THREADS_PER_BLOCK.into()).contains(&block.count()) {
            return Err(CommandError::Invalid);
        }
        if request.cluster.is_some_and(|cluster| !limits::is_valid_cluster(cluster, request.grid)) {
            return Err(CommandError::Invalid);
        }
        let plan = self.plan(&instance, module, device, kernel);
        let program = plan.program.clone();
        let shared = program.dynamic_shared_start + u64::from(dynamic_shared);
        if shared - program.shared_gaps > 2 * limits::SHARED_PER_SM || shared >> SEGMENT_SHIFT != 0 {
            return Err(CommandError::Invalid);
        }
        let launch = ActiveLaunch {
            number: self.control.launches,
            grid_id: self.control.launches + 1,
            device,
            entry: instance.entry(kernel),
            grid,
            block,
            cluster: request.cluster.map(Dim3),
        };
        let &mut DeviceState { stack_limit, heap_limit, peers, has_failed, .. } = self.device(device)?;
        if has_failed {
            return Ok(());
        }
        let arguments = request.arguments.to_vec();
        let devices = peers | 1 << device;
        let ExecutionOptions { threads, is_debugged, is_checked, seed, compilation } = self.options;
        let kernel = LaunchedKernel {
            program,
            plan,

            module_instance: instance,
            module,
            launch,
            ancestors,
            arguments,
            dynamic_shared,
            cluster: request.cluster.map(Dim3),
            workspace,
            threads,
            devices,
            stack_limit,
            heap_limit,
            is_debugged,
            is_traced: is_debugged
                || seed.is_some()
                || !self.control.breakpoints.is_empty()
                || self.memory.tracks_changes(),
            skips_bad_accesses: is_checked,
            seed,
            compilation,
        };
        self.notify(|observer, _| observer.launch_began(&kernel));
        let coverage = self.observer.as_ref().map_or(Coverage::Whole, |observer| observer.coverage());
        self.grid = Some(Grid::new(kernel, self.control.clock, coverage));
        self.control.launches += 1;
        Ok(())
    }

    /// Sets the running launch aside, so that the work of other streams can run.
    pub(crate) fn suspend(&mut self) {
        self.stop_screening();
        let Some(grid) = self.grid.take() else { return };
        self.control.clock = grid.clock();
        self.suspended.push(SuspendedLaunch { grid, children: std::mem::take(&mut self.control.child_launches) });
        self.notify(|observer, _| observer.launch_suspended());
    }

    /// Goes on with the launch that has been suspended for longest. It ends at once if its device has failed meanwhile.
    pub(crate) fn resume(&mut self) {
        if self.suspended.is_empty() || self.is_running() {
            return;
        }
        let SuspendedLaunch { mut grid, children } = self.suspended.remove(0);
        grid.note_outside_change(self.control.clock);
        self.control.child_launches = children;
        self.notify(|observer, _| observer.launch_resumed(&grid.kernel));
        let has_failed = self.control.devices[grid.kernel.launch.device as usize].has_failed;
        self.grid = Some(grid);
        if has_failed {
            self.end_launch(false);
        }
    }

    /// The running launch, and those that are suspended.
    pub(crate) fn grids(&self) -> impl Iterator<Item = &Grid> {
        self.grid.iter().chain(self.suspended.iter().map(|launch| &launch.grid))
    }

    pub(crate) fn grids_mut(&mut self) -> impl Iterator<Item = &mut Grid> {
        self.grid.iter_mut().chain(self.suspended.iter_mut().map(|launch| &mut launch.grid))
    }

    pub(crate) fn note_outside_change(&mut self) {
        self.grid.iter_mut().for_each(|grid| grid.note_outside_change(grid.clock()));
    }

    pub fn is_running(&self) -> bool {
        self.grid.is_some()
    }

    pub fn clock(&self) -> u64 {
        self.grid.as_ref().map_or(self.control.clock, Grid::clock)
    }

    pub(crate) fn launches(&self) -> u64 {
        self.control.launches
    }

    /// Runs the launch for a short while. `None` means that there is more to do. When it finishes, one that a kernel
    /// has made may begin.
    pub fn advance(
        &mut self,
        AdvanceOptions { deadline, soft_deadline, other_writers, probe }: AdvanceOptions<'_>,
    ) -> Option<LaunchStop> {
        if self.is_screening() {
            return self.advance_screened();
        }
        let Some(grid) = &mut self.grid else { return Some(LaunchStop::Finished) };
        let memory = &self.memory;
        let discarded = &mut SyncReply::default();
        let outcome = if memory.is_replaying { discarded } else { &mut self.outcome };
        let own = self.observer.as_deref_mut().filter(|_| !memory.is_replaying);
        let observers = [own.map(|own| own as _), probe.map(|probe| probe as _)];
        let stop =
            grid.advance(&mut LaunchContext { memory, outcome, observers, deadline, soft_deadline, other_writers });
        stop.iter().for_each(|stop| log::stop(stop, grid.clock(), memory.is_replaying));
        self.notify(|observer, _| observer.progress());
        if let Some(LaunchStop::Finished) = stop {
            self.end_launch(true);
            // Child launches were validated when they were made.
            while !self.is_running()
                && let Some((next, ancestors)) = self.control.child_launches.pop()
            {
                let _ = self.launch(&next, ancestors);
            }
        }
        stop
    }

    /// Ends the running launch. Its children are queued only if it ran to its end.
    pub(crate) fn end_launch(&mut self, is_whole: bool) {
        let Some(mut grid) = self.grid.take() else { return };
        self.screened_since = None;
        self.compiled_operations += grid.compiled_operations();
        grid.end_step();
        match is_whole {
            true if grid.children().next().is_some() => {
                let ancestors: Arc<[_]> = trace_of(&grid).take(MAX_ANCESTORS).collect();
                self.control.child_launches.extend(grid.take_children().rev().map(|child| (child, ancestors.clone())))
            }
            true => {}
            false => self.control.child_launches.clear(),
        }
        self.control.clock = grid.clock();
        self.set_ending(if is_whole { LaunchEnding::Finished } else { LaunchEnding::Unfinished });
        self.notify(|observer, _| observer.launch_ended(is_whole));
    }

    /// Ends the launch after a fault. The device then drops launches, as CUDA does.
    pub fn fail(&mut self, cause: &FaultCause) {
        let status = match cause {
            FaultCause::IllegalAddress(_) | FaultCause::StackOverflow { .. } | FaultCause::BadTexture(_) => {
                CudaError::IllegalAddress
            }
            FaultCause::Misaligned(_) => CudaError::MisalignedAddress,
            FaultCause::WrongSpace(_) => CudaError::InvalidAddressSpace,
            FaultCause::BadTarget(_) => CudaError::InvalidPc,
            FaultCause::Assert { .. } => CudaError::Assert,
            FaultCause::BadOperand(_) => CudaError::IllegalInstruction,
            FaultCause::Trap
            | FaultCause::BadFree(_)
            | FaultCause::Exception { .. }
            | FaultCause::ExitedBlock { .. } => CudaError::LaunchFailure,
            FaultCause::Deadlock(_) => CudaError::LaunchTimeout,
            FaultCause::Unsupported(_) => CudaError::NotSupported,
        };
        if let Some(device) = self.grid.as_ref().map(|grid| grid.kernel.launch.device) {
            self.control.devices[device as usize].has_failed = true;
            self.outcome.failures.extend((!self.memory.is_replaying).then_some((device, status)));
        }
        self.end_launch(false);
        self.set_ending(LaunchEnding::Failed(status as u32));
    }

    fn set_ending(&mut self, ending: LaunchEnding) {
        if !self.memory.is_replaying {
            self.ending = ending;
        }
    }

    /// Sets or clears the marks of breakpoints, probes and a step. Marks are in the plans, which checkpoints share.
    pub(super) fn mark_all(&self, is_set: bool) {
        self.control.devices.iter().flat_map(|device| device.plans.values()).for_each(|plan| self.mark(plan, is_set));
        self.grids().for_each(|grid| grid.mark_goals(is_set));
    }

    fn mark(&self, plan: &ExecutionPlan, is_set: bool) {
        plan.mark(&self.control.breakpoints, mark::BREAKPOINT, is_set);
        plan.mark(&self.probed, mark::PROBE, is_set);
        if self.options.is_debugged {
            plan.mark(&plan.own_breakpoints, mark::BREAKPOINT, true);
        }
    }

    pub(crate) fn breakpoints(&self) -> &[Pc] {
        &self.control.breakpoints
    }

    pub(crate) fn set_breakpoints(&mut self, pcs: &[Pc]) {
        self.stop_screening();
        self.mark_all(false);
        self.control.breakpoints = pcs.to_vec();
        self.mark_all(true);
        self.grids_mut().for_each(|grid| grid.kernel.is_traced |= !pcs.is_empty());
    }

    pub(crate) fn set_probed(&mut self, pcs: &[Pc]) {
        if self.probed != pcs {
            self.mark_all(false);
            self.probed = pcs.to_vec();
            self.mark_all(true);
        }
    }
}
