//! This process's standard streams, and terminals.

pub use super::kernel::peek_pipe;
pub use crate::sockets::is_readable as has_input;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty;
use rustix::termios::{self, OptionalActions};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

/// Whether a program can be given a terminal by the name of its device.
pub const HAS_TERMINAL_DEVICES: bool = true;

/// Duplicates standard input, output and error.
pub fn standard() -> io::Result<[File; 3]> {
    let duplicate = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    Ok([duplicate(&io::stdin())?, duplicate(&io::stdout())?, duplicate(&io::stderr())?])
}

/// Opens a terminal without making it this process's controlling terminal.
pub fn open_terminal(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Returns warpstep's end and the program's end of a terminal that passes all bytes through unchanged.
pub fn raw_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = open_terminal("/dev/ptmx".as_ref())?;
    pty::grantpt(&ours).and(pty::unlockpt(&ours))?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(pty::ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    let mut settings = termios::tcgetattr(&theirs)?;
    settings.make_raw();
    termios::tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    Ok((ours.into(), theirs))
}

/// The rows and columns, if it is a terminal.
pub fn terminal_size(file: &File) -> Option<(u16, u16)> {
    termios::tcgetwinsize(file).ok().map(|size| (size.ws_row, size.ws_col))
}

/// Whether reading would stop this process, as it does a job in a terminal's background.
pub fn is_in_background(input: &File) -> bool {
    termios::tcgetpgrp(input).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Also waits if another process has made the file non-blocking.
pub fn write_all(file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Empties standard input, and returns readers for what is printed to the two outputs from now on. They never block.
/// The function waits until there may be something to read.
pub fn capture() -> io::Result<([impl Read + Send; 2], impl Fn() + Send)> {
    // A C program writes each line at once to a terminal, but would buffer its output to a pipe.
    let (output, output_writer) = raw_terminal()?;
    let (errors, errors_writer) = io::pipe()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(output_writer)?;
    rustix::stdio::dup2_stderr(errors_writer)?;
    let watched = [output.try_clone()?, errors.as_fd().try_clone_to_owned()?];
    watched.iter().try_for_each(|stream| rustix::io::ioctl_fionbio(stream, true))?;
    let wait = move || _ = poll(&mut watched.each_ref().map(|stream| PollFd::new(stream, PollFlags::IN)), None);
    Ok(([output, errors.into()].map(File::from), wait))
}
