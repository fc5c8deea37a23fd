//! What the driver reports while the program runs: contexts, modules, launches and halts.

use super::{Live, Module};
use crate::api::{ASYNCHRONOUS_QUEUE, SYNCHRONOUS_QUEUE, call, event, out, status};
use crate::hardware::Hardware;
use crate::layout::{self, ContextEvent, FunctionsEvent, ImageEvent, KernelEvent};
use crate::port::Argument;
use crate::{Error, Result};
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Event, MachineCode};

/// A `CUDBGKernelType`, and a bit of an image's properties.
pub const SYSTEM: u32 = 1;
const RELOCATED: u32 = 1;
/// How many queued launches keep their numbers.
const MAX_ANNOUNCED: usize = 1 << 16;

impl Hardware<Live> {
    /// Tells whether there were any.
    pub(super) fn take_events(&mut self) -> Result<bool> {
        let mut any = false;
        let mut is_suspended = false;
        let mut is_attached = false;
        for queue in [SYNCHRONOUS_QUEUE, ASYNCHRONOUS_QUEUE] {
            loop {
                let reply =
                    self.source.api.allowing(status::NO_EVENT, call!(getNextEvent(queue, out::<layout::Event>())))?;
                let Some(layout::Event { kind: kind @ 1.., body }) = reply.ok().map(|reply| reply.get(0)) else {
                    break;
                };
                self.source.progress.owes_acknowledgement |= queue == SYNCHRONOUS_QUEUE;
                any = true;
                is_suspended |= kind == event::SUSPENDED;
                is_attached |= kind == event::ATTACHED && self.source.progress.is_attaching;
                self.note(kind, &body)?;
            }
        }
        match (is_attached, is_suspended) {
            (true, _) => self.complete_attach(),
            (_, true) => self.halt(),
            _ => self.read_modules(self.source.interest.modules || self.source.progress.is_halted),
        }
        .map(|()| any)
    }

    fn note(&mut self, kind: u32, body: &[u8]) -> Result {
        let live = &mut self.source;
        match kind {
            event::CONTEXT_CREATED => {
                let ContextEvent { device, context, .. } = layout::read(body);
                live.contexts.insert(context, device);
                live.progress.has_used_gpu = true;
            }
            event::CONTEXT_DESTROYED => {
                let ContextEvent { context, .. } = layout::read(body);
                live.contexts.remove(&context);
                self.unload(|module| module.context == context);
            }
            event::IMAGE_LOADED => {
                let ImageEvent { device, context, module, size, handle, properties } = layout::read(body);
                if properties & SYSTEM == 0 {
                    live.progress.may_run_kernels = true;
                    live.modules.insert(
                        (device, module),
                        Module { context, handle, size, cubin: None, is_stale: true, is_optimised: false },
                    );
                }
            }
            event::IMAGE_UNLOADED => self.unload(|module| module.handle == layout::read::<ImageEvent>(body).handle),
            event::FUNCTIONS_LOADED => {
                let FunctionsEvent { device, module, .. } = layout::read(body);
                if let Some(module) = live.modules.get_mut(&(device, module)) {
                    module.is_stale = true;
                    live.progress.has_optimised_code |= module.is_optimised;
                }
            }
            event::KERNEL_READY
                if let KernelEvent { device, thread, grid_id, entry, kind, .. } = layout::read(body)
                    && kind != SYSTEM =>
            {
                live.announced.insert((device, grid_id), live.launch_count);
                live.awaited.insert((device, entry), grid_id);
                live.launched_from.extend(live.api.0.get_mut().callers(thread).map(|stack| (live.launch_count, stack)));
                live.launch_count += 1;
                if live.launched_from.len() > MAX_ANNOUNCED {
                    live.launched_from.pop_first();
                }
                if live.announced.len() > MAX_ANNOUNCED {
                    live.announced.pop_first();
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

    fn unload(&mut self, is_gone: impl Fn(&Module) -> bool) {
        for ((device, _), module) in self.source.modules.extract_if(.., |_, module| is_gone(module)) {
            let Some(old) = module.cubin else { continue };
            self.source.planted.retain(|&(own, address)| own != device || old.find(address).is_none());
            self.cubins.retain(|(_, cubin)| !Arc::ptr_eq(cubin, &old));
            self.source.queue.push_back(Event::CubinChanged { old: Some(old as MachineCode), new: None });
        }
    }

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
                Argument::Out(module.size),
                module.size
            )))?;
            let cubin = Cubin::loaded(image.bytes(module.size as usize)).map(Arc::new);
            module.is_optimised = !cubin.as_ref().is_ok_and(|cubin| cubin.has_variables());
            match cubin {
                Ok(new) if new.functions.is_empty() => {}
                Ok(new) => {
                    live.progress.has_optimised_code |= module.is_optimised;
                    let old = module.cubin.replace(new.clone());
                    self.cubins.retain(|(_, cubin)| old.as_ref().is_none_or(|old| !Arc::ptr_eq(cubin, old)));
                    self.cubins.push((device, new.clone()));
                    let old = old.map(|old| old as MachineCode);
                    live.queue.push_back(Event::CubinChanged { old, new: Some(new as MachineCode) });
                }
                Err(error) => live.queue.push_back(Event::Notice(format!("a module cannot be debugged: {error}"))),
            }
        }
        Ok(())
    }
}
