//! Applies a job's changes to the user's directory.
//!
//! The server is not trusted. It cannot write outside that directory, and cannot replace a file that has changed here
//! since the job began.

use super::ClientLink;
use super::backups::Backups;
use super::upload::progress_bar;
use crate::paths::{self, FileToSend, RESERVED_FOLDER};
use crate::protocol::{FileChange, JobSpec, ServerMessage, WantedFiles};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use warpstep_system::files::{self, FileStamp, FileStatus, symlink};
use warpstep_user_files::{OutputFile, StagedFile};

/// How many files that do not come back are named.
const MAX_MISSING_SHOWN: usize = 10;

/// Where a job's files go.
#[derive(Clone, Default)]
pub struct DownloadDestination {
    /// The user's directory, with no link in its path.
    pub root: PathBuf,
    /// The files that options name, by their names on the server. Only these may lie outside the root.
    pub outputs: Vec<(String, OutputFile)>,
    /// The folder for copies of replaced files.
    pub backups: Option<PathBuf>,
}

/// Why a change is not made.
enum ChangeError {
    /// A rule forbids it. That is a failure only if the user asked for the file.
    Forbidden(anyhow::Error),
    Failed(anyhow::Error),
}

impl From<io::Error> for ChangeError {
    fn from(error: io::Error) -> ChangeError {
        ChangeError::Failed(error.into())
    }
}

/// The seconds and nanoseconds of a file's last change. Unlike its modification time, no program can set that back.
type ChangeTime = (i64, i64);

/// The current time by the clock of the folder's file system. On a network that may differ from this machine's.
fn now_in(folder: &Path) -> ChangeTime {
    let by_local_clock = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    match tempfile::tempfile_in(folder).and_then(|file| FileStatus::of_open(&file)) {
        Ok(status) => status.stamp.changed,
        Err(_) => (by_local_clock.as_secs() as i64, by_local_clock.subsec_nanos().into()),
    }
}

fn have_same_contents(first: &Path, second: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().map(|metadata| metadata.len());
    let hash = |path: &Path| Some(blake3::Hasher::new().update_reader(File::open(path).ok()?).ok()?.finalize());
    size(first) == size(second) && hash(first).is_some_and(|first| Some(first) == hash(second))
}

/// The first of `NAME.remote`, `NAME.remote2` and so on that does not exist.
fn unused_name(path: &Path) -> PathBuf {
    let mut other = path.with_added_extension("remote");
    for number in 2.. {
        if other.symlink_metadata().is_err() {
            break;
        }
        other = path.with_added_extension(format!("remote{number}"));
    }
    other
}

/// Replaces control characters, so that text from the server cannot send commands to the user's terminal.
fn printable(text: impl std::fmt::Display) -> String {
    text.to_string().replace(char::is_control, "?")
}

pub struct Downloader {
    destination: DownloadDestination,
    wanted: WantedFiles,
    start_time: ChangeTime,
    /// Whether the files come from an earlier session. What has changed here since then is unknown.
    is_recovery: bool,
    /// The inode of each path that was sent under its own name.
    sent_inodes: HashMap<PathBuf, u64>,
    /// The names under which paths outside the root were sent.
    outside_names: HashSet<PathBuf>,
    backups: Option<Backups>,
    change_count: u32,
    /// The numbers of the changes that were not made.
    declined: Vec<u32>,
    missing_count: usize,
    warn: fn(String),
    /// Whether something that the user asked for is missing, or a write has failed.
    pub has_failed: bool,
}

impl Downloader {
    /// Call this before the files are read for sending, so that every later change to them is noticed.
    pub fn begin(
        destination: DownloadDestination,
        spec: &JobSpec,
        files: &[FileToSend],
        warn: fn(String),
    ) -> Downloader {
        let root = &destination.root;
        let start_time = now_in(root);
        let mut sent_inodes = HashMap::new();
        let mut outside_names = HashSet::new();
        for FileToSend { entry, from } in files {
            let name = PathBuf::from(&entry.path);
            if root.join(from) == root.join(&name) {
                sent_inodes.extend(FileStamp::of(from).map(|stamp| (name, stamp.inode)));
            } else if !name.starts_with(RESERVED_FOLDER) {
                outside_names.insert(name);
            }
        }
        Downloader {
            backups: destination.backups.as_deref().map(Backups::new),
            destination,
            wanted: spec.wanted.clone(),
            start_time,
            is_recovery: spec.recovers.is_some(),
            sent_inodes,
            outside_names,
            change_count: 0,
            declined: Vec::new(),
            missing_count: 0,
            warn,
            has_failed: false,
        }
    }

