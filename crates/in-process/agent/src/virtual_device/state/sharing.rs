//! Memory and events that processes share. Each such thing has a [`SharedFile`], which the other process finds through
//! a handle or a file descriptor.

use super::event::{EventState, INTERPROCESS, LastRecord};
use super::thread::CURRENT_DEVICE;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use std::collections::BTreeMap;
use std::os::fd::IntoRawFd;
use std::sync::Arc;
use warpstep_agent_protocol::sharing::{HeaderField, SharedFile, SharedKind};
use warpstep_agent_protocol::{
    AgentQuery, CudaError, DeviceCommand, HostEvent, MemoryKind, Rows, StreamId, StreamWork, ValueTest, ValueWait,
    WaitTarget,
};

/// A shared event is this many words of device memory. Each record writes its number to the next word, so records in
/// different streams may end in any order.
const EVENT_WORDS: u64 = 64;

/// The 64 bytes that CUDA has for a memory handle, an event handle or a pool's pointer.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct IpcHandle {
    process: u32,
    descriptor: i32,
    inode: u64,
    /// The inode of its pool's file, or 0.
    pub pool: u64,
    unused: [u64; 5],
}

struct SharedAllocation {
    file: Arc<SharedFile>,
    /// How often this process has opened it. It is 0 in the process that allocated it.
    opened: u32,
}

#[derive(Clone, Copy)]
struct SharedEvent {
    words: u64,
    /// The latest record that the host has asked about, with a stream that waits for it.
    watched: Option<(u64, StreamId)>,
}

#[derive(Default)]
pub struct Sharing {
    allocations: BTreeMap<u64, SharedAllocation>,
    events: BTreeMap<u64, SharedEvent>,
}

impl IpcHandle {
    fn of(file: &SharedFile) -> IpcHandle {
        let process = std::process::id();
        IpcHandle { process, descriptor: file.descriptor(), inode: file.inode, ..IpcHandle::default() }
    }

    fn open(self, kind: SharedKind) -> CudaResult<(SharedFile, u32)> {
        if self.process == std::process::id() {
            return Err(CudaError::InvalidContext);
        }
        let opened = open(self.process, self.descriptor, kind).ok().filter(|(file, _)| file.inode == self.inode);
        opened.ok_or(if self.process == 0 { CudaError::InvalidValue } else { CudaError::InvalidResourceHandle })
    }
}

/// Returns the file and the device that it belongs to.
pub fn open(process: u32, descriptor: i32, kind: SharedKind) -> CudaResult<(SharedFile, u32)> {
    let file = SharedFile::open(process, descriptor).map_err(|_| CudaError::InvalidValue)?;
    match (file.get(HeaderField::Kind), file.get(HeaderField::Device)) {
        (Ok(found), Ok(device)) if found == kind as u64 => Ok((file, device as u32)),
        _ => Err(CudaError::InvalidValue),
    }
}

pub fn create(kind: SharedKind, device: u32, size: u64) -> CudaResult<Arc<SharedFile>> {
    SharedFile::create(kind, device, size).map(Arc::new).map_err(|_| CudaError::MemoryAllocation)
}

/// Returns a descriptor that the program is to close.
pub fn export(file: &SharedFile) -> CudaResult<i32> {
    file.duplicate().map(IntoRawFd::into_raw_fd).map_err(|_| CudaError::MemoryAllocation)
}

impl Sharing {
    pub(super) fn is_used(&self) -> bool {
        !self.allocations.is_empty()
    }

    pub(super) fn forget(&mut self, address: u64) {
        self.allocations.remove(&address);
    }

    pub(super) fn is_shared_event(&self, event: u64) -> bool {
        self.events.contains_key(&event)
    }

    fn event_file(&self, event: u64) -> CudaResult<(u64, &SharedFile)> {
        let words = self.events.get(&event).ok_or(CudaError::InvalidResourceHandle)?.words;
        Ok((words, &self.allocations.get(&words).ok_or(CudaError::InvalidResourceHandle)?.file))
    }
}

fn word_of_record(words: u64, record: u64) -> Rows {
    Rows::single(words + record % EVENT_WORDS * 8, 8)
}

impl CudaState {
    fn tie(&mut self, address: u64, file: Arc<SharedFile>, is_source: bool) -> CudaResult {
        if !self.transport.query::<bool>(AgentQuery::Share { address, descriptor: file.descriptor(), is_source }) {
            return Err(CudaError::MemoryAllocation);
        }
        self.sharing.allocations.insert(address, SharedAllocation { file, opened: (!is_source).into() });
        Ok(())
    }

    /// Shares an allocation of the program's through a file, whose contents it takes unless it is the source.
    pub(super) fn share(&mut self, address: u64, file: Arc<SharedFile>, is_source: bool) -> CudaResult {
        self.report(|_| HostEvent::Shared(Rows::single(address, file.size)));
        self.tie(address, file, is_source)
    }

