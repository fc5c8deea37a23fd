//! Isolates the sessions of a listening monitor from each other, although all of them run as one account.
//!
//! Landlock confines a job: it reads the machine's public files, writes only its own, and reaches no process or
//! abstract socket outside. Where the system grants a mount namespace, the job also gets its own `/tmp`, `/dev/shm` and
//! terminals. Without one it can use none of those, since all sessions would share them.

mod landlock_rules;
mod mounts;
mod system;

use super::supervisor::warpstep_command;
use crate::variables::is_secret;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Given in place of a socket's name, this makes a supervisor test whether it can get namespaces, and exit.
pub const NAMESPACE_PROBE: &str = "trial";

/// The folder in a session's `/tmp` that `TMPDIR` names. It holds tools' temporary files, and is removed with the
/// session.
pub const SCRATCH: &str = ".scratch";

const TMP: &str = "/tmp";
const VAR_TMP: &str = "/var/tmp";
const SHARED_MEMORY: &str = "/dev/shm";
/// This is hidden because sockets there, such as those of systemd and Docker, start programs outside the sandbox.
const RUN: &str = "/run";
/// The monitor's variables that name tools and libraries for its sessions.
const TOOL_VARIABLES: [&str; 7] =
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];
/// The monitor's variables with these beginnings belong to the operator's login.
const LOGIN_VARIABLES: [&str; 4] = ["XDG_", "SSH_", "DBUS_", "GPG_"];

/// The operator's options for confining sessions.
#[derive(Default)]
pub struct SandboxOptions {
    /// Whether the users trust each other with the account. Their sessions are then not confined.
    pub is_trusted: bool,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The folders of the account's other monitors.
    pub private: Vec<PathBuf>,
    /// The monitor's nvcc. Sessions have another home, so they would not find one that is in the account's cache.
    pub nvcc: Option<PathBuf>,
}

/// What a job may do at a path and below it, unless a longer path says otherwise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum PathAccess {
    Hidden,
    Read,
    Write,
}

/// The confinement that all of a monitor's jobs share.
#[derive(Clone, Serialize, Deserialize)]
pub struct SandboxPolicy {
    has_namespaces: bool,
    /// These paths contain no links. Whatever they do not cover can be read.
    paths: Vec<(OsString, PathAccess)>,
    nvcc: Option<OsString>,
}

/// The confinement of one job.
#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    policy: SandboxPolicy,
    work: OsString,
    home: OsString,
    temporary: OsString,
}

pub enum Isolation {
    Trusted,
    Confined(SandboxPolicy),
    /// Sessions cannot be confined here, for this reason.
    Impossible(String),
}

impl Isolation {
    /// `state` is the monitor's folder, with no link in its path.
    pub fn choose(options: &SandboxOptions, state: &Path) -> Result<Isolation> {
        if options.is_trusted {
            return Ok(Isolation::Trusted);
        }
        let mut probe = warpstep_command("monitor-guardian", NAMESPACE_PROBE);
        let has_namespaces = probe.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success());
        let policy = SandboxPolicy::new(options, state, has_namespaces)?;
        let user = rustix::process::geteuid();
        let has_login = Path::new(&format!("/run/user/{}", user.as_raw())).exists();
        let unconfined_reason = if !landlock_rules::is_supported() {
            "that needs Linux 6.12 or later, with Landlock enabled"
        } else if !has_namespaces && user.is_root() {
            "the monitor runs as root and gets no mount namespace; give it an account of its own"
        } else if !has_namespaces && has_login && !landlock_rules::covers_named_sockets() {
            "the monitor's account has a login, whose services would run any command; give it an account of its own"
        } else {
            return Ok(Isolation::Confined(policy));
        };
        Ok(Isolation::Impossible(unconfined_reason.into()))
    }

    pub fn unconfined_reason(&self) -> Option<&str> {
        match self {
            Isolation::Impossible(why) => Some(why),
            Isolation::Trusted | Isolation::Confined(_) => None,
        }
    }
}

impl std::fmt::Display for Isolation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Isolation::Trusted => {
                formatter.write_str("sessions are not confined: a ticket gives this account's rights")
            }
            Isolation::Confined(policy) if policy.has_namespaces => formatter.write_str("sessions are confined"),
            Isolation::Confined(_) => formatter.write_str(
                "sessions are confined. This account gets no user namespaces, so they cannot use /tmp (TMPDIR names \
                their own folder) or /dev/shm, unless --allow-write shares those among them",
            ),
            Isolation::Impossible(why) => {
                write!(formatter, "sessions cannot be confined, so only one person can hold a ticket: {why}")
            }
        }
    }
}

fn existing(paths: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    paths.into_iter().filter(|path| path.is_absolute()).filter_map(|path| path.canonicalize().ok()).collect()
}

/// What the programs in a folder of the `PATH` need. The folder's parent may be `~/.local` or `~/.cargo`, which hold
/// secrets too, so it is not taken whole.
fn needed_by_programs_in(folder: &Path) -> Vec<PathBuf> {
    if folder.ends_with("shims") {
        // These are a version manager's, such as pyenv, which keeps the real programs beside them.
        return folder.parent().map(PathBuf::from).into_iter().collect();
    }
    // A virtual environment's Python is a link into another installation.
    let python = folder.join("python3").canonicalize().ok();
    let all = [folder].into_iter().chain(python.as_deref().and_then(Path::parent)).filter(|bin| bin.ends_with("bin"));
    all.flat_map(|bin| ["bin", "include", "lib", "libexec", "pyvenv.cfg"].map(|name| bin.with_file_name(name)))
        .collect()
}

