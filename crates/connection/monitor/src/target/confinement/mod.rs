//! Keeps the sessions of a standing monitor apart, though all run as one account.
//!
//! Landlock does the confining: a job reads the machine's public files, writes only its own, and reaches no process or
//! abstract socket outside. Where the system grants a mount namespace, the job also gets its own `/tmp`, `/dev/shm` and
//! terminals. Without one it can use none of those, since all sessions would share them.

mod mounts;
mod rules;
mod system;

use super::guardian::own_command;
use crate::variables::is_secret;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// In place of a socket's name, this has a guardian find out whether it gets namespaces.
pub const TRIAL: &str = "trial";

/// The folder in a session's `/tmp` that `TMPDIR` names. What is there is a tool's scratch, and goes with the session.
pub const SCRATCH: &str = ".scratch";

const TMP: &str = "/tmp";
const VAR_TMP: &str = "/var/tmp";
const SHARED_MEMORY: &str = "/dev/shm";
/// The sockets there start programs outside the sandbox, as those of systemd and Docker do.
const RUN: &str = "/run";
/// The monitor's variables that name tools and libraries for its sessions.
const TOOL_VARIABLES: [&str; 7] =
    ["PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"];
/// The monitor's variables with these beginnings belong to the operator's login.
const LOGIN_VARIABLES: [&str; 4] = ["XDG_", "SSH_", "DBUS_", "GPG_"];

/// What the operator says about sessions.
#[derive(Default)]
pub struct Sharing {
    /// The holders trust each other with the account, so sessions are not confined.
    pub is_trusted: bool,
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The folders of the account's other monitors.
    pub private: Vec<PathBuf>,
    /// Sessions have another home, so they could not find one that is in the account's cache.
    pub nvcc: Option<PathBuf>,
}

/// What a job may do at a path and below it, unless a longer path says otherwise.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Access {
    Hidden,
    Read,
    Write,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Policy {
    has_namespaces: bool,
    /// The paths hold no links. All that they do not cover can be read.
    places: Vec<(OsString, Access)>,
    nvcc: Option<OsString>,
}

/// The confinement of one job.
#[derive(Serialize, Deserialize)]
pub struct Sandbox {
    policy: Policy,
    work: OsString,
    home: OsString,
    temporary: OsString,
}

pub enum Isolation {
    Trusted,
    Confined(Policy),
    /// Sessions cannot be confined here, for this reason.
    Impossible(String),
}

impl Isolation {
    /// `state` is the monitor's folder, with no link in its path.
    pub fn choose(sharing: &Sharing, state: &Path) -> Result<Isolation> {
        if sharing.is_trusted {
            return Ok(Isolation::Trusted);
        }
        let mut trial = own_command("monitor-guardian", TRIAL);
        let has_namespaces = trial.stdin(Stdio::null()).output().is_ok_and(|output| output.status.success());
        let policy = Policy::new(sharing, state, has_namespaces)?;
        let user = rustix::process::geteuid();
        let has_login = Path::new(&format!("/run/user/{}", user.as_raw())).exists();
        let obstacle = if !rules::is_supported() {
            "that needs Linux 6.12 or later, with Landlock enabled"
        } else if !has_namespaces && user.is_root() {
            "the monitor runs as root and gets no mount namespace; give it an account of its own"
        } else if !has_namespaces && has_login && !rules::covers_named_sockets() {
            "the monitor's account has a login, whose services would run any command; give it an account of its own"
        } else {
            return Ok(Isolation::Confined(policy));
        };
        Ok(Isolation::Impossible(obstacle.into()))
    }

