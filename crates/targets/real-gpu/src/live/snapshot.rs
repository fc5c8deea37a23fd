//! Halts the devices, and reads where every lane is. A halt reads a whole device in one call, and a step rereads one
//! SM.

use super::LiveState;
use super::events::SYSTEM_CODE;
use crate::api::{call, exception_state, out, status};
use crate::gpu::{DeviceException, RealGpu, StateSource, WarpState};
use crate::layout::{self, DeviceInfo, GridInfo, InfoSizes, LevelSizes, SmInfo, WarpInfo};
use crate::transport::{ApiArgument, DriverRequest};
use crate::{Error, Result};
use std::collections::BTreeSet;
use warpstep_gpu_interface::{
    Activation, ActiveLaunch, Dim3, Fault, FaultCause, GpuEvent, Inspect, Mask, Pc, Space, WarpId, lanes,
};

/// These number the attributes in the reply of `getDeviceInfo`. At each level, attribute 0 is the mask of the children
/// that the reply covers.
const UPDATED: usize = 0;
const ACTIVE_SMS: usize = 1;
const FAULTED_SMS: usize = 2;
const HAS_LANE_ATTRIBUTES: usize = 1;

pub fn slots(mask: u64) -> impl Iterator<Item = u32> {
    (0..u64::BITS).filter(move |slot| mask >> slot & 1 == 1)
}

fn has_bit(mask: Option<&[u8]>, bit: u32) -> Option<bool> {
    Some(mask?.get(bit as usize / 8)? >> (bit % 8) & 1 == 1)
}

/// Reads the reply of `getDeviceInfo`. Each level has a structure, followed by the attributes that its flags name.
struct DeviceInfoReader<'a>(&'a [u8]);

impl<'a> DeviceInfoReader<'a> {
    fn take(&mut self, size: u32) -> Result<&'a [u8]> {
        self.0.split_off(..size as usize).ok_or_else(|| Error("the driver's device state is cut short".into()))
    }

    fn attributes(
        &mut self,
        flags: u32,
        LevelSizes { attributes: sizes, .. }: LevelSizes,
    ) -> Result<[Option<&'a [u8]>; 32]> {
        let mut attributes = [None; 32];
        for number in lanes(flags) {
            attributes[number] = Some(self.take(sizes[number])?);
        }
        Ok(attributes)
    }

    fn warp(&mut self, sizes: &InfoSizes, state: &mut WarpState) -> Result {
        let WarpInfo { grid_id, block, first_thread, valid, active, flags } = layout::read(self.take(sizes.warp.size)?);
        *state = WarpState { grid_id, block: Dim3(block), thread: Dim3(first_thread), valid, active, ..*state };
        let attributes = self.attributes(flags, sizes.warp)?;
        for index in lanes(valid & attributes[UPDATED].map_or(Mask::MAX, layout::read)) {
            state.pcs[index] = layout::read(self.take(sizes.lane.size)?);
            if attributes[HAS_LANE_ATTRIBUTES].is_some() {
                let flags = layout::read(self.take(4)?);
                self.attributes(flags, sizes.lane)?;
            }
        }
        Ok(())
    }
}

impl RealGpu<LiveState> {
    /// Halts the devices, and queues events for changed modules, new launches and a fault.
    pub(super) fn halt(&mut self) -> Result {
        self.halt_and_read(true)
    }

    /// Halts the devices in a way that the user notices only if there is a fault or a breakpoint hit.
    pub(super) fn check_for_fault(&mut self) -> Result {
        self.halt_and_read(false)
    }

    fn halt_and_read(&mut self, is_for_user: bool) -> Result {
        if self.source.run_state.is_halted {
            return Ok(());
        }
        // Suspend even after a suspend event, which may be left over from an earlier halt.
        let mut was_running = false;
        for device in self.source.devices_in_use() {
            was_running |=
                self.source.api.call_allowing(status::ALREADY_SUSPENDED, call!(suspendDevice(device)))?.status == 0;
        }
        self.source.run_state.is_halted = true;
        self.source.run_state.has_unreported_hits = true;
        self.source.run_state.may_have_missed_halt = false;
        if self.devices.is_empty() && self.source.run_state.has_used_gpu {
            self.devices = self.source.describe_devices()?;
        }
        let mut faulted = Vec::new();
        for device in self.source.devices_in_use() {
            faulted.extend(self.read_device(device)?.into_iter().map(|sm| (device, sm)));
        }
        // A library's modules are large, and change with each kernel that it first uses.
        self.read_modules(is_for_user || !self.warps.is_empty() || !faulted.is_empty())?;
        self.read_launches(true)?;
        self.find_fault(&faulted)?;
        // After a resume, the driver lifts the breakpoints to step warps over them. A halt in the midst of that leaves
        // them lifted, so they are removed here, and set again before anything runs.
        if was_running {
            self.source.install_breakpoints(BTreeSet::new())?;
        }
        Ok(())
    }

