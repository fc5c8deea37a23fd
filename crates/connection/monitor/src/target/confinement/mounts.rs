//! A sandbox's own view of the file system: hidden folders are covered, and what is allowed within them is mounted back.
//! All else is read-only, since Landlock does not govern a change of mode, and cannot take back below `/tmp` what it
//! allows there.

use super::{Access, SHARED_MEMORY, TMP, VAR_TMP, system};
use anyhow::{Context, Result};
use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_REC, MS_SLAVE};
use rustix::fs::{Mode, OFlags};
use rustix::process::{getegid, geteuid};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

const TERMINALS: &str = "/dev/pts";
/// Root may write these without any capability, and some have the kernel run a command.
const KERNEL_SETTINGS: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

/// An account without privileges needs a user namespace too, in which it keeps its ids.
pub fn enter_namespaces() -> Result<()> {
    let user = geteuid().as_raw();
    let group = getegid().as_raw();
    if system::unshare(libc::CLONE_NEWNS | libc::CLONE_NEWIPC).is_err() {
        system::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWIPC)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    Ok(system::mount("none", "/", MS_SLAVE | MS_REC, c"")?)
}

/// A file or folder that can still be mounted once its path is covered.
struct Source(OwnedFd);

impl Source {
    fn open(path: &Path) -> rustix::io::Result<Source> {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(Source)
    }

    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.0.as_raw_fd())
    }

    fn mount_at(&self, path: &Path) -> Result<()> {
        if Path::new(&self.path()).is_dir() {
            fs::create_dir_all(path)?;
        } else if !path.exists() {
            path.parent().map(fs::create_dir_all).transpose()?;
            File::create(path)?;
        }
        Ok(system::mount(&self.path(), path, MS_BIND | MS_REC, c"")?)
    }
}

fn cover(path: &Path) -> Result<()> {
    fs::create_dir_all(path)?;
    Ok(system::mount("tmpfs", path, MS_NOSUID | MS_NODEV, c"")?)
}

/// `places` is sorted, so a folder comes before those within it. Returns the new file systems that the job may write.
pub fn arrange<'a>(places: &[(&'a Path, Access)], temporary: &Path) -> Result<Vec<&'a Path>> {
    let is_covered =
        |path: &Path| places.iter().any(|&(top, access)| access == Access::Hidden && path.starts_with(top));
    let sources: Vec<_> = places.iter().map(|(path, _)| Source::open(path).ok()).collect();
    let temporary = Source::open(temporary)?;
    let mut fresh = Vec::new();
    // Each has the flags that say whether the mounts below it are writable too.
    let mut writable = vec![(Path::new("/proc"), 0)];
    for (&(path, access), source) in places.iter().zip(sources) {
        // It has been removed since the monitor started.
        let Some(source) = source else { continue };
        let mounted = match access {
            Access::Hidden if path == TMP || path == VAR_TMP => {
                writable.push((path, 0));
                system::mount(&temporary.path(), path, MS_BIND, c"").map_err(Into::into)
            }
            Access::Hidden if path == SHARED_MEMORY => {
                writable.push((path, 0));
                fresh.push(path);
                cover(path)
            }
            Access::Hidden => cover(path),
            Access::Write => {
                writable.push((path, libc::AT_RECURSIVE));
                source.mount_at(path)
            }
            Access::Read if is_covered(path) => source.mount_at(path),
            Access::Read => Ok(()),
        };
        mounted.with_context(|| format!("cannot mount {}", path.display()))?;
    }

    if system::mount("devpts", TERMINALS, MS_NOSUID | MS_NOEXEC, c"newinstance,ptmxmode=0666").is_ok() {
        writable.push((Path::new(TERMINALS), 0));
        fresh.extend([TERMINALS, "/dev/ptmx"].map(Path::new));
    }
    // This hides the command lines of other sessions too. Only root may; systemd's `ProtectProc=` does it for others.
    if system::mount("proc", "/proc", MS_NOSUID | MS_NOEXEC | MS_NODEV, c"hidepid=ptraceable").is_ok() {
        fresh.push(Path::new("/proc"));
    }
    for path in KERNEL_SETTINGS.map(Path::new).into_iter().filter(|path| geteuid().is_root() && path.exists()) {
        Source::open(path)?.mount_at(path)?;
    }

    system::set_read_only(Path::new("/"), true, libc::AT_RECURSIVE)?;
    for (path, flags) in writable {
        system::set_read_only(path, false, flags).with_context(|| format!("{} is read-only", path.display()))?;
    }
    Ok(fresh)
}