    pub fn obstacle(&self) -> Option<&str> {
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

/// What sessions need even if it lies in a hidden place: the tools that the monitor is set up with, and the files of the
/// driver and of name lookups.
fn tools(nvcc: Option<&Path>) -> Vec<PathBuf> {
    let lists = TOOL_VARIABLES.iter().filter_map(env::var_os);
    let mut tools: Vec<_> = lists.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>()).collect();
    let needed: Vec<_> = tools.iter().flat_map(|folder| needed_by_programs_in(folder)).collect();
    tools.extend(needed);
    tools.extend(nvcc.and_then(|nvcc| Some(nvcc.canonicalize().ok()?.ancestors().nth(2)?.into())));
    let services = Path::new(RUN).read_dir().into_iter().flatten().flatten();
    tools.extend(
        services.filter(|found| found.file_name().as_encoded_bytes().starts_with(b"nvidia")).map(|found| found.path()),
    );
    tools.extend(["/etc/resolv.conf", "/run/nscd"].map(PathBuf::from));
    existing(tools)
}

impl Policy {
    fn new(sharing: &Sharing, state: &Path, has_namespaces: bool) -> Result<Policy> {
        let mut places = Vec::new();
        for (paths, access) in [(&sharing.readable, Access::Read), (&sharing.writable, Access::Write)] {
            for path in paths {
                let real = path.canonicalize().with_context(|| format!("cannot share {}", path.display()))?;
                ensure!(!real.starts_with(state), "cannot share {}: it is in the monitor's folder", path.display());
                places.push((real, access));
            }
        }
        // A system account's home may be a folder such as / or /usr/sbin.
        let home =
            existing(env::home_dir()).into_iter().filter(|home| home != Path::new("/") && !home.starts_with("/usr"));
        let mut hidden = existing([TMP, VAR_TMP, SHARED_MEMORY, RUN].map(PathBuf::from).into_iter().chain(home));
        hidden.retain(|path| places.iter().all(|(shared, _)| shared != path));
        hidden.extend(existing(sharing.private.clone()));
        hidden.push(state.into());

        for tool in tools(sharing.nvcc.as_deref()) {
            let is_hidden = hidden.iter().any(|path| tool.starts_with(path));
            let shows_more = tool.starts_with(state) || hidden.iter().any(|path| path.starts_with(&tool));
            if is_hidden && !shows_more && places.iter().all(|(shared, _)| !tool.starts_with(shared)) {
                places.push((tool, Access::Read));
            }
        }
        places.extend(hidden.into_iter().map(|path| (path, Access::Hidden)));
        Ok(Policy {
            has_namespaces,
            places: places.into_iter().map(|(path, access)| (path.into(), access)).collect(),
            nvcc: sharing.nvcc.as_ref().and_then(|nvcc| std::path::absolute(nvcc).ok()).map(Into::into),
        })
    }

    pub fn sandbox(&self, work: &Path, home: &Path, temporary: &Path) -> Sandbox {
        let mut policy = self.clone();
        policy.places.extend([work, home, temporary].map(|path| (path.into(), Access::Write)));
        Sandbox { policy, work: work.into(), home: home.into(), temporary: temporary.into() }
    }
}

impl Sandbox {
    /// Makes the command start confined. The calling process must have one thread, and moves into the job's namespaces.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        let mut places: Vec<_> = self.policy.places.iter().map(|(path, access)| (Path::new(path), *access)).collect();
        places.sort();
        places.dedup();
        std::fs::create_dir(Path::new(&self.temporary).join(SCRATCH))?;
        let mut rules = rules::for_files(&places)?;
        let mut temporary = Path::new(&self.temporary);
        if self.policy.has_namespaces {
            mounts::enter_namespaces()?;
            let fresh = mounts::arrange(&places, temporary)?;
            rules = rules::add_private_mounts(rules, &fresh)?;
            // A socket's path must be short.
            if places.contains(&(Path::new(TMP), Access::Hidden)) {
                temporary = Path::new(TMP);
            }
        }
        // The old working directory leads to the folders that the mounts cover.
        env::set_current_dir(&self.work)?;

        for (name, value) in env::vars_os() {
            let is_of_login = LOGIN_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()));
            if is_of_login || is_secret(&name, &value) {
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
    mounts::arrange(&[(Path::new(SHARED_MEMORY), Access::Hidden)], Path::new(TMP)).map(drop)
}