    /// Reads all warps of a device, and returns the SMs that have an exception.
    fn read_device(&mut self, device: u32) -> Result<BTreeSet<u32>> {
        const FULL: u32 = 0;
        let live = &mut self.source;
        if !live.sizes.contains_key(&device) {
            live.sizes.insert(device, live.api.call(call!(getDeviceInfoSizes(device, out::<InfoSizes>())))?.get(0));
        }
        let sizes = live.sizes[&device];
        let reply = live.api.call(call!(getDeviceInfo(
            device,
            FULL,
            ApiArgument::Out(sizes.buffer.into()),
            sizes.buffer,
            out::<u32>()
        )))?;
        let length = reply.get::<u32>(1).min(sizes.buffer);
        let bytes = reply.bytes(length as usize);
        let mut reader = DeviceInfoReader(&bytes);
        let DeviceInfo { flags, .. } = layout::read(reader.take(sizes.device.size)?);
        let masks = reader.attributes(flags, sizes.device)?;
        let sms = 0..self.devices[device as usize].sms;
        let is_active = |sm| has_bit(masks[ACTIVE_SMS], sm) == Some(true);
        self.warps.retain(|id, _| id.device != device || is_active(id.sm));
        for sm in sms.clone().filter(|&sm| is_active(sm) && has_bit(masks[UPDATED], sm) != Some(false)) {
            let SmInfo { valid, broken, flags } = layout::read(reader.take(sizes.sm.size)?);
            let updated = reader.attributes(flags, sizes.sm)?[UPDATED].map_or(u64::MAX, layout::read);
            slots(!valid).for_each(|slot| _ = self.warps.remove(&WarpId { device, sm, slot }));
            for slot in slots(valid) {
                let state = self.warps.entry(WarpId { device, sm, slot }).or_default();
                state.is_broken = broken >> slot & 1 == 1;
                if updated >> slot & 1 == 1 {
                    reader.warp(&sizes, state)?;
                }
            }
        }
        // `getDeviceInfo` leaves out an SM whose warps have all exited.
        let faulted = self.source.api.call(exception_state(device))?.faulted_sms();
        Ok(sms.filter(|&sm| has_bit(masks[FAULTED_SMS], sm) == Some(true)).chain(faulted).collect())
    }

    fn warp_states(&self, device: u32, sm: u32) -> Result<Vec<(WarpId, layout::ApiWarpState)>> {
        let valid = self.source.api.call(call!(readValidWarps(device, sm, out::<u64>())))?.get(0);
        let replies = self
            .source
            .api
            .batch(slots(valid).map(|slot| call!(readWarpState120(device, sm, slot, out::<layout::ApiWarpState>()))))?;
        let states = slots(valid)
            .zip(replies)
            .filter_map(|(slot, reply)| Some((WarpId { device, sm, slot }, reply.ok()?.get(0))));
        Ok(states.collect())
    }

    /// Rereads one SM after a step, and returns the warps that have moved.
    pub(super) fn read_sm(&mut self, device: u32, sm: u32) -> Result<Vec<WarpId>> {
        let broken: u64 = self.source.api.call(call!(readBrokenWarps(device, sm, out::<u64>())))?.get(0);
        let before: Vec<_> = slots(u64::MAX).map(|slot| self.warps.remove(&WarpId { device, sm, slot })).collect();
        let mut moved = Vec::new();
        let mut has_exception = false;
        for (id, layout::ApiWarpState { grid_id, block, valid, active, lanes: states, .. }) in
            self.warp_states(device, sm)?
        {
            let Some(first) = lanes(valid).next() else { continue };
            has_exception |= lanes(valid).any(|index| states[index].exception != 0);
            let pcs = states.map(|lane| lane.pc);
            let is_broken = broken >> id.slot & 1 == 1;
            let mut current = WarpState {
                grid_id,
                block: Dim3(block),
                thread: Dim3(states[first].thread),
                valid,
                active,
                pcs,
                is_broken,
                is_released: false,
            };
            match &before[id.slot as usize] {
                Some(old)
                    if old.is_in_block_of(&current)
                        && (old.active, old.active_pc()) == (active, current.active_pc()) =>
                {
                    current.is_released = old.is_released;
                    moved.extend((is_broken && !old.is_broken).then_some(id));
                }
                _ => moved.push(id),
            }
            self.warps.insert(id, current);
        }
        self.read_launches(false)?;
        self.find_fault(
            (has_exception || self.sm_exception(device, sm)?.is_some()).then_some((device, sm)).as_slice(),
        )?;
        Ok(moved)
    }

