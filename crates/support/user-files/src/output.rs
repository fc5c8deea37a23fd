//! Writes the files that users get. A file is replaced only once the new one is whole and on the disk, and keeps its
//! mode. Every error names the file.

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use tempfile::TempPath;
use warpstep_system::files::{self, FileStatus};

/// Linux follows at most this many symbolic links.
const MAX_LINKS: usize = 40;
/// This length leaves room for a temporary file's suffix within the 255 bytes that a name may have.
const MAX_STAGED_STEM: usize = 200;

/// A file that warpstep will write. Create it before the work, so that a bad name fails at once.
#[derive(Clone)]
pub struct OutputFile {
    /// The path as the user gave it.
    path: PathBuf,
    /// The regular file that the path leads to, which need not exist. It is `None` for a device or a pipe.
    file: Option<PathBuf>,
}

/// An output file while it is being written. Dropping it leaves the earlier file as it was.
pub struct StagedFile {
    output: OutputFile,
    file: File,
    temporary: Option<TempPath>,
}

/// Follows symbolic links, so that they stay links, to an absolute path. Stops at a descriptor such as `/dev/stdout`,
/// which stands for an open file and must not be replaced.
fn regular_file(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let (directory, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let directory = directory.canonicalize()?;
        path = directory.join(name);
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if found.is_symlink() && !directory.starts_with("/proc") => {
                path = directory.join(path.read_link()?)
            }
            Ok(found) => return Ok(found.is_file().then_some(path)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Some(path)),
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other("Too many levels of symbolic links"))
}

fn cannot_write(path: &Path, kind: io::ErrorKind, why: impl Display) -> io::Error {
    let remedy = if kind == io::ErrorKind::FileTooLarge { "; raise `ulimit -f`" } else { "" };
    io::Error::new(kind, format!("cannot write {}: {why}{remedy}", path.display()))
}

impl OutputFile {
    pub fn new(path: impl Into<PathBuf>) -> io::Result<OutputFile> {
        let path = path.into();
        let file = regular_file(&path).map_err(|error| match error.kind() {
            kind @ io::ErrorKind::IsADirectory => cannot_write(&path, kind, "it is a directory"),
            kind @ io::ErrorKind::NotFound => cannot_write(&path, kind, "its directory does not exist"),
            kind => cannot_write(&path, kind, error),
        })?;
        let output = OutputFile { path, file };
        if !output.is_stream() {
            output.begin()?;
        }
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a device or a pipe, where a second write adds to the first instead of replacing it.
    pub fn is_stream(&self) -> bool {
        self.file.is_none()
    }

    /// Fails if one of the inputs is this file, under whatever name.
    pub fn refuse_inputs(&self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> io::Result<()> {
        let identity = |path: &Path| path.is_file().then(|| FileStatus::of(path, true).ok())?.map(|it| it.identity());
        let Some(output) = identity(&self.path) else { return Ok(()) };
        match inputs.into_iter().find(|input| identity(input.as_ref()) == Some(output)) {
            Some(input) => Err(self.refusal(format_args!("it is the input {}", input.as_ref().display()))),
            None => Ok(()),
        }
    }

    /// Makes the error for a file that must not be replaced.
    pub fn refusal(&self, why: impl Display) -> io::Error {
        cannot_write(&self.path, io::ErrorKind::AlreadyExists, format_args!("{why}; choose another name"))
    }

    /// Starts a write, which takes effect at [`StagedFile::commit`].
    pub fn begin(&self) -> io::Result<StagedFile> {
        let (file, temporary) = match &self.file {
            // Appending keeps what `>> log` has in it.
            None => File::options().append(true).open(&self.path).map(|file| (file, None)),
            Some(target) => stage(target).map(|(file, path)| (file, Some(path))),
        }
        .map_err(|error| cannot_write(&self.path, error.kind(), error.kind()))?;
        Ok(StagedFile { output: self.clone(), file, temporary })
    }

    pub fn write(&self, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let mut staged = self.begin()?;
        staged.write_all(contents.as_ref())?;
        staged.commit()
    }

    /// Adds this file's name to an error from writing to [`StagedFile::file`].
    pub fn explain(&self, error: io::Error) -> io::Error {
        cannot_write(&self.path, error.kind(), error)
    }
}

/// Makes a file beside the target, with the target's owner and mode if it exists.
fn stage(target: &Path) -> io::Result<(File, TempPath)> {
    let old = fs::metadata(target).ok();
    if old.is_some() {
        // A rename would replace even a file that the user has made read-only.
        files::check_writable(target)?;
    }
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let mode = old.as_ref().map_or(0o666, files::mode);
    let (file, path) = files::temporary(mode)
        .prefix(&format!("{}.", &name[..name.floor_char_boundary(MAX_STAGED_STEM)]))
        .suffix(".partial")
        .tempfile_in(target.parent().unwrap_or(target))?
        .into_parts();
    if let Some(old) = old {
        files::try_copy_owner(&file, &old);
        files::try_set_mode(&file, mode);
    }
    Ok((file, path))
}

impl StagedFile {
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The temporary file's path. What has been written stays there if the process is killed.
    pub fn path(&self) -> &Path {
        self.temporary.as_deref().unwrap_or(&self.output.path)
    }

    /// Puts the new file in the place of the old.
    pub fn commit(self) -> io::Result<()> {
        let Some((temporary, target)) = self.temporary.zip(self.output.file.as_ref()) else { return Ok(()) };
        // Some file systems report a full disk only now.
        let replaced = self.file.sync_data().and_then(|()| Ok(temporary.persist(target)?));
        replaced.map_err(|error| self.output.explain(error))
    }

    /// Leaves the earlier file as it was, and keeps what has been written under the returned name.
    pub fn keep(self) -> io::Result<PathBuf> {
        self.temporary.map_or(Ok(self.output.path), |temporary| Ok(temporary.keep()?))
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).map_err(|error| self.output.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
