//! The standard streams and the console on Windows.
//!
//! Invariant: each call gets an open handle, and buffers of the sizes that it is told.
#![allow(unsafe_code)]

use super::check;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::windows::io::{AsHandle, AsRawHandle, IntoRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use windows_sys::Win32::System::{Console as console, Pipes::PeekNamedPipe};

pub const HAS_TERMINAL_DEVICES: bool = false;
/// A pipe cannot be waited for, so it is looked at this often.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn standard() -> io::Result<[File; 3]> {
    let duplicate = |stream: &dyn AsHandle| stream.as_handle().try_clone_to_owned().map(File::from);
    Ok([duplicate(&io::stdin())?, duplicate(&io::stdout())?, duplicate(&io::stderr())?])
}

pub fn open_terminal(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

pub fn terminal_size(file: &File) -> Option<(u16, u16)> {
    let mut screen = console::CONSOLE_SCREEN_BUFFER_INFO::default();
    // SAFETY: the module's invariant.
    check(unsafe { console::GetConsoleScreenBufferInfo(file.as_raw_handle(), &mut screen) }).ok()?;
    let window = screen.srWindow;
    Some(((window.Bottom - window.Top + 1) as u16, (window.Right - window.Left + 1) as u16))
}

pub fn is_in_background(_: &File) -> bool {
    false
}

pub fn peek_pipe(pipe: &File, block: &mut [u8]) -> io::Result<usize> {
    let (mut count, start, size) = (0, block.as_mut_ptr().cast(), block.len() as u32);
    // SAFETY: the module's invariant.
    check(unsafe { PeekNamedPipe(pipe.as_raw_handle(), start, size, &mut count, null_mut(), null_mut()) })?;
    Ok(count as usize)
}

/// The console's queue also holds the releases of keys, and changes of the focus.
fn has_typed_key(input: &File) -> bool {
    let (mut events, mut count) = ([console::INPUT_RECORD::default(); 64], 0);
    // SAFETY: the module's invariant. An event's type says which member of its union it has.
    unsafe {
        console::PeekConsoleInputW(input.as_raw_handle(), events.as_mut_ptr(), events.len() as u32, &mut count);
        let keys = events[..count as usize].iter().filter(|it| u32::from(it.EventType) == console::KEY_EVENT);
        keys.map(|it| it.Event.KeyEvent).any(|key| key.bKeyDown != 0 && key.uChar.UnicodeChar != 0)
    }
}

/// A read from a file, or from a pipe that has ended, never blocks.
pub fn has_input(input: &File, timeout: Duration) -> bool {
    let has_any =
        || if input.is_terminal() { has_typed_key(input) } else { !matches!(peek_pipe(input, &mut [0]), Ok(0)) };
    let began = Instant::now();
    while !has_any() {
        if began.elapsed() >= timeout {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

/// The console would read bytes in its own code page, so it gets them through the standard library, as text.
pub fn write_all(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let write_text = |mut console: Box<dyn Write>| {
        console.write_all(String::from_utf8_lossy(bytes).as_bytes()).and_then(|()| console.flush())
    };
    match (file.is_terminal(), io::stdout().is_terminal()) {
        (false, _) => file.write_all(bytes),
        (true, true) => write_text(Box::new(io::stdout())),
        (true, false) => write_text(Box::new(io::stderr())),
    }
}

struct NonBlockingPipe(File);

impl Read for NonBlockingPipe {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if has_input(&self.0, Duration::ZERO) { self.0.read(bytes) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }
}

pub fn capture() -> io::Result<([impl Read + Send; 2], impl Fn() + Send)> {
    // SAFETY: the module's invariant. The handle is never closed.
    let set = |stream, handle: OwnedHandle| check(unsafe { console::SetStdHandle(stream, handle.into_raw_handle()) });
    let capture = |stream| {
        let (reader, writer) = io::pipe()?;
        set(stream, writer.into()).map(|()| NonBlockingPipe(OwnedHandle::from(reader).into()))
    };
    set(console::STD_INPUT_HANDLE, File::open("NUL")?.into())?;
    let readers = [capture(console::STD_OUTPUT_HANDLE)?, capture(console::STD_ERROR_HANDLE)?];
    Ok((readers, || std::thread::sleep(POLL_INTERVAL)))
}