    /// Returns the handle of the allocation around an address. Memory from a pool has functions of its own.
    pub fn export_memory(&mut self, address: u64, is_pooled: bool) -> CudaResult<IpcHandle> {
        let (start, allocation) = self.allocation_containing(address, 1).ok_or(CudaError::InvalidValue)?;
        let pool = self.memory.pooled.get(&start).and_then(|pool| self.pools.get(pool));
        let pool_inode = pool.and_then(|pool| pool.file.as_ref()).map(|file| file.inode);
        let is_exportable = if is_pooled { pool_inode.is_some() } else { pool.is_none() };
        let is_plain = self.memory.live.contains_key(&start) && !self.virtual_memory.is_mapped(start);
        if allocation.kind != MemoryKind::Device || !is_exportable || !is_plain {
            return Err(CudaError::InvalidValue);
        }
        if !self.sharing.allocations.contains_key(&start) {
            self.share(start, create(SharedKind::Allocation, allocation.device, allocation.size)?, true)?;
        }
        Ok(IpcHandle { pool: pool_inode.unwrap_or(0), ..IpcHandle::of(&self.sharing.allocations[&start].file) })
    }

    pub fn import_memory(&mut self, handle: IpcHandle) -> CudaResult<u64> {
        let (file, owner) = handle.open(SharedKind::Allocation)?;
        let mut known = self.sharing.allocations.iter_mut();
        if let Some((&address, shared)) = known.find(|(_, shared)| shared.file.inode == file.inode) {
            shared.opened += 1;
            return Ok(address);
        }
        let device = CURRENT_DEVICE.replace(self.check_device(owner as i32)?);
        let address = self.allocate(file.size, MemoryKind::Device);
        CURRENT_DEVICE.set(device);
        if device != owner {
            self.command(DeviceCommand::SetPeerAccess { device, peer: owner, enabled: true });
        }
        self.share(address?, file.into(), false).and(address)
    }

    pub fn export_event(&mut self, event: u64) -> CudaResult<IpcHandle> {
        let EventState { device, flags, last_record } = self.event(event)?;
        if flags & INTERPROCESS == 0 {
            return Err(CudaError::InvalidResourceHandle);
        }
        if !self.sharing.is_shared_event(event) {
            self.tie_event(event, create(SharedKind::Event, device, 8 * EVENT_WORDS)?, true)?;
            // The other process must be able to wait for a record that came before the handle.
            if last_record == LastRecord::InStream {
                let stream = self.new_stream(device);
                self.enqueue(stream, StreamWork::WaitEvent(event));
                self.signal_shared_event(event, stream)?;
            }
        }
        self.sharing.event_file(event).map(|(_, file)| IpcHandle::of(file))
    }

    pub fn import_event(&mut self, handle: IpcHandle) -> CudaResult<u64> {
        let (file, _) =
            if handle.process == 0 { Err(CudaError::MapBufferObjectFailed) } else { handle.open(SharedKind::Event) }?;
        let event = self.add_event(INTERPROCESS | super::event::DISABLE_TIMING);
        self.tie_event(event, file.into(), false).map(|()| event)
    }

    fn tie_event(&mut self, event: u64, file: Arc<SharedFile>, is_source: bool) -> CudaResult {
        let words = self.allocate(file.size, MemoryKind::Device)?;
        self.sharing.events.insert(event, SharedEvent { words, watched: None });
        self.tie(words, file, is_source)
    }

    pub(super) fn signal_shared_event(&mut self, event: u64, stream: StreamId) -> CudaResult {
        let (words, file) = self.sharing.event_file(event)?;
        let record = file.increment(HeaderField::Records).map_err(|_| CudaError::InvalidResourceHandle)?;
        self.fill(word_of_record(words, record), &record.to_le_bytes(), stream);
        Ok(())
    }

    /// The wait for the latest record that any process has made.
    pub(super) fn shared_event_wait(&self, event: u64) -> CudaResult<ValueWait> {
        let (words, file) = self.sharing.event_file(event)?;
        let value = file.get(HeaderField::Records).map_err(|_| CudaError::InvalidResourceHandle)?;
        Ok(ValueWait { word: word_of_record(words, value), test: ValueTest::AtLeast, value })
    }

    /// What the host must wait for, to wait for an event.
    pub fn event_target(&mut self, event: u64) -> CudaResult<WaitTarget> {
        let Some(&shared) = self.sharing.events.get(&event) else { return Ok(WaitTarget::Event(event)) };
        let wait = self.shared_event_wait(event)?;
        if let Some((_, stream)) = shared.watched.filter(|&(record, _)| record == wait.value) {
            return Ok(WaitTarget::Stream(stream));
        }
        let stream = self.new_stream(self.event(event)?.device);
        self.enqueue(stream, StreamWork::WaitValue(wait));
        self.sharing.events.insert(event, SharedEvent { watched: Some((wait.value, stream)), ..shared });
        Ok(WaitTarget::Stream(stream))
    }
}

impl LockedState<'_> {
    pub fn close_memory(&mut self, address: u64) -> CudaResult {
        let shared = self.sharing.allocations.get_mut(&address).filter(|shared| shared.opened > 0);
        let opened = &mut shared.ok_or(CudaError::InvalidValue)?.opened;
        *opened -= 1;
        if *opened == 0 { self.free(address, false) } else { Ok(()) }
    }

    /// Queued work may still use the words of a shared event, so this waits for that.
    pub fn unshare_event(&mut self, event: u64) -> CudaResult {
        self.sharing.events.remove(&event).map_or(Ok(()), |shared| self.free(shared.words, false))
    }
}
