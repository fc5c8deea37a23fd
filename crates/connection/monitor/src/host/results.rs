//! Makes the job's changes in the user's directory. The target is not trusted: it can write nowhere else, and cannot
//! replace what has changed here since the job began.

use super::Link;
use super::backups::Backups;
use super::files::progress;
use crate::protocol::{Change, Order, ToHost, Wanted};
use crate::tree::{self, OURS, Parcel};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use warpstep_user_files::{Output, Staged};

/// How many files that do not come back are named.
const MISSES_SHOWN: usize = 10;

/// Where a job's files go.
#[derive(Clone, Default)]
pub struct Destination {
    /// The user's directory, with no link in its path.
    pub root: PathBuf,
    /// The files that options name, by their names on the target. Only these may lie outside the root.
    pub outputs: Vec<(String, Output)>,
    /// The folder for copies of replaced files.
    pub backups: Option<PathBuf>,
}

/// Why a change is not made.
enum Refusal {
    /// A rule forbids it. That is a failure only if the user asked for the file.
    Forbidden(anyhow::Error),
    Failed(anyhow::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Refusal {
        Refusal::Failed(error.into())
    }
}

/// The seconds and nanoseconds of a file's last change. Unlike its modification time, no program can set that back.
type ChangeTime = (i64, i64);

fn change_time(found: &Metadata) -> ChangeTime {
    (found.ctime(), found.ctime_nsec())
}

/// The present by the clock of the folder's file system, which on a network differs from ours.
fn now_in(folder: &Path) -> ChangeTime {
    let by_our_clock = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    match tempfile::tempfile_in(folder).and_then(|file| file.metadata()) {
        Ok(found) => change_time(&found),
        Err(_) => (by_our_clock.as_secs() as i64, by_our_clock.subsec_nanos().into()),
    }
}

fn have_same_contents(first: &Path, second: &Path) -> bool {
    let size = |path: &Path| path.metadata().ok().map(|found| found.len());
    let hash = |path: &Path| Some(blake3::Hasher::new().update_reader(File::open(path).ok()?).ok()?.finalize());
    size(first) == size(second) && hash(first).is_some_and(|own| Some(own) == hash(second))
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

/// Text from the target must not steer the user's terminal.
fn printable(text: impl std::fmt::Display) -> String {
    text.to_string().replace(char::is_control, "?")
}

pub struct Results {
    destination: Destination,
    wanted: Wanted,
    began: ChangeTime,
    /// The files come from an earlier session, and what has changed here since then is unknown.
    is_recovery: bool,
    /// The inode of each path that was sent under its own name.
    sent: HashMap<PathBuf, u64>,
    /// The names under which paths outside the root were sent.
    borrowed_names: HashSet<PathBuf>,
    backups: Option<Backups>,
    received: u32,
    declined: Vec<u32>,
    misses: usize,
    complain: fn(String),
    /// Something that the user asked for is missing, or a write has failed.
    pub has_failed: bool,
}

impl Results {
    /// Call this before the parcels are read, so that every later change to them shows.
    pub fn begin(destination: Destination, order: &Order, parcels: &[Parcel], complain: fn(String)) -> Results {
        let root = &destination.root;
        let began = now_in(root);
        let mut sent = HashMap::new();
        let mut borrowed_names = HashSet::new();
        for Parcel { entry, from } in parcels {
            let name = PathBuf::from(&entry.path);
            if root.join(from) == root.join(&name) {
                sent.extend(from.metadata().map(|found| (name, found.ino())));
            } else if !name.starts_with(OURS) {
                borrowed_names.insert(name);
            }
        }
        Results {
            backups: destination.backups.as_deref().map(Backups::new),
            destination,
            wanted: order.wanted.clone(),
            began,
            is_recovery: order.recovers.is_some(),
            sent,
            borrowed_names,
            received: 0,
            declined: Vec::new(),
            misses: 0,
            complain,
            has_failed: false,
        }
    }

    /// Fails only with the link. A change that cannot be made does not keep back the others.
    pub fn receive(&mut self, name: &Path, change: Change, link: &Link) -> Result<()> {
        let made = match change {
            Change::File { size, mode } => {
                let staged = download(self.stage(name), name, size, link)?;
                staged.and_then(|(output, staged)| self.commit(name, &output, staged, mode))
            }
            Change::Folder => self.locate(name).and_then(|path| Ok(fs::create_dir_all(path)?)),
            Change::Link(contents) => self.make_link(name, contents.as_ref()),
            Change::Removal => self.remove(name),
        };
        if let Err(refusal) = made {
            self.has_failed |= matches!(refusal, Refusal::Failed(_));
            let (Refusal::Forbidden(why) | Refusal::Failed(why)) = refusal;
            self.miss(name, &format!("{}: {why:#}", name.display()));
            self.declined.push(self.received);
        }
        self.received = self.received.checked_add(1).context("the target is out of step")?;
        Ok(())
    }

    /// Reports a path that does not come back. The reason names it.
    pub fn miss(&mut self, name: &Path, why: &str) {
        let is_named = self.wanted.names(name);
        self.has_failed |= is_named;
        self.misses += 1;
        if self.misses <= MISSES_SHOWN {
            (self.complain)(format!("{}: {}", if is_named { "cannot fetch" } else { "not fetched" }, printable(why)));
        }
    }

    pub fn take_declined(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.declined)
    }

    pub fn sum_up(&self) {
        if self.misses > MISSES_SHOWN {
            (self.complain)(format!("{} more files were not fetched", self.misses - MISSES_SHOWN));
        }
        if let Some(notice) = self.backups.as_ref().and_then(Backups::notice) {
            (self.complain)(notice);
        }
    }

    fn output(&self, name: &Path) -> Option<&Output> {
        self.destination.outputs.iter().find(|(there, _)| Path::new(there) == name).map(|(_, output)| output)
    }

    /// Where a name leads here, if the target may write there.
    fn locate(&self, name: &Path) -> Result<PathBuf, Refusal> {
        let root = &self.destination.root;
        let inside = tree::resolve(root, name).map_err(Refusal::Forbidden)?;
        if !self.wanted.names(name) {
            self.check_unasked(name, &inside).map_err(Refusal::Forbidden)?;
        }
        Ok(root.join(inside))
    }

    /// Git's hooks and a home's hidden files run commands later, so writing them would reach beyond the directory.
    fn check_unasked(&self, name: &Path, inside: &Path) -> Result<()> {
        let is_borrowed = name.ancestors().any(|part| self.borrowed_names.contains(part));
        ensure!(!is_borrowed, "it was sent from outside the current directory");
        ensure!(!inside.iter().any(|part| part.eq_ignore_ascii_case(".git")), "only --fetch writes into .git");
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        let home_inside = home.as_deref().and_then(|home| home.strip_prefix(&self.destination.root).ok());
        let in_home = home_inside.and_then(|home| inside.strip_prefix(home).ok());
        let is_hidden = in_home.is_some_and(|path| path.as_os_str().as_encoded_bytes().starts_with(b"."));
        ensure!(!is_hidden, "only --fetch writes the hidden files of your home");
        Ok(())
    }

    /// Whether what is here under that name is not what was there when the job began.
    fn has_changed(&self, name: &Path, found: &Metadata) -> bool {
        let is_another = !found.is_symlink() && self.sent.get(name).is_some_and(|&inode| inode != found.ino());
        is_another || change_time(found) > self.began || (self.is_recovery && self.output(name).is_none())
    }

    fn stage(&self, name: &Path) -> Result<(Output, Staged), Refusal> {
        let output = match self.output(name) {
            Some(output) => output.clone(),
            None => {
                let path = self.locate(name)?;
                path.parent().map(fs::create_dir_all).transpose()?;
                let output = Output::new(path)?;
                if output.is_stream() {
                    return Err(output.refusal("it is not a regular file").into());
                }
                output
            }
        };
        let staged = output.begin()?;
        Ok((output, staged))
    }

    fn commit(&mut self, name: &Path, output: &Output, staged: Staged, mode: u32) -> Result<(), Refusal> {
        let path = output.path();
        if output.is_stream() {
            return Ok(staged.commit()?);
        }
        let old = path.metadata().ok();
        // The staged file has the old file's mode, or what our umask leaves of a new one's.
        let own = staged.file().metadata()?.mode() & 0o777;
        let runnable = own | (own & 0o444) >> 2;
        let mode = match old {
            None => runnable & mode,
            Some(_) if mode & 0o100 != 0 && own & 0o100 == 0 => runnable,
            Some(_) => own,
        };
        // Some file systems have no modes.
        let _ = staged.file().set_permissions(PermissionsExt::from_mode(mode));

        let Some(old) = old.filter(|_| !have_same_contents(path, staged.path())) else { return Ok(staged.commit()?) };
        if !self.sent.contains_key(name)
            && !self.wanted.names(name)
            && !self.has_changed(name, &old)
            && let Some(backups) = &mut self.backups
            && let Err(error) = backups.save(path, name)
        {
            return self.keep_both(path, &staged, &format!("is not replaced ({error:#})"));
        }
        // The look comes last, and after the slow write to disk, so that no change slips in before the rename.
        staged.file().sync_data()?;
        if path.metadata().is_ok_and(|found| self.has_changed(name, &found)) {
            let why = if self.is_recovery { "is here already" } else { "has changed here meanwhile" };
            return self.keep_both(path, &staged, why);
        }
        Ok(staged.commit()?)
    }

    fn keep_both(&self, path: &Path, staged: &Staged, why: &str) -> Result<(), Refusal> {
        let other = Output::new(unused_name(path))?;
        let mut copy = other.begin()?;
        let _ = copy.file().set_permissions(staged.file().metadata()?.permissions());
        io::copy(&mut File::open(staged.path())?, &mut copy)?;
        copy.commit()?;
        self.tell_of_both(path, other.path(), why);
        Ok(())
    }

    fn tell_of_both(&self, path: &Path, other: &Path, why: &str) {
        let [path, other] =
            [path, other].map(|path| path.strip_prefix(&self.destination.root).unwrap_or(path).display());
        (self.complain)(printable(format_args!("{path} {why}, so the target's is {other}")));
    }

    /// Where a name is here, without following its last part, which may be a link.
    fn locate_entry(&self, name: &Path) -> Result<PathBuf, Refusal> {
        let root = &self.destination.root;
        let locate = || {
            let (folder, last) = name.parent().zip(name.file_name()).context("it has no name")?;
            let inside = tree::resolve(root, folder)?.join(last);
            if !self.wanted.names(name) {
                self.check_unasked(name, &inside)?;
            }
            Ok(inside)
        };
        locate().map_err(Refusal::Forbidden)
    }

    fn make_link(&self, name: &Path, contents: &Path) -> Result<(), Refusal> {
        let inside = self.locate_entry(name)?;
        let folder = inside.parent().unwrap_or(&inside);
        if !tree::points_inside(folder, contents) {
            return Err(Refusal::Forbidden(anyhow::anyhow!("it is a link that leaves the folder")));
        }
        let folder = self.destination.root.join(folder);
        let path = self.destination.root.join(&inside);
        fs::create_dir_all(&folder)?;
        let is_replaceable = |old: &Metadata| old.is_symlink() || (old.is_file() && self.sent.contains_key(name));
        match path.symlink_metadata() {
            Ok(_) if path.read_link().is_ok_and(|old| old == contents) => {}
            Ok(old) if !is_replaceable(&old) || self.has_changed(name, &old) => {
                let other = unused_name(&path);
                symlink(contents, &other)?;
                self.tell_of_both(&path, &other, "is something else here");
            }
            _ => {
                let staged = tempfile::Builder::new().make_in(folder, |staged| symlink(contents, staged))?;
                staged.persist(path).map_err(io::Error::from)?;
            }
        }
        Ok(())
    }

    /// Removes only what was sent and is still as it was then, and only once all else has arrived, since a removal may be
    /// one half of a rename.
    fn remove(&self, name: &Path) -> Result<(), Refusal> {
        // Below a link, the job had copies: what it removed may have been just the link.
        let is_direct = self.locate_entry(name).is_ok_and(|inside| inside == name);
        let path = self.destination.root.join(name);
        if !self.sent.contains_key(name) || !is_direct || self.misses > 0 {
            return Ok(());
        }
        match path.symlink_metadata() {
            // It stays if it holds files that were not sent.
            Ok(found) if found.is_dir() => _ = fs::remove_dir(path),
            Ok(found) if self.has_changed(name, &found) => {
                let name = printable(name.display());
                (self.complain)(format!(
                    "{name} has changed here meanwhile, so it stays though the program removed it"
                ));
            }
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        Ok(())
    }
}

type Download = Result<(Output, Staged), Refusal>;

/// Takes a file's contents off the link, even if they cannot be written.
fn download(mut download: Download, name: &Path, size: u64, link: &Link) -> Result<Download> {
    let bar = progress(&printable(name.display()), size);
    let mut left = size;
    while left > 0 {
        let ToHost::Contents(packed) = link.receive()? else { bail!("the target is out of step") };
        let bytes = packed.unpack()?;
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
