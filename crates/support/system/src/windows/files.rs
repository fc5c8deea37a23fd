//! Files on Windows, which have no modes and no owner that a new file must be given.
#![allow(unsafe_code)]

use super::check;
use crate::files::{FileStamp, FileStatus};
use std::ffi::{OsStr, OsString};
/// The user's folders are private already, and a new one inherits that.
pub use std::fs::create_dir_all as create_private_folder;
use std::fs::{File, Metadata};
use std::io::{self, Read};
pub use std::os::windows::fs::symlink_file as symlink;
use std::os::windows::fs::{FileExt as _, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::Path;
use windows_sys::Win32::Storage::FileSystem as windows;

/// Windows counts tenths of microseconds since 1601.
fn since_1970(ticks: i64) -> (i64, i64) {
    const PER_SECOND: i64 = 10_000_000;
    (ticks / PER_SECOND - 11_644_473_600, ticks % PER_SECOND * 100)
}

impl FileStatus {
    pub fn of_open(file: &File) -> io::Result<FileStatus> {
        let mut about = windows::BY_HANDLE_FILE_INFORMATION::default();
        let mut times = windows::FILE_BASIC_INFO::default();
        let (handle, size) = (file.as_raw_handle(), size_of_val(&times) as u32);
        // SAFETY: the handle is open, and each structure is the one that its call fills in.
        unsafe {
            check(windows::GetFileInformationByHandle(handle, &mut about))?;
            check(windows::GetFileInformationByHandleEx(
                handle,
                windows::FileBasicInfo,
                (&raw mut times).cast(),
                size,
            ))?;
        }
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let stamp = FileStamp {
            inode: join(about.nFileIndexHigh, about.nFileIndexLow),
            size: join(about.nFileSizeHigh, about.nFileSizeLow),
            modified: since_1970(times.LastWriteTime),
            // FAT keeps no time of change.
            changed: since_1970(if times.ChangeTime == 0 { times.LastWriteTime } else { times.ChangeTime }),
        };
        Ok(FileStatus { device: about.dwVolumeSerialNumber.into(), stamp })
    }

    pub fn of(path: &Path, follows_link: bool) -> io::Result<FileStatus> {
        let link = if follows_link { 0 } else { windows::FILE_FLAG_OPEN_REPARSE_POINT };
        let mut options = File::options();
        options.access_mode(windows::FILE_READ_ATTRIBUTES).custom_flags(windows::FILE_FLAG_BACKUP_SEMANTICS | link);
        FileStatus::of_open(&options.open(path)?)
    }
}

/// Unlike Unix's, these move the file's position.
pub trait FileExt {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_read(&mut bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        (self.seek_write(bytes, offset)? == bytes.len()).then_some(()).ok_or(io::ErrorKind::WriteZero.into())
    }
}

pub fn mode(_: &Metadata) -> u32 {
    0o666
}

pub fn try_set_mode(_: &File, _: u32) {}

pub fn try_copy_owner(_: &File, _: &Metadata) {}

/// Only its contents tell that a file is a Linux program or a script.
pub fn is_executable(path: &Path) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (&start == b"\x7fELF" || start.starts_with(b"#!"))
}

pub fn check_writable(path: &Path) -> io::Result<()> {
    File::options().write(true).open(path).map(drop)
}

pub fn temporary<'a>(_: u32) -> tempfile::Builder<'a, 'a> {
    tempfile::Builder::new()
}

/// A colon names a drive or a stream, `NUL` a device, and a last dot or space is dropped.
pub fn is_plain_name(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    let stem = name.split('.').next().unwrap_or_default().trim_end();
    let is_port = stem.chars().count() == 4
        && (stem.starts_with("COM") || stem.starts_with("LPT"))
        && stem.ends_with(char::is_numeric);
    let is_device = is_port || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem);
    !is_device && !name.ends_with(['.', ' ']) && !name.contains(|it: char| it < ' ' || r#"<>:"\|?*"#.contains(it))
}

pub fn text_from_bytes(bytes: &[u8]) -> OsString {
    String::from_utf8_lossy(bytes).into_owned().into()
}
