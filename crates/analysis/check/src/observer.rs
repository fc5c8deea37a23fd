//! Receives the virtual GPU's events, and passes each to the checks that need it. A new check is called from here.

use crate::checker::Checker;
use crate::checks::{GlobalAccesses, Overhang, TrackedAccess, kind_of};
use crate::launch::LaunchState;
use crate::order::streams::Streams;
use crate::report::CheckProgress;
use std::sync::Arc;
use warpstep_agent_protocol::protection::{HostAccess, HostVerdict, ProtectedPages, RegisteredEnd};
use warpstep_agent_protocol::{DeviceCommand, HostEvent, arena};
use warpstep_gpu_interface::{AccessDirection, FaultCause, GpuEvent, Lane, Mask, Pc, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{
    AccessEvent, AsyncEnd, AsyncStart, CollectiveEvent, LaunchedKernel, Memory, Observer, ObserverInterest, Registers,
    ResidentBlock, Screen, WarpSite,
};

impl Checker {
    /// Runs checks on an event of a warp, if the launch is checked, and reports what they find.
    #[inline(always)]
    fn check_warp_event(&mut self, site: &WarpSite<'_>, check: impl FnOnce(&mut LaunchState, &Streams)) {
        if let Some(launch) = self.launch.as_mut().filter(|launch| launch.checks(site.block)) {
            launch.enter_block(site.kernel, site.block.slot, site.block.position);
            check(launch, &self.streams);
            self.report_violations_at(site, None);
        }
    }

    /// A debugger stops in the violating thread if that is running the site, and otherwise in the first lane that is.
    #[inline(always)]
    fn report_violations_at(&mut self, site: &WarpSite<'_>, memory: Option<&Memory>) {
        if self.launch.as_ref().is_some_and(|launch| !launch.violations.is_empty()) {
            self.report_violations(memory, |actor| match (actor % WARP_SIZE as u64) as usize {
                lane if site.lanes >> lane & 1 == 1 => Some(site.warp.lane(lane)),
                _ => Some(site.warp.first_of(site.group)),
            });
        }
    }

    #[inline(always)]
    fn check_access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        let Some(launch) = &mut self.launch else { return };
        if !launch.checks(site.block) {
            if access.space == Space::Global && access.direction != AccessDirection::Read {
                for address in lanes(site.lanes).map(|lane| access.address(lane)) {
                    self.global.set_written(address..address + u64::from(access.size), true);
                }
            }
            return;
        }
        launch.enter_block(site.kernel, site.block.slot, site.block.position);
        if access.space == Space::Shared {
            // The memory may be that of another block of the cluster.
            let position = site.block.position + access.owner as u64 - site.block.slot as u64;
            launch.enter_block(site.kernel, access.owner, position);
        }
        if access.start >= arena::HOST_VISIBLE.start && access.space == Space::Global {
            let has_fenced = launch.blocks[site.block.slot].order.has_fenced(site.index as usize);
            launch.host_pages.add_access(site.lanes, access, has_fenced);
        }
        if launch.info.is_tritons && access.direction != AccessDirection::Read && site.lanes != 0 {
            launch.note_write_by_replica(site);
        }
        let first_thread = launch.first_thread(site);
        let mut overhang = Overhang::default();
        let in_bounds = launch.check_bounds(first_thread, site.lanes, access, &self.allocations, &mut overhang);
        if matches!(access.space, Space::Shared | Space::Global) && launch.finds_races {
            // A helper writes nothing, and what it reads serves only for derivatives.
            let racing = if self.pixels.is_empty() || access.direction != AccessDirection::Read {
                in_bounds
            } else {
                in_bounds & !self.pixels.helpers(first_thread.actor - launch.operation.first_actor, access.memory)
            };
            if self.unordered.is_active() && access.space == Space::Global {
                launch.check_against_unordered(kind_of(access), racing, site, access, &mut self.unordered);
            }
            let global = GlobalAccesses {
                shadow: &mut self.global,
                overflow: &mut self.global_overflow,
                streams: &self.streams,
            };
            launch.check_races(first_thread, racing, site, access, global);
        }
        let mut tracked = TrackedAccess { first_thread, site, access, overhang: &overhang, global: &mut self.global };
        launch.track_access(in_bounds, &mut tracked);
    }
}

