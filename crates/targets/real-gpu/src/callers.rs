//! Which host code made a launch. The thread waits in the driver until we acknowledge its launch, and meanwhile the agent
//! answers `SIGURG` by adding that thread's return addresses to the file of the announcement.
//!
//! Invariant: the one unsafe call only sends a signal, which a program without our handler ignores.
#![allow(unsafe_code)]

use rustc_hash::FxHashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_millis(200);
/// After this many, the program is taken to use the signal itself.
const MAX_SILENCES: u32 = 3;
/// Where an ELF header has its type, and the type of a file that is loaded at its own addresses.
const TYPE_OFFSET: u64 = 16;
const FIXED_EXECUTABLE: u8 = 2;

/// Each return address as its file gives it, innermost first.
pub type Stack = Rc<[(String, u64)]>;

pub struct Callers {
    file: File,
    announcement_size: u64,
    silences: u32,
    known: FxHashMap<Vec<u8>, Stack>,
}

impl Callers {
    pub fn new(file: File) -> std::io::Result<Callers> {
        Ok(Callers { announcement_size: file.metadata()?.len(), file, silences: 0, known: FxHashMap::default() })
    }

    pub fn ask(&mut self, pid: u32, thread: u32) -> Option<Stack> {
        if self.silences == MAX_SILENCES {
            return None;
        }
        self.file.set_len(self.announcement_size).ok()?;
        // SAFETY: see the module's invariant.
        unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGURG) };
        let began = Instant::now();
        let mut answer = [0; 1024];
        while began.elapsed() < PATIENCE {
            if let size @ 1.. = self.file.read_at(&mut answer, self.announcement_size).ok()? {
                self.silences = 0;
                let addresses = &answer[..size];
                let stack = self.known.entry(addresses.into()).or_insert_with(|| locate(pid, addresses));
                return Some(stack.clone());
            }
            std::thread::yield_now();
        }
        self.silences += 1;
        None
    }
}

/// Keeps what lies outside the driver's call; nothing, if the thread is in none.
fn locate(pid: u32, addresses: &[u8]) -> Stack {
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
    all[driver.map_or(all.len(), |driver| driver + 1)..].into()
}
