//! Builds a sandbox's view of the file system: an empty tmpfs covers each hidden folder, and what is allowed within one
//! is bind-mounted back.
//!
//! Everything else is mounted read-only, since Landlock does not govern `chmod`, and cannot forbid below `/tmp` what it
//! allows in `/tmp`.

use super::{PathAccess, SHARED_MEMORY, TMP, VAR_TMP, system};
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

/// An open file or folder, which can still be bind-mounted after its path has been covered.
struct BindSource(OwnedFd);

impl BindSource {
    fn open(path: &Path) -> rustix::io::Result<BindSource> {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(BindSource)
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

fn cover_with_tmpfs(path: &Path) -> Result<()> {
    fs::create_dir_all(path)?;
    Ok(system::mount("tmpfs", path, MS_NOSUID | MS_NODEV, c"")?)
}

/// `paths` is sorted, so a folder comes before those within it. Returns the new file systems that the job may write.
pub fn mount_all<'a>(paths: &[(&'a Path, PathAccess)], temporary: &Path) -> Result<Vec<&'a Path>> {
    let is_covered =
        |path: &Path| paths.iter().any(|&(top, access)| access == PathAccess::Hidden && path.starts_with(top));
    let sources: Vec<_> = paths.iter().map(|(path, _)| BindSource::open(path).ok()).collect();
    let temporary = BindSource::open(temporary)?;
    let mut private_mounts = Vec::new();
    // Each has the flags that say whether the mounts below it are writable too.
    let mut writable = vec![(Path::new("/proc"), 0)];
    for (&(path, access), source) in paths.iter().zip(sources) {
        // The path has been removed since the monitor started.
        let Some(source) = source else { continue };
        let mounted = match access {
            PathAccess::Hidden if path == TMP || path == VAR_TMP => {
                writable.push((path, 0));
                system::mount(&temporary.path(), path, MS_BIND, c"").map_err(Into::into)
            }
            PathAccess::Hidden if path == SHARED_MEMORY => {
                writable.push((path, 0));
                private_mounts.push(path);
                cover_with_tmpfs(path)
            }
            PathAccess::Hidden => cover_with_tmpfs(path),
            PathAccess::Write => {
                writable.push((path, libc::AT_RECURSIVE));
                source.mount_at(path)
            }
            PathAccess::Read if is_covered(path) => source.mount_at(path),
            PathAccess::Read => Ok(()),
        };
        mounted.with_context(|| format!("cannot mount {}", path.display()))?;
    }

    if system::mount("devpts", TERMINALS, MS_NOSUID | MS_NOEXEC, c"newinstance,ptmxmode=0666").is_ok() {
        writable.push((Path::new(TERMINALS), 0));
        private_mounts.extend([TERMINALS, "/dev/ptmx"].map(Path::new));
    }
    // This hides the command lines of other sessions too. Only root may; systemd's `ProtectProc=` does it for others.
    if system::mount("proc", "/proc", MS_NOSUID | MS_NOEXEC | MS_NODEV, c"hidepid=ptraceable").is_ok() {
        private_mounts.push(Path::new("/proc"));
    }
    for path in KERNEL_SETTINGS.map(Path::new).into_iter().filter(|path| geteuid().is_root() && path.exists()) {
        BindSource::open(path)?.mount_at(path)?;
    }

    system::set_read_only(Path::new("/"), true, libc::AT_RECURSIVE)?;
    for (path, flags) in writable {
        system::set_read_only(path, false, flags).with_context(|| format!("{} is read-only", path.display()))?;
    }
    Ok(private_mounts)
}