    /// Applies one change. This fails only if the link does, so that one bad change does not hold back the others.
    pub fn receive(&mut self, name: &Path, change: FileChange, link: &ClientLink) -> Result<()> {
        let result = match change {
            FileChange::File { size, mode } => {
                let staged = download(self.stage(name), name, size, link)?;
                staged.and_then(|(output, staged)| self.commit(name, &output, staged, mode))
            }
            FileChange::Folder => self.locate(name).and_then(|path| Ok(fs::create_dir_all(path)?)),
            FileChange::Symlink(link_target) => self.make_symlink(name, link_target.0.as_ref()),
            FileChange::Removal => self.remove(name),
        };
        if let Err(refusal) = result {
            self.has_failed |= matches!(refusal, ChangeError::Failed(_));
            let (ChangeError::Forbidden(why) | ChangeError::Failed(why)) = refusal;
            self.report_missing(name, &format!("{}: {why:#}", name.display()));
            self.declined.push(self.change_count);
        }
        self.change_count = self.change_count.checked_add(1).context("the target is out of step")?;
        Ok(())
    }

    /// Reports a path that does not come back. `why` includes the path.
    pub fn report_missing(&mut self, name: &Path, why: &str) {
        let is_named = self.wanted.is_named(name);
        self.has_failed |= is_named;
        self.missing_count += 1;
        if self.missing_count <= MAX_MISSING_SHOWN {
            (self.warn)(format!("{}: {}", if is_named { "cannot fetch" } else { "not fetched" }, printable(why)));
        }
    }

