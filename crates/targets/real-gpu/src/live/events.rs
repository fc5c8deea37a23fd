//! Handles the events that the driver reports while the program runs: contexts, modules, launches and halts.

use super::{LiveState, LoadedModule};
use crate::api::{ASYNCHRONOUS_QUEUE, SYNCHRONOUS_QUEUE, call, event, out, status};
use crate::gpu::RealGpu;
use crate::layout::{self, ContextEvent, FunctionsEvent, ImageEvent, KernelEvent};
use crate::transport::ApiArgument;
use crate::{Error, Result};
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{GpuEvent, MachineCode};

/// Marks the driver's own code, both as a `CUDBGKernelType` and as a bit of an image's properties.
pub const SYSTEM_CODE: u32 = 1;
const RELOCATED: u32 = 1;
/// How many queued launches keep their numbers.
const MAX_ANNOUNCED: usize = 1 << 16;

impl RealGpu<LiveState> {
    /// Handles all pending events, and returns whether there were any.
    pub(super) fn take_events(&mut self) -> Result<bool> {
        let mut has_events = false;
        let mut is_suspended = false;
        let mut is_attached = false;
        for queue in [SYNCHRONOUS_QUEUE, ASYNCHRONOUS_QUEUE] {
            loop {
                let reply = self
                    .source
                    .api
                    .call_allowing(status::NO_EVENT, call!(getNextEvent(queue, out::<layout::ApiEvent>())))?;
                let Some(layout::ApiEvent { kind: kind @ 1.., body }) = reply.ok().map(|reply| reply.get(0)) else {
                    break;
                };
                self.source.run_state.owes_acknowledgement |= queue == SYNCHRONOUS_QUEUE;
                has_events = true;
                is_suspended |= kind == event::SUSPENDED;
                is_attached |= kind == event::ATTACHED && self.source.run_state.is_attaching;
                tracing::debug!(kind, queue, "Debugger API event");
                self.handle_event(kind, &body)?;
            }
        }
        match (is_attached, is_suspended) {
            (true, _) => self.complete_attach(),
            (_, true) => self.halt(),
            _ => self.read_modules(self.source.interest.modules || self.source.run_state.is_halted),
        }
        .map(|()| has_events)
    }

    fn handle_event(&mut self, kind: u32, body: &[u8]) -> Result {
        let live = &mut self.source;
        match kind {
            event::CONTEXT_CREATED => {
                let ContextEvent { device, context, .. } = layout::read(body);
                live.contexts.insert(context, device);
                live.run_state.has_used_gpu = true;
            }
            event::CONTEXT_DESTROYED => {
                let ContextEvent { context, .. } = layout::read(body);
                live.contexts.remove(&context);
                self.unload(|module| module.context == context);
            }
            event::IMAGE_LOADED => {
                let ImageEvent { device, context, module, size, handle, properties } = layout::read(body);
                if properties & SYSTEM_CODE == 0 {
                    live.run_state.may_run_kernels = true;
                    live.modules.insert(
                        (device, module),
                        LoadedModule { context, handle, size, cubin: None, is_stale: true, is_optimised: false },
                    );
                }
            }
            event::IMAGE_UNLOADED => self.unload(|module| module.handle == layout::read::<ImageEvent>(body).handle),
            event::FUNCTIONS_LOADED => {
                let FunctionsEvent { device, module, .. } = layout::read(body);
                if let Some(module) = live.modules.get_mut(&(device, module)) {
                    module.is_stale = true;
                    live.run_state.has_optimised_code |= module.is_optimised;
                }
            }
            event::KERNEL_READY
                if let KernelEvent { device, thread, grid_id, entry, kind, .. } = layout::read(body)
                    && kind != SYSTEM_CODE =>
            {
                live.announced_launches.insert((device, grid_id), live.launch_count);
                live.awaited_grids.insert((device, entry), grid_id);
                live.launched_from
                    .extend(live.api.0.get_mut().host_stack(thread).map(|stack| (live.launch_count, stack)));
                live.launch_count += 1;
                if live.launched_from.len() > MAX_ANNOUNCED {
                    live.launched_from.pop_first();
                }
                if live.announced_launches.len() > MAX_ANNOUNCED {
                    live.announced_launches.pop_first();
                }
            }
            event::INTERNAL_ERROR => {
                return Err(Error(format!(
                    "the driver's debugger has failed with CUDBGResult {:#x}",
                    layout::read::<u32>(body)
                )));
            }
            _ => {}
        }
        Ok(())
    }

    fn unload(&mut self, is_gone: impl Fn(&LoadedModule) -> bool) {
        for ((device, _), module) in self.source.modules.extract_if(.., |_, module| is_gone(module)) {
            let Some(old) = module.cubin else { continue };
            self.source.installed.retain(|&(own_device, address)| own_device != device || old.find(address).is_none());
            self.cubins.retain(|(_, cubin)| !Arc::ptr_eq(cubin, &old));
            self.source.queue.push_back(GpuEvent::CubinChanged { old: Some(old as MachineCode), new: None });
        }
    }

    /// Reads the modules that have changed. It skips optimised ones unless `needs_all` is true.
    pub(super) fn read_modules(&mut self, needs_all: bool) -> Result {
        let live = &mut self.source;
        for (&(device, _), module) in
            live.modules.iter_mut().filter(|(_, module)| module.is_stale && (needs_all || !module.is_optimised))
        {
            module.is_stale = false;
            let image = live.api.call(call!(getElfImageByHandle(
                device,
                module.handle,
                RELOCATED,
                ApiArgument::Out(module.size),
                module.size
            )))?;
            let cubin = Cubin::from_loaded_image(image.bytes(module.size as usize)).map(Arc::new);
            module.is_optimised = !cubin.as_ref().is_ok_and(|cubin| cubin.has_variables());
            match cubin {
                Ok(new) if new.functions.is_empty() => {}
                Ok(new) => {
                    live.run_state.has_optimised_code |= module.is_optimised;
                    let old = module.cubin.replace(new.clone());
                    self.cubins.retain(|(_, cubin)| old.as_ref().is_none_or(|old| !Arc::ptr_eq(cubin, old)));
                    self.cubins.push((device, new.clone()));
                    let old = old.map(|old| old as MachineCode);
                    live.queue.push_back(GpuEvent::CubinChanged { old, new: Some(new as MachineCode) });
                }
                Err(error) => live.queue.push_back(GpuEvent::Notice(format!("a module cannot be debugged: {error}"))),
            }
        }
        Ok(())
    }
}