    /// Reads the resident grids, and clears the caches of registers and stacks. A step does not report new launches,
    /// because that would move the focus.
    fn read_launches(&mut self, reports_launches: bool) -> Result {
        let live = &mut self.source;
        let resident: BTreeSet<_> = self.warps.iter().map(|(id, warp)| (id.device, warp.grid_id)).collect();
        live.grids.retain(|grid, _| resident.contains(grid));
        for grid @ (device, grid_id) in resident {
            if live.grids.contains_key(&grid) {
                continue;
            }
            let info: GridInfo = live.api.call(call!(getGridInfo120(device, grid_id, out::<GridInfo>())))?.get(0);
            let launch = (info.kind != SYSTEM_CODE).then(|| {
                let number = live.announced_launches.remove(&grid).unwrap_or(live.launch_count);
                live.launch_count = live.launch_count.max(number + 1);
                live.awaited_grids.retain(|&(own_device, _), awaited_grids| (own_device, *awaited_grids) != grid);
                live.queue.extend(reports_launches.then_some(GpuEvent::LaunchBegan(Pc(info.entry))));
                ActiveLaunch {
                    number,
                    grid_id,
                    device,
                    entry: Pc(info.entry),
                    grid: Dim3(info.grid),
                    block: Dim3(info.block),
                    cluster: Some(Dim3(info.cluster)).filter(|cluster| cluster.count() > 1),
                }
            });
            live.grids.insert(grid, launch);
        }
        self.launches = live.grids.values().flatten().cloned().collect();
        self.launches.sort_by_key(|launch| launch.number);
        live.registers.get_mut().clear();
        live.pages.get_mut().clear();
        live.windows.get_mut().retain(|grid, _| live.grids.contains_key(grid));
        self.stacks.get_mut().clear();
        Ok(())
    }

    fn sm_exception(&self, device: u32, sm: u32) -> Result<Option<DeviceException>> {
        let reply = self
            .source
            .api
            .try_call(call!(readSmException(device, sm, out::<u32>(), out::<u64>(), out::<u32>())))?
            .ok();
        Ok(reply.filter(|reply| reply.get::<u32>(0) != 0).map(|reply| DeviceException {
            code: reply.get(0),
            lanes: None,
            instruction: (reply.get::<u8>(2) != 0).then(|| Pc(reply.get(1))),
        }))
    }

    fn failed_assertion(&self) -> Option<Fault> {
        const MAX_CONDITION: u64 = 4096;
        let handlers: Vec<_> = self.assertion_handlers().collect();
        let failed = self
            .warps
            .iter()
            .filter(|(id, warp)| warp.active_pc().is_some_and(|pc| handlers.contains(&(id.device, pc.0))));
        let (id, warp) = failed.min_by_key(|&(&id, _)| self.sort_key(id))?;
        let lane = id.first_of(warp.active);
        // The first argument is the condition's text.
        let word = |name| self.register(Activation { lane, depth: 0 }, name).ok();
        let condition = word("R4").zip(word("R5")).map(|(low, high)| {
            let bytes = (0..MAX_CONDITION)
                .map_while(|offset| self.source.read(lane, Space::Generic, (high << 32 | low) + offset, 1)?.pop());
            String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned()
        });
        Some(Fault { lane: Some(lane), cause: FaultCause::Assert { condition } })
    }

    fn find_fault(&mut self, sms: &[(u32, u32)]) -> Result {
        let mut exceptions = Vec::new();
        for &(device, sm) in sms {
            exceptions.extend(self.sm_exception(device, sm)?);
            for (id, layout::ApiWarpState { valid, lanes: states, error_pc, has_error_pc, .. }) in
                self.warp_states(device, sm)?
            {
                let faulted_lanes = lanes(valid)
                    .filter(|&index| states[index].exception != 0)
                    .fold(0, |mask: Mask, index| mask | 1 << index);
                let instruction = (has_error_pc != 0).then_some(Pc(error_pc));
                exceptions.extend(lanes(faulted_lanes).next().map(|first| DeviceException {
                    code: states[first].exception,
                    lanes: Some((id, faulted_lanes)),
                    instruction,
                }));
            }
        }
        let sort_key = |exception: &DeviceException| exception.lanes.and_then(|(warp, _)| self.sort_key(warp));
        let first = exceptions.into_iter().min_by_key(|exception| (sort_key(exception).is_none(), sort_key(exception)));
        let fault: Option<Fault> = first
            .map(DeviceException::into_fault)
            .or_else(|| self.failed_assertion())
            .or_else(|| self.find_trap(|pc| self.source.installed.iter().any(|place| place.1 == pc.0)));
        if let Some(fault) = fault {
            self.source.run_state.has_faulted = true;
            self.source.api.request(DriverRequest::KillOnDetach)?;
            let advice = "to stop in the thread that makes the fault below, build with -G or with -Xptxas --make-errors-visible-at-exit, or use --target virtual";
            self.source.queue.extend(fault.lane.is_none().then(|| GpuEvent::Notice(advice.into())));
            self.source.queue.push_back(GpuEvent::Fault(fault.into()));
        }
        Ok(())
    }
}
