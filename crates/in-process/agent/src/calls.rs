//! Which CUDA call a thread is in and where it came from, for messages and for a debugger or checker.

use crate::runtime::{CURRENT_DEVICE, Runtime};
use crate::{foreign, loader};
use std::cell::Cell;
use std::collections::BTreeMap;
use warpstep_agent_protocol::{Call, HostEvent, Request, ReturnAddress, Stream};

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;
const NON_BLOCKING: u32 = 1;

thread_local! {
    /// The address of the entry point's name, or 0.
    static NAME: Cell<u64> = const { Cell::new(0) };
    static IS_TOLD: Cell<bool> = const { Cell::new(false) };
}

/// The number of each place that has been told, by name and stack.
pub type Places = BTreeMap<(u64, Vec<u64>), u32>;

pub extern "C" fn enter(name: u64) {
    NAME.set(name);
    IS_TOLD.set(false);
}

fn full_name() -> String {
    Some(NAME.get()).filter(|&name| name != 0).map(foreign::text).unwrap_or_default()
}

/// As the program's source spells it.
pub fn name() -> String {
    full_name().trim_start_matches('_').trim_end_matches("_ptds").trim_end_matches("_ptsz").into()
}

fn describe(stack: &[u64]) -> Call {
    let files = loader::loaded_files();
    let outside = stack.iter().filter_map(|&address| {
        let file = files.iter().find(|file| file.holds(address) && !file.holds(enter as *const () as u64))?;
        Some(ReturnAddress { file: file.full_path().to_string_lossy().into(), address: address - file.bias })
    });
    Call { name: name(), stack: outside.collect(), drops_result: false }
}

impl Runtime {
    pub fn note(&mut self, event: impl FnOnce(&Runtime) -> HostEvent) {
        if self.places.is_some() {
            self.tell_call();
            self.send(Request::Host(event(self)));
        }
    }

    /// Says where the current call comes from, if anyone asks.
    pub fn tell_call(&mut self) {
        let Some(places) = self.places.as_mut().filter(|_| !IS_TOLD.replace(true)) else { return };
        crate::activity::told_of_call();
        let next = places.len() as u32;
        let mut new = None;
        let number = *places.entry((NAME.get(), foreign::callers())).or_insert_with_key(|(_, stack)| {
            new = Some(HostEvent::NewCall(describe(stack)));
            next
        });
        new.into_iter().chain([HostEvent::Called(number)]).for_each(|event| self.send(Request::Host(event)));
    }

    pub fn identify(&self, stream: u64) -> Stream {
        let name = full_name();
        let is_per_thread = name.ends_with("_ptds") || name.ends_with("_ptsz");
        let own = NAME.with(|own| std::ptr::from_ref(own) as u64);
        let handle = match stream {
            0 if is_per_thread => own,
            0 | LEGACY_STREAM => 0,
            PER_THREAD_STREAM => own,
            made => made,
        };
        let made = self.streams.get(&stream);
        Stream {
            device: made.map_or(CURRENT_DEVICE.get(), |made| made.device),
            handle,
            is_blocking: made.is_none_or(|made| made.flags & NON_BLOCKING == 0),
        }
    }
}