    pub fn take_declined(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.declined)
    }

    pub fn print_summary(&self) {
        if self.missing_count > MAX_MISSING_SHOWN {
            (self.warn)(format!("{} more files were not fetched", self.missing_count - MAX_MISSING_SHOWN));
        }
        if let Some(notice) = self.backups.as_ref().and_then(Backups::notice) {
            (self.warn)(notice);
        }
    }

    fn output(&self, name: &Path) -> Option<&OutputFile> {
        self.destination
            .outputs
            .iter()
            .find(|(remote_name, _)| Path::new(remote_name) == name)
            .map(|(_, output)| output)
    }

    /// The local path for a name, if the server may write there.
    fn locate(&self, name: &Path) -> Result<PathBuf, ChangeError> {
        let root = &self.destination.root;
        let inside = paths::resolve(root, name).map_err(ChangeError::Forbidden)?;
        if !self.wanted.is_named(name) {
            self.check_unrequested(name, &inside).map_err(ChangeError::Forbidden)?;
        }
        Ok(root.join(inside))
    }

    /// Refuses what only `--fetch` may write. Git's hooks and a home's hidden files run commands later, so writing them
    /// would reach beyond the directory.
    fn check_unrequested(&self, name: &Path, inside: &Path) -> Result<()> {
        let came_from_outside = name.ancestors().any(|part| self.outside_names.contains(part));
        ensure!(!came_from_outside, "it was sent from outside the current directory");
        ensure!(!inside.iter().any(|part| part.eq_ignore_ascii_case(".git")), "only --fetch writes into .git");
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let home_inside =
            home.as_deref().and_then(|home| home.strip_prefix(self.destination.root.canonicalize().ok()?).ok());
        let in_home = home_inside.and_then(|home| inside.strip_prefix(home).ok());
        let is_hidden = in_home.and_then(|path| path.iter().next()).is_some_and(|first| {
            first.as_encoded_bytes().starts_with(b".")
                || files::SETTINGS_FOLDERS.iter().any(|it| first.eq_ignore_ascii_case(it))
        });
        ensure!(!is_hidden, "only --fetch writes the hidden files of your home");
        Ok(())
    }

    /// Whether the local file of that name has changed since the job began.
    fn has_changed(&self, name: &Path, path: &Path, metadata: &Metadata) -> bool {
        let Ok(FileStatus { stamp, .. }) = FileStatus::of(path, !metadata.is_symlink()) else { return true };
        let was_replaced =
            !metadata.is_symlink() && self.sent_inodes.get(name).is_some_and(|&inode| inode != stamp.inode);
        was_replaced || stamp.changed > self.start_time || (self.is_recovery && self.output(name).is_none())
    }

    fn stage(&self, name: &Path) -> Result<(OutputFile, StagedFile), ChangeError> {
        let output = match self.output(name) {
            Some(output) => output.clone(),
            None => {
                let path = self.locate(name)?;
                path.parent().map(fs::create_dir_all).transpose()?;
                let output = OutputFile::new(path)?;
                if output.is_stream() {
                    return Err(output.refusal("it is not a regular file").into());
                }
                output
            }
        };
        let staged = output.begin()?;
        Ok((output, staged))
    }

    fn commit(&mut self, name: &Path, output: &OutputFile, staged: StagedFile, mode: u32) -> Result<(), ChangeError> {
        let path = output.path();
        if output.is_stream() {
            return Ok(staged.commit()?);
        }
        let old = path.metadata().ok();
        // The staged file has the old file's mode, or for a new file what the umask allows.
        let local_mode = files::mode(&staged.file().metadata()?);
        let executable_mode = local_mode | (local_mode & 0o444) >> 2;
        let mode = match old {
            None => executable_mode & mode,
            Some(_) if mode & 0o100 != 0 && local_mode & 0o100 == 0 => executable_mode,
            Some(_) => local_mode,
        };
        files::try_set_mode(staged.file(), mode);

        let Some(old) = old.filter(|_| !have_same_contents(path, staged.path())) else { return Ok(staged.commit()?) };
        if !self.sent_inodes.contains_key(name)
            && !self.wanted.is_named(name)
            && !self.has_changed(name, path, &old)
            && let Some(backups) = &mut self.backups
            && let Err(error) = backups.save(path, name)
        {
            return self.keep_both(path, &staged, &format!("is not replaced ({error:#})"));
        }
        // This check comes last, after the slow write to disk, so that no change slips in before the rename.
        staged.file().sync_data()?;
        if path.metadata().is_ok_and(|metadata| self.has_changed(name, path, &metadata)) {
            let why = if self.is_recovery { "is here already" } else { "has changed here meanwhile" };
            return self.keep_both(path, &staged, why);
        }
        Ok(staged.commit()?)
    }

    fn keep_both(&self, path: &Path, staged: &StagedFile, why: &str) -> Result<(), ChangeError> {
        let other = OutputFile::new(unused_name(path))?;
        let mut copy = other.begin()?;
        let _ = copy.file().set_permissions(staged.file().metadata()?.permissions());
        io::copy(&mut File::open(staged.path())?, &mut copy)?;
        copy.commit()?;
        self.report_both_kept(path, other.path(), why);
        Ok(())
    }

    fn report_both_kept(&self, path: &Path, other: &Path, why: &str) {
        let [path, other] =
            [path, other].map(|path| path.strip_prefix(&self.destination.root).unwrap_or(path).display());
        (self.warn)(printable(format_args!("{path} {why}, so the target's is {other}")));
    }

    /// The path of a name relative to the root, without following its last component, which may be a link.
    fn locate_entry(&self, name: &Path) -> Result<PathBuf, ChangeError> {
        let root = &self.destination.root;
        let locate = || {
            let (folder, last) = name.parent().zip(name.file_name()).context("it has no name")?;
            let inside = paths::resolve(root, folder)?.join(paths::normalise(last.as_ref())?);
            if !self.wanted.is_named(name) {
                self.check_unrequested(name, &inside)?;
            }
            Ok(inside)
        };
        locate().map_err(ChangeError::Forbidden)
    }

    fn make_symlink(&self, name: &Path, link_target: &Path) -> Result<(), ChangeError> {
        let inside = self.locate_entry(name)?;
        let folder = inside.parent().unwrap_or(&inside);
        if !paths::points_inside(folder, link_target) {
            return Err(ChangeError::Forbidden(anyhow::anyhow!("it is a link that leaves the folder")));
        }
        let folder = self.destination.root.join(folder);
        let path = self.destination.root.join(&inside);
        fs::create_dir_all(&folder)?;
        let is_replaceable =
            |old: &Metadata| old.is_symlink() || (old.is_file() && self.sent_inodes.contains_key(name));
        match path.symlink_metadata() {
            Ok(_) if path.read_link().is_ok_and(|old| old == link_target) => {}
            Ok(old) if !is_replaceable(&old) || self.has_changed(name, &path, &old) => {
                let other = unused_name(&path);
                symlink(link_target, &other)?;
                self.report_both_kept(&path, &other, "is something else here");
            }
            _ => {
                let staged = tempfile::Builder::new().make_in(folder, |staged| symlink(link_target, staged))?;
                staged.persist(path).map_err(io::Error::from)?;
            }
        }
        Ok(())
    }

    /// Removes a file only if it was sent and is unchanged, and only if all other files have arrived, since a removal
    /// may be one half of a rename.
    fn remove(&self, name: &Path) -> Result<(), ChangeError> {
        // Below a link the job had copies, so it may have removed just the link.
        let is_direct = self.locate_entry(name).is_ok_and(|inside| inside == name);
        let path = self.destination.root.join(name);
        if !self.sent_inodes.contains_key(name) || !is_direct || self.missing_count > 0 {
            return Ok(());
        }
        match path.symlink_metadata() {
            // The folder stays if it holds files that were not sent.
            Ok(metadata) if metadata.is_dir() => _ = fs::remove_dir(path),
            Ok(metadata) if self.has_changed(name, &path, &metadata) => {
                let name = printable(name.display());
                (self.warn)(format!("{name} has changed here meanwhile, so it stays though the program removed it"));
            }
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        Ok(())
    }
}

type Download = Result<(OutputFile, StagedFile), ChangeError>;

/// Receives a file's contents. They are read from the link even if they cannot be written.
fn download(mut download: Download, name: &Path, size: u64, link: &ClientLink) -> Result<Download> {
    let bar = progress_bar(&printable(name.display()), size);
    let mut left = size;
    while left > 0 {
        let ServerMessage::Contents(compressed) = link.receive()? else { bail!("the target is out of step") };
        let bytes = compressed.decompress()?;
        left = left.checked_sub(bytes.len() as u64).context("the target is out of step")?;
        bar.inc(bytes.len() as u64);
        if let Ok((_, staged)) = &mut download
            && let Err(error) = staged.write_all(&bytes)
        {
            download = Err(error.into());
        }
    }
    Ok(download)
}
