//! The system calls that make a sandbox.
//!
//! Invariant: between `fork` and `exec`, only system calls are made, and nothing is allocated.
#![allow(unsafe_code)]

use anyhow::{Context, Result};
use landlock::RulesetCreated;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use std::ffi::{CStr, CString, c_int, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives this process new namespaces of those kinds.
pub fn unshare(namespaces: c_int) -> io::Result<()> {
    // SAFETY: only unsharing descriptors could break Rust's assumptions, and that flag is masked.
    check(unsafe { libc::unshare(namespaces & !libc::CLONE_FILES) })
}

/// `source` is the path to bind, or else the type of a file system that has no device.
pub fn mount(source: &str, target: impl AsRef<Path>, flags: c_ulong, options: &CStr) -> io::Result<()> {
    let source = CString::new(source)?;
    let target = CString::new(target.as_ref().as_os_str().as_bytes())?;
    // SAFETY: each string ends in a zero, and lives until the call returns.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, options.as_ptr().cast()) })
}

/// Unlike a remount, this leaves the mount's other flags alone, which a user namespace may not change.
pub fn set_read_only(mount: &Path, is_read_only: bool, flags: c_int) -> io::Result<()> {
    let path = CString::new(mount.as_os_str().as_bytes())?;
    let attr_set = if is_read_only { libc::MOUNT_ATTR_RDONLY } else { 0 };
    let change = libc::mount_attr { attr_set, attr_clr: libc::MOUNT_ATTR_RDONLY, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&change);
    // SAFETY: the path and the structure live until the call returns, and the size is the structure's.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), flags, &change, size) })
}

/// Makes the command's process drop all capabilities and apply the rules before it runs any code of its own. That
/// matters because the client chooses its variables, including `LD_PRELOAD`.
pub fn restrict_at_start(command: &mut Command, rules: RulesetCreated) -> Result<()> {
    let rules = Option::<OwnedFd>::from(rules).context("this kernel has no Landlock")?;
    let restrict = move || {
        let none = CapabilitySet::empty();
        set_no_new_privs(true)?;
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        // SAFETY: it takes only a descriptor, which is open.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })
    };
    // SAFETY: the module's invariant.
    unsafe { command.pre_exec(restrict) };
    Ok(())
}