impl Observer for Checker {
    fn host_event(&mut self, event: &HostEvent, memory: &Memory) {
        self.check_host_event(event, memory);
    }

    fn command(&mut self, command: &DeviceCommand, memory: &Memory) {
        // The launches that kernels make all run before the next command, unless the GPU has dropped them.
        if self.launch.is_none() {
            self.pending_children.clear();
        }
        self.check_command(command, memory);
    }

    fn module_loaded(&mut self, module: &Arc<warpstep_ir::Module>, base: Pc) {
        self.modules.push(warpstep_symbols::of_module(module, base));
        if module.source.is::<warpstep_spirv::Shader>() {
            self.report.borrow_mut().left_out.insert(
                "Vulkan's synchronisation other than between the shaders of one command buffer, the masks of its barriers, \
                 and unwritten buffers",
            );
        }
    }

    fn launch_began(&mut self, kernel: &LaunchedKernel) {
        self.begin_launch(kernel);
    }

    fn screen(&mut self) -> Option<&mut dyn Screen> {
        (self.screen.is_some() || self.can_screen()).then_some(self)
    }

    fn launch_ended(&mut self, is_complete: bool) {
        if let Some(launch) = self.end_launch(is_complete) {
            self.pending_children.extend(launch.into_children().rev());
        }
    }

    fn launch_suspended(&mut self) {
        self.suspend_launch();
    }

    fn launch_resumed(&mut self, kernel: &LaunchedKernel) {
        self.resume_launch(kernel.launch.number);
    }

    fn pages_to_protect(&mut self) -> ProtectedPages {
        self.protected_pages()
    }

    fn take_test_errors(&mut self) -> Vec<String> {
        self.test.as_ref().map(|test| self.report.borrow_mut().take_errors_of(test)).unwrap_or_default()
    }

    fn host_accessed(&mut self, access: &HostAccess, memory: &Memory) -> HostVerdict {
        self.check_host_access(access, memory)
    }

    fn registered_end(&mut self, end: RegisteredEnd) {
        self.host.registered_end = Some(end);
    }

    fn async_started(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>) {
        let Some(launch) = &mut self.launch else { return };
        launch.enter_block(site.kernel, site.block.slot, site.block.position);
        launch.track_async(site, start, &mut self.global);
        if launch.checks(site.block) {
            launch.host_pages.add_pieces(start.pieces);
            launch.check_piece_bounds(site, start, &self.allocations);
        }
        if launch.checks(site.block) && launch.finds_races {
            let global = GlobalAccesses {
                shadow: &mut self.global,
                overflow: &mut self.global_overflow,
                streams: &self.streams,
            };
            launch.start_async(site, start, global);
        }
        self.report_violations_at(site, Some(start.memory));
    }

    fn async_ended(&mut self, end: &AsyncEnd<'_>) {
        self.launch.iter_mut().for_each(|launch| launch.end_async(end));
    }

    fn block_ended(&mut self, _: &LaunchedKernel, block: ResidentBlock) {
        let Some(launch) = &mut self.launch else { return };
        if launch.blocks.get(block.slot).is_some_and(|state| state.position == block.position) && launch.checks(block) {
            launch.check_exit(block.slot, &self.streams);
            if !launch.violations.is_empty() {
                self.report_violations(None, |_| None);
            }
        }
    }

    fn child_launched(&mut self, site: &WarpSite<'_>, lane: usize, is_tail: bool) {
        if let Some(launch) = &mut self.launch {
            launch.enter_block(site.kernel, site.block.slot, site.block.position);
            launch.add_child(site, lane, is_tail);
        }
    }

