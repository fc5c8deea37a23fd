//! Keeps each process's copy of shared memory up to date.
//!
//! Only one of those processes uses the virtual GPU at a time. It publishes its changes to the shared files before another
//! has a turn, and that one adopts them as logged writes. So each machine is still a function of its own log. Processes
//! that have servers of their own take their turns by locking the files.

use super::ProcessEvent;
use super::client::ClientProcess;
use crate::timeline::LoggedAction;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::sharing::{HeaderField, SharedFile};

/// Copies are compared in pieces of this size, which a recording stores whole.
const PIECE: u64 = 64 << 10;
const LONGEST_TURN: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_micros(100);

struct SharedRange {
    file: SharedFile,
    /// The version of the file that this copy has.
    version: Option<u64>,
}

#[derive(Default)]
pub struct SharedMemory {
    ranges: BTreeMap<u64, SharedRange>,
    /// If one server has all processes: how often any has published a change, and that count when this one last looked.
    pub publications: Option<Rc<Cell<u64>>>,
    seen: u64,
    is_ahead: bool,
    /// Otherwise: since when this one has held the files' locks, and when it last gave them up.
    turn_began: Option<Instant>,
    turn_ended: Option<Instant>,
}

impl SharedRange {
    /// Calls `visit` with the offset of each piece in which the arena and the file differ, and with the bytes of both.
    fn compare(
        &self,
        arena: &Arena,
        address: u64,
        mut visit: impl FnMut(u64, &[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut own = Vec::new();
        let mut shared = Vec::new();
        for offset in (0..self.file.size).step_by(PIECE as usize) {
            let size = PIECE.min(self.file.size - offset) as usize;
            own.resize(size, 0);
            shared.resize(size, 0);
            arena.read_sparse(address + offset, &mut own);
            self.file.read(offset, &mut shared)?;
            if own != shared {
                visit(offset, &own, &shared)?;
            }
        }
        Ok(())
    }
}

impl SharedMemory {
    pub fn is_used(&self) -> bool {
        !self.ranges.is_empty()
    }

    pub fn note_work(&mut self) {
        self.is_ahead = self.is_used();
    }

    /// Whether this process may have changes that it has not published.
    pub fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    pub fn is_behind(&self) -> bool {
        match &self.publications {
            Some(publications) => self.is_used() && self.seen != publications.get(),
            None => self.ranges.values().any(|range| range.file.get(HeaderField::Version).ok() != range.version),
        }
    }
}

impl ClientProcess {
    pub fn share(&mut self, address: u64, descriptor: i32, is_source: bool) -> io::Result<()> {
        let file = SharedFile::open(self.pid as u32, descriptor)?;
        if !arena::DEVICE.contains(&address) || file.size > arena::DEVICE.end - address {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.end_shared_turn();
        self.shared.ranges.insert(address, SharedRange { file, version: None });
        if is_source { self.publish(address) } else { self.adopt(address) }
    }

    /// Call this before an allocation is freed.
    pub fn unshare(&mut self, address: u64) {
        let result = self.publish(address);
        self.shared.ranges.remove(&address);
        self.note_sharing_failure(result);
    }

    /// Returns whether the process may use its shared memory now. If not, this has waited a moment.
    pub fn take_shared_turn(&mut self) -> bool {
        if self.shared.turn_began.is_some_and(|began| began.elapsed() > LONGEST_TURN) {
            self.end_shared_turn();
        }
        let shared = &mut self.shared;
        if shared.publications.is_some() || !shared.is_used() || shared.turn_began.is_some() {
            return true;
        }
        // One allocation may be shared at two addresses, and its second lock would wait for its first.
        let files: BTreeMap<_, _> = shared.ranges.values().map(|range| (range.file.inode, &range.file)).collect();
        let has_let_others = shared.turn_ended.is_none_or(|ended| ended.elapsed() > 2 * RETRY_DELAY);
        if has_let_others && files.values().all(|file| file.try_take_turn()) {
            shared.turn_began = Some(Instant::now());
            return true;
        }
        files.values().for_each(|file| file.end_turn());
        std::thread::sleep(RETRY_DELAY);
        false
    }

    /// The turn goes on while the program is halfway through a copy.
    pub fn end_shared_turn(&mut self) {
        if self.waits.transfer.is_none() && self.shared.turn_began.take().is_some() {
            self.publish_changes();
            self.shared.ranges.values().for_each(|range| range.file.end_turn());
            self.shared.turn_ended = Some(Instant::now());
        }
    }

    pub fn publish_changes(&mut self) {
        if std::mem::take(&mut self.shared.is_ahead) {
            self.for_each_shared_range(ClientProcess::publish);
        }
    }

    pub fn adopt_changes(&mut self) {
        if self.shared.is_behind() {
            self.shared.seen = self.shared.publications.as_ref().map_or(0, |publications| publications.get());
            self.for_each_shared_range(ClientProcess::adopt);
        }
    }

    fn for_each_shared_range(&mut self, action: fn(&mut ClientProcess, u64) -> io::Result<()>) {
        let addresses: Vec<_> = self.shared.ranges.keys().copied().collect();
        let result = addresses.into_iter().try_for_each(|address| action(self, address));
        self.note_sharing_failure(result);
    }

    fn note_sharing_failure(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.had_unsupported_kernel = true;
            self.gaps.push(format!("memory that processes share could not be kept up to date: {error}"));
        }
    }

    fn publish(&mut self, address: u64) -> io::Result<()> {
        let Some(range) = self.shared.ranges.get_mut(&address) else { return Ok(()) };
        let mut has_changed = range.version.is_none();
        range.compare(self.timeline.machine.arena(), address, |offset, own, _| {
            has_changed = true;
            range.file.write(offset, own)
        })?;
        if has_changed {
            range.version = Some(range.file.next_version()?);
            self.shared.publications.iter().for_each(|publications| publications.update(|count| count + 1));
        }
        Ok(())
    }

    fn adopt(&mut self, address: u64) -> io::Result<()> {
        let Some(range) = self.shared.ranges.get_mut(&address) else { return Ok(()) };
        let version = range.file.get(HeaderField::Version)?;
        if range.version.replace(version) == Some(version) {
            return Ok(());
        }
        let mut writes = Vec::new();
        range.compare(self.timeline.machine.arena(), address, |offset, _, shared| {
            writes.push((address + offset, shared.to_vec()));
            Ok(())
        })?;
        for (address, bytes) in writes {
            self.notify_listener(ProcessEvent::HostWrite(address, &bytes));
            let _ = self.timeline.perform(LoggedAction::HostWrite(address, bytes));
        }
        Ok(())
    }
}
