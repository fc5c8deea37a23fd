//! Memory that several of the program's processes share.
//!
//! Each process has an arena of its own, so each has a copy of such memory. A [`SharedFile`] holds the contents between
//! their turns on the virtual GPU. It is a file in memory, so Linux frees it once no process has it open.

use std::fs::File;
use std::io;
use warpstep_system::files::{FileExt, FileStatus};

/// The contents follow a header of this size.
const HEADER: u64 = 4096;

/// The 64-bit words of the header.
#[derive(Clone, Copy)]
pub enum HeaderField {
    Kind,
    Device,
    /// How often the contents have changed.
    Version,
    /// For an event, how often any process has recorded it.
    Records,
}

/// What a file stands for. The values are unlikely in any other file.
#[derive(Clone, Copy, PartialEq)]
pub enum SharedKind {
    Allocation = 0x7773_6801,
    PhysicalMemory,
    Pool,
    Event,
}

pub struct SharedFile {
    file: File,
    pub inode: u64,
    /// The size of the contents.
    pub size: u64,
}

impl SharedFile {
    /// Opens a descriptor of any process of this user.
    pub fn open(process: u32, descriptor: i32) -> io::Result<SharedFile> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        // Opening a pipe or a device by mistake could block or have effects.
        if !std::fs::metadata(&path)?.is_file() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        SharedFile::new(File::options().read(true).write(true).open(path)?)
    }

    fn new(file: File) -> io::Result<SharedFile> {
        let stamp = FileStatus::of_open(&file)?.stamp;
        Ok(SharedFile { file, inode: stamp.inode, size: stamp.size.saturating_sub(HEADER) })
    }

    pub fn get(&self, field: HeaderField) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, 8 * field as u64).map(|()| u64::from_le_bytes(bytes))
    }

    fn set(&self, field: HeaderField, value: u64) -> io::Result<()> {
        self.file.write_all_at(&value.to_le_bytes(), 8 * field as u64)
    }

    /// Takes the turn to use the contents, among GPUs that run side by side. Returns false if another has it.
    pub fn try_take_turn(&self) -> bool {
        self.file.try_lock().is_ok()
    }

    pub fn end_turn(&self) {
        let _ = self.file.unlock();
    }

    /// Notes a change of the contents, and returns their new version. Call this only in a turn.
    pub fn next_version(&self) -> io::Result<u64> {
        let version = self.get(HeaderField::Version)? + 1;
        self.set(HeaderField::Version, version).map(|()| version)
    }

    /// Adds 1 to a field, and returns the new value.
    pub fn increment(&self, field: HeaderField) -> io::Result<u64> {
        self.file.lock()?;
        let result = self.get(field).and_then(|old| self.set(field, old + 1).map(|()| old + 1));
        self.file.unlock().and(result)
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, HEADER + offset)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, HEADER + offset)
    }
}

/// Only the agent makes these files, and hands them on.
#[cfg(target_os = "linux")]
impl SharedFile {
    pub fn create(kind: SharedKind, device: u32, size: u64) -> io::Result<SharedFile> {
        let file = File::from(rustix::fs::memfd_create("warpstep-shared", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.set_len(HEADER + size)?;
        let shared = SharedFile::new(file)?;
        shared.set(HeaderField::Kind, kind as u64)?;
        shared.set(HeaderField::Device, device.into())?;
        Ok(shared)
    }

    pub fn descriptor(&self) -> i32 {
        std::os::fd::AsRawFd::as_raw_fd(&self.file)
    }

    pub fn duplicate(&self) -> io::Result<std::os::fd::OwnedFd> {
        self.file.try_clone().map(Into::into)
    }
}
