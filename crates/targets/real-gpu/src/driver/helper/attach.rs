//! The driver's handshake for attaching to a program that is already running, and for detaching from it.

use super::library::ApiTable;
use super::{DriverInfo, inject, start};
use crate::api::{ASYNCHRONOUS_QUEUE, SYNCHRONOUS_QUEUE, call, event, exception_state, out, status};
use crate::driver::system::kill;
use crate::layout::ApiEvent;
use crate::{Error, Result};
use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use warpstep_launcher::is_alive;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

pub struct Attachment {
    pid: u32,
    memory: File,
    /// The addresses of the debugger's symbols in the program's copy of the driver.
    addresses: FxHashMap<String, u64>,
    /// The program has faulted, and after a detach it would go on as if it had not.
    pub kills_on_detach: bool,
}

fn driver_symbols(pid: u32) -> Result<FxHashMap<String, u64>> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).map_err(|error| inject::denied(pid, error))?;
    let maps = String::from_utf8_lossy(&maps);
    let mapping = maps.lines().find(|line| line.contains("/libcuda.so"));
    let found = mapping
        .and_then(|line| Some((u64::from_str_radix(line.split('-').next()?, 16).ok()?, &line[line.find('/')?..])));
    let (base, path) = found
        .ok_or_else(|| Error(format!("process {pid} has not loaded the CUDA driver; attach once it uses the GPU")))?;
    let contents = object::ReadCache::new(File::open(format!("/proc/{pid}/root{path}")).or_else(|_| File::open(path))?);
    let library = object::File::parse(&contents).map_err(|error| Error(format!("{path}: {error}")))?;
    let named = library.dynamic_symbols().filter_map(|symbol| Some((symbol.name().ok()?, base + symbol.address())));
    Ok(named.filter(|(name, _)| name.starts_with("cudbg")).map(|(name, address)| (name.into(), address)).collect())
}

impl Attachment {
    pub fn begin(pid: u32, driver: DriverInfo) -> Result<Attachment> {
        let addresses = driver_symbols(pid)?;
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{pid}/mem"))
            .map_err(|error| inject::denied(pid, error))?;
        let attachment = Attachment { pid, memory, addresses, kills_on_detach: false };
        if attachment.get("cudbgIpcFlag")? != 0 {
            return Err(Error(format!("process {pid} is already under a GPU debugger")));
        }
        attachment.set("cudbgApiClientPid", driver.client)?;
        attachment.set("cudbgApiClientRevision", driver.version[2])?;
        attachment.set("cudbgSessionId", 0)?;
        attachment.set("cudbgDebuggerCapabilities", driver.capabilities)?;
        let began = Instant::now();
        loop {
            attachment.set("cudbgReportedDriverInternalErrorCode", 0)?;
            inject::call(pid, attachment.address("cudbgApiAttach")?)?;
            match attachment.get("cudbgReportedDriverInternalErrorCode")? {
                0 => return Ok(attachment),
                status::ATTACH_NOT_POSSIBLE if began.elapsed() < TIMEOUT => std::thread::sleep(RETRY_INTERVAL),
                status => return Err(start::refusal(status)),
            }
        }
    }

    fn address(&self, name: &str) -> Result<u64> {
        self.addresses
            .get(name)
            .copied()
            .ok_or_else(|| Error(format!("the program's driver has no {name}, so it cannot be attached to")))
    }

    fn get(&self, name: &str) -> Result<u32> {
        let mut bytes = [0; 4];
        self.memory.read_exact_at(&mut bytes, self.address(name)?)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn set(&self, name: &str, value: u32) -> Result {
        Ok(self.memory.write_all_at(&value.to_le_bytes(), self.address(name)?)?)
    }

    /// Whether the program must run, to report its state, before the attach is complete.
    pub fn reports_state_first(&self) -> Result<bool> {
        Ok(self.get("cudbgResumeForAttachDetach")? != 0)
    }

    pub fn complete(&self) -> Result {
        self.set("cudbgIpcFlag", 1)
    }

    pub fn end(self, table: ApiTable, breakpoints: &BTreeSet<(u64, u64)>) -> Result {
        if !is_alive(self.pid as i32) {
            return Ok(());
        }
        if self.kills_on_detach {
            return self.kill();
        }
        let devices = 0..table.call(&call!(getNumDevices(out::<u32>()))).get::<u32>(0);
        // A thread that waits for an acknowledgement may hold the lock that detaching needs.
        drain_events(table);
        devices.clone().for_each(|device| drop(table.call(&call!(suspendDevice(device)))));
        // The session does not know of a fault that came after its last halt.
        if devices.clone().any(|device| !table.call(&exception_state(device)).faulted_sms().is_empty()) {
            return self.kill();
        }
        breakpoints.iter().for_each(|&(device, address)| drop(table.call(&call!(unsetBreakpoint(device, address)))));
        let will_report = self.ask_to_detach(table);
        devices.for_each(|device| drop(table.call(&call!(resumeDevice(device)))));
        let began = Instant::now();
        while will_report == Ok(true) && !drain_events(table) && is_alive(self.pid as i32) && began.elapsed() < TIMEOUT
        {
            std::thread::sleep(RETRY_INTERVAL);
        }
        let cleared = self.set("cudbgIpcFlag", 0);
        if is_alive(self.pid as i32) { will_report.and(cleared) } else { Ok(()) }
    }

    fn kill(&self) -> Result {
        kill(self.pid);
        Err(Error(format!("process {} was killed, since the driver would have hidden its fault from it", self.pid)))
    }

    /// Returns whether an event will say when the detach is complete.
    fn ask_to_detach(&self, table: ApiTable) -> Result<bool> {
        table.call(&call!(clearAttachState()));
        inject::call(self.pid, self.address("cudbgApiDetach")?)?;
        let work = self.get("cudbgResumeForAttachDetach")?;
        table.call(&call!(requestCleanupOnDetach(work)));
        self.set("cudbgDebuggerCapabilities", 0)?;
        self.set("cudbgDebuggerInitialized", 0)?;
        Ok(work != 0)
    }
}

/// Discards all events, and returns whether one of them said that the detach is complete.
fn drain_events(table: ApiTable) -> bool {
    let kinds = |queue: u32| {
        let next = || Some(table.call(&call!(getNextEvent(queue, out::<ApiEvent>()))).ok()?.get::<ApiEvent>(0).kind);
        std::iter::from_fn(next).take_while(|&kind| kind != 0).collect::<Vec<_>>()
    };
    let synchronous = kinds(SYNCHRONOUS_QUEUE);
    // This also covers events that the session has read and not yet acknowledged.
    table.call(&call!(acknowledgeSyncEvents()));
    [synchronous, kinds(ASYNCHRONOUS_QUEUE)].concat().contains(&event::DETACHED)
}