/// What sessions need even if it lies in a hidden folder: the tools that the monitor is set up with, and the files of
/// the driver and of name lookups.
fn tools(nvcc: Option<&Path>) -> Vec<PathBuf> {
    let lists = TOOL_VARIABLES.iter().filter_map(env::var_os);
    let mut tools: Vec<_> = lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).collect();
    let needed: Vec<_> = tools.iter().flat_map(|folder| needed_by_programs_in(folder)).collect();
    tools.extend(needed);
    tools.extend(nvcc.and_then(|nvcc| Some(nvcc.canonicalize().ok()?.ancestors().nth(2)?.into())));
    let services = Path::new(RUN).read_dir().into_iter().flatten().flatten();
    tools.extend(
        services.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"nvidia")).map(|entry| entry.path()),
    );
    tools.extend(["/etc/resolv.conf", "/run/nscd"].map(PathBuf::from));
    existing(tools)
}

impl SandboxPolicy {
    fn new(options: &SandboxOptions, state: &Path, has_namespaces: bool) -> Result<SandboxPolicy> {
        let mut paths = Vec::new();
        for (shared, access) in [(&options.readable, PathAccess::Read), (&options.writable, PathAccess::Write)] {
            for path in shared {
                let real = path.canonicalize().with_context(|| format!("cannot share {}", path.display()))?;
                ensure!(!real.starts_with(state), "cannot share {}: it is in the monitor's folder", path.display());
                paths.push((real, access));
            }
        }
        // A system account's home may be a folder such as / or /usr/sbin.
        let home =
            existing(env::home_dir()).into_iter().filter(|home| home != Path::new("/") && !home.starts_with("/usr"));
        let mut hidden = existing([TMP, VAR_TMP, SHARED_MEMORY, RUN].map(PathBuf::from).into_iter().chain(home));
        hidden.retain(|path| paths.iter().all(|(shared, _)| shared != path));
        hidden.extend(existing(options.private.clone()));
        hidden.push(state.into());

        for tool in tools(options.nvcc.as_deref()) {
            let is_hidden = hidden.iter().any(|path| tool.starts_with(path));
            let would_expose_more = tool.starts_with(state) || hidden.iter().any(|path| path.starts_with(&tool));
            if is_hidden && !would_expose_more && paths.iter().all(|(shared, _)| !tool.starts_with(shared)) {
                paths.push((tool, PathAccess::Read));
            }
        }
        paths.extend(hidden.into_iter().map(|path| (path, PathAccess::Hidden)));
        Ok(SandboxPolicy {
            has_namespaces,
            paths: paths.into_iter().map(|(path, access)| (path.into(), access)).collect(),
            nvcc: options.nvcc.as_ref().and_then(|nvcc| std::path::absolute(nvcc).ok()).map(Into::into),
        })
    }

    pub fn sandbox(&self, work: &Path, home: &Path, temporary: &Path) -> Sandbox {
        let mut policy = self.clone();
        policy.paths.extend([work, home, temporary].map(|path| (path.into(), PathAccess::Write)));
        Sandbox { policy, work: work.into(), home: home.into(), temporary: temporary.into() }
    }
}

impl Sandbox {
    /// Makes the command start confined. The calling process must have one thread, and moves into the job's namespaces.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let mut paths: Vec<_> = self.policy.paths.iter().map(|(path, access)| (Path::new(path), *access)).collect();
        paths.sort();
        paths.dedup();
        std::fs::create_dir(Path::new(&self.temporary).join(SCRATCH))?;
        let mut rules = landlock_rules::for_files(&paths)?;
        let mut temporary = Path::new(&self.temporary);
        if self.policy.has_namespaces {
            mounts::enter_namespaces()?;
            let private_mounts = mounts::mount_all(&paths, temporary)?;
            rules = landlock_rules::add_private_mounts(rules, &private_mounts)?;
            // The short name is used where it works, since a socket's path has a small limit.
            if paths.contains(&(Path::new(TMP), PathAccess::Hidden)) {
                temporary = Path::new(TMP);
            }
        }
        // The old working directory would lead into the folders that the mounts hide.
        env::set_current_dir(&self.work)?;

        for (name, value) in env::vars_os() {
            let belongs_to_login =
                LOGIN_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
            if belongs_to_login || is_secret(&name, &value) {
                command.env_remove(name);
            }
        }
        command.env("HOME", &self.home).envs(["TMPDIR", "TMP", "TEMP"].map(|name| (name, temporary.join(SCRATCH))));
        command.envs(self.policy.nvcc.iter().map(|nvcc| ("CUDACXX", nvcc)));
        system::restrict_at_start(command, rules)
    }
}

/// Succeeds if this process can have the namespaces of a sandbox. Some systems grant them, and then forbid every mount.
pub fn try_namespaces() -> Result<()> {
    mounts::enter_namespaces()?;
    mounts::mount_all(&[(Path::new(SHARED_MEMORY), PathAccess::Hidden)], Path::new(TMP)).map(drop)
}