    fn progress(&mut self) {
        let report = &mut *self.report.borrow_mut();
        let Some(launch) = &self.launch else { return };
        if let (Some(on_progress), Some(info)) = (&mut report.on_progress, &launch.operation.launch) {
            on_progress(CheckProgress {
                kernel: &info.name,
                launch: info.kernel.launch.number,
                blocks_started: launch.blocks_started,
                blocks: info.kernel.launch.grid.count(),
                findings: report.findings.len(),
            });
        }
    }

    #[inline(always)]
    fn interest(&self, site: &WarpSite<'_>) -> ObserverInterest {
        let has_labels = |launch: &LaunchState| {
            launch.blocks.get(site.block.slot).is_some_and(|block| !block.warps[site.index as usize].labels.is_empty())
        };
        let needs_operations =
            |launch: &LaunchState| launch.checks(site.block) && (launch.observes_all_operations || has_labels(launch));
        ObserverInterest {
            operations: self.launch.as_ref().is_some_and(needs_operations),
            accesses: true,
            leases: false,
            halts: !self.stop_events.is_empty(),
            halts_soon: false,
        }
    }

    fn operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>) {
        self.check_warp_event(site, |launch, streams| {
            launch.track_operation(site, registers);
            launch.check_sync_operation(site, registers, streams);
        });
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.cpu.run(
            #[inline(always)]
            || self.check_access(site, access),
        );
        self.report_violations_at(site, Some(access.memory));
    }

    fn reserved_access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        if access.op.memory_order().is_strong() {
            self.check_warp_event(site, |launch, _| launch.synchronise_tile(site, access));
        }
    }

    fn texture_read(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.access(site, access);
    }

    fn access_faulted(&mut self, site: &WarpSite<'_>, lane: usize, cause: &FaultCause) {
        if let FaultCause::IllegalAddress(access) | FaultCause::Misaligned(access) | FaultCause::WrongSpace(access) =
            cause
        {
            self.has_unfinished_kernel = true;
            self.check_warp_event(site, |launch, _| launch.add_faulting_access(site, lane, cause, access));
        }
    }

    fn stack_copied(&mut self, site: &WarpSite<'_>, to: u32, from: u32, size: u32) {
        self.check_warp_event(site, |launch, _| launch.track_stack_copy(site, to, from, size));
    }

    fn allocated(&mut self, address: u64, size: u64) {
        self.global.set_written(address..address + size, false);
    }

    fn freeing(&mut self, address: u64, memory: &Memory) {
        self.forget_allocation(address, memory);
    }

    fn collective_completed(&mut self, site: &WarpSite<'_>, collective: &CollectiveEvent<'_>) {
        self.check_warp_event(site, |launch, _| {
            launch.check_collective(site, collective);
            launch.track_collective(site, collective);
        });
    }

    fn barrier_released(
        &mut self,
        kernel: &LaunchedKernel,
        block: ResidentBlock,
        barrier: u8,
        warps: u32,
        exited: &[Mask],
        first: Lane,
    ) {
        let Some(launch) = self.launch.as_mut().filter(|launch| launch.checks(block)) else { return };
        launch.enter_block(kernel, block.slot, block.position);
        if launch.info.is_tritons {
            launch.blocks[block.slot].warps.iter_mut().for_each(|warp| warp.replica.writes.clear());
        }
        launch.release_barrier(block.slot, kernel.launch.block.count(), barrier, warps, exited);
        if !launch.violations.is_empty() {
            self.report_violations(None, |_| Some(first));
        }
    }

    fn process_ended(&mut self) {
        self.measure_shadow();
        self.report_ignored_errors();
        self.report_leaks();
    }

    fn take_event(&mut self) -> Option<GpuEvent> {
        self.stop_events.pop_front()
    }
}
