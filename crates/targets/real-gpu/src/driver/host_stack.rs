//! Finds the host code that made a launch. The launching thread waits in the driver until we acknowledge its launch. We
//! send it `SIGURG`, and the agent's handler appends the thread's return addresses and Python frames to the announcement file.
//!
//! Invariant: the one unsafe call only sends a signal, which a program without our handler ignores.
#![allow(unsafe_code)]

use crate::transport::HostStack;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::python_stack;

const TIMEOUT: Duration = Duration::from_millis(200);
/// After this many unanswered signals, we assume that the program has its own handler, and stop sending them.
const MAX_TIMEOUTS: u32 = 3;
/// The offset of the type in an ELF header.
const TYPE_OFFSET: u64 = 16;
/// The ELF type of an executable that is loaded at the addresses in its file.
const FIXED_EXECUTABLE: u8 = 2;

pub struct HostStackSampler {
    file: File,
    announcement_size: u64,
    timeouts: u32,
    /// The stacks that were seen before, by their raw addresses.
    resolved: FxHashMap<Vec<u8>, HostStack>,
}

impl HostStackSampler {
    pub fn new(file: File) -> std::io::Result<HostStackSampler> {
        Ok(HostStackSampler {
            announcement_size: file.metadata()?.len(),
            file,
            timeouts: 0,
            resolved: FxHashMap::default(),
        })
    }

    pub fn sample(&mut self, pid: u32, thread: u32) -> Option<HostStack> {
        if self.timeouts == MAX_TIMEOUTS {
            return None;
        }
        self.file.set_len(self.announcement_size).ok()?;
        // SAFETY: see the module's invariant.
        unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGURG) };
        let began = Instant::now();
        let mut answer = [0; 2 * python_stack::MAX_BYTES];
        while began.elapsed() < TIMEOUT {
            if let size @ 1.. = self.file.read_at(&mut answer, self.announcement_size).ok()? {
                self.timeouts = 0;
                let addresses = &answer[..size];
                let stack = self.resolved.entry(addresses.into()).or_insert_with(|| resolve(pid, addresses));
                return Some(stack.clone());
            }
            std::thread::yield_now();
        }
        self.timeouts += 1;
        None
    }
}

/// Maps raw addresses to files. It keeps only the frames outside the driver's call, and none if the thread is not in
/// one.
fn resolve(pid: u32, answer: &[u8]) -> HostStack {
    let (addresses, python) = answer.split_at(answer.len().min(8 * python_stack::NATIVE_FRAMES));
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let mapping = |line| {
        let (start, end) = str::split(line, ' ').next()?.split_once('-')?;
        Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, &line[line.find('/')?..]))
    };
    let mappings: Vec<_> = maps.lines().filter_map(mapping).collect();
    let in_file = |address: u64| {
        let &(_, path) = mappings.iter().find(|(range, _)| range.contains(&address))?;
        let base = mappings.iter().find(|&&(_, other)| other == path)?.0.start;
        let mut kind = [0];
        File::open(path).ok()?.read_exact_at(&mut kind, TYPE_OFFSET).ok()?;
        Some((path.to_string(), if kind == [FIXED_EXECUTABLE] { address } else { address - base }))
    };
    let all: Vec<_> = addresses.as_chunks().0.iter().filter_map(|&word| in_file(u64::from_ne_bytes(word))).collect();
    let driver = all.iter().rposition(|(path, _)| path.contains("/libcuda.so"));
    python_stack::splice(all[driver.map_or(all.len(), |driver| driver + 1)..].to_vec(), python).into()
}
