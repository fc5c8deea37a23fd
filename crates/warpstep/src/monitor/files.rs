//! Which files a command line names, and what they are called on the target.

use crate::arguments::{Action, Launch};
use crate::toolkit::Build;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use warpstep_monitor::tree::{self, LIBRARIES, OURS, Parcel};

/// What is in these belongs to the machine, so the target uses its own.
const SYSTEM: &[&str] = &["/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64"];
/// These go with the driver, wherever they are.
const DRIVER_LIBRARIES: &[&str] = &["libcuda.so", "libcudadebugger.so", "libnvidia-"];

pub struct Files<'a> {
    pub launch: &'a mut Launch,
    /// How a `.cu` file is built.
    pub build: Build,
    pub inputs: Vec<&'a mut PathBuf>,
    pub outputs: Vec<&'a mut PathBuf>,
}

/// `None` for an action that stays on this machine.
pub fn of(action: &mut Action) -> Option<Files<'_>> {
    let (launch, build, inputs, outputs) = match action {
        Action::Run(launch) => (launch, Build::Optimised, vec![], vec![]),
        Action::Debug(options) => {
            let inputs = options.checks.suppressions.iter_mut().chain(&mut options.core).collect();
            (&mut options.launch, Build::Debug, inputs, vec![])
        }
        Action::Check(options) => {
            let inputs = options.checks.suppressions.iter_mut();
            let outputs = options.report.output.iter_mut();
            (&mut options.launch, Build::Debug, inputs.collect(), outputs.collect())
        }
        Action::Record(options) => (&mut options.launch, Build::Debug, vec![], vec![&mut options.output]),
        Action::Profile(options) => {
            let inputs = options.baseline.iter_mut().collect();
            let outputs = options.output.iter_mut().collect();
            (&mut options.launch, Build::Optimised, inputs, outputs)
        }
        _ => return None,
    };
    Some(Files { launch, build, inputs, outputs })
}

fn is_system(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| SYSTEM.iter().any(|folder| real.starts_with(folder)))
}

/// A file within `here` has the same name there. Any other goes in a folder of ours.
pub fn name_there(here: &Path, path: &Path, folder: &str) -> String {
    tree::plain(path.strip_prefix(here).unwrap_or(path))
        .unwrap_or_else(|_| format!("{OURS}/{folder}/{}", path.file_name().unwrap_or_default().to_string_lossy()))
}

/// `None` if the target is to find the program by itself.
pub fn program(launch: &Launch, build: Build) -> Result<Option<PathBuf>> {
    let Some(given) = launch.command.first().map(Path::new) else { return Ok(None) };
    if crate::program::is_source(given) {
        return crate::program::executable(launch, build).map(Some);
    }
    Ok((given.is_file() && !is_system(given)).then(|| given.into()))
}

/// The libraries that the loader finds for the program here, but for the system's.
pub fn libraries(program: &Path) -> Result<Vec<Parcel>> {
    let listing = Command::new("ldd").arg(Path::new(".").join(program)).stdin(Stdio::null()).output();
    let listing = listing.context("cannot run ldd, to find the program's libraries")?.stdout;
    let parcel = |line: &str| {
        let line = line.trim().rsplit_once(" (0x")?.0;
        // One that was linked by its path is looked for there.
        let (name, path) = match line.split_once(" => ") {
            Some((name, path)) => (format!("{LIBRARIES}/{name}"), Path::new(path)),
            None => (tree::plain(line.as_ref()).ok()?, Path::new(line)),
        };
        let is_own =
            path.is_file() && !is_system(path) && !DRIVER_LIBRARIES.iter().any(|prefix| line.starts_with(prefix));
        is_own.then(|| Parcel::new(path, name))
    };
    String::from_utf8_lossy(&listing).lines().filter_map(parcel).collect()
}

/// A path that is given in full and lies elsewhere is sent under its last name.
pub fn synced(here: &Path, paths: &[PathBuf]) -> Result<Vec<Parcel>> {
    let list = |path: &PathBuf| {
        let root = path.parent().filter(|_| path.is_absolute() && !path.starts_with(here)).unwrap_or(here);
        let name = tree::plain(path.strip_prefix(root).unwrap_or(path));
        name.and_then(|name| tree::list(root, &name)).with_context(|| format!("cannot sync {}", path.display()))
    };
    Ok(paths.iter().map(list).collect::<Result<Vec<_>>>()?.concat())
}

pub fn fetched(here: &Path, paths: &[PathBuf]) -> Result<Vec<String>> {
    let name = |path: &PathBuf| {
        let name = tree::plain(path.strip_prefix(here).unwrap_or(path));
        let checked = name.and_then(|name| tree::within(here, &name).map(|_| name));
        checked.with_context(|| format!("cannot fetch {}", path.display()))
    };
    paths.iter().map(name).collect()
}
