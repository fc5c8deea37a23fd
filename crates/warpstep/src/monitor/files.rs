//! Finds the files that a command line needs, and chooses their names on the target machine.

use crate::arguments::{CliCommand, ProgramArgs};
use crate::toolkit::BuildMode;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use warpstep_monitor::paths::{self, FileToSend, LIBRARY_FOLDER, RESERVED_FOLDER};

/// Files in these directories belong to the machine, so the target uses its own.
const SYSTEM_DIRECTORIES: &[&str] =
    &["/bin", "/sbin", "/lib", "/lib64", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib64"];
/// These libraries belong to the driver, so they are never sent, wherever they are.
const DRIVER_LIBRARIES: &[&str] = &["libcuda.so", "libcudadebugger.so", "libnvidia-"];

/// The paths in a command line. They are mutable so that a job can point them at the files that were sent.
pub struct CommandFiles<'a> {
    pub program: &'a mut ProgramArgs,
    /// How a `.cu` file is built.
    pub build: BuildMode,
    pub inputs: Vec<&'a mut PathBuf>,
    pub outputs: Vec<&'a mut PathBuf>,
}

/// Returns `None` for a command that cannot run on another machine.
pub fn named_by(action: &mut CliCommand) -> Option<CommandFiles<'_>> {
    let (program, build, inputs, outputs) = match action {
        CliCommand::Run(program) => (program, BuildMode::Optimised, vec![], vec![]),
        CliCommand::Debug(options) => {
            let inputs = options.checks.suppressions.iter_mut().chain(&mut options.core).collect();
            (&mut options.program, BuildMode::Debug, inputs, vec![])
        }
        CliCommand::Check(options) => {
            let inputs = options.checks.suppressions.iter_mut();
            let outputs = options.report.output.iter_mut();
            (&mut options.program, BuildMode::Debug, inputs.collect(), outputs.collect())
        }
        CliCommand::Record(options) => (&mut options.program, BuildMode::Debug, vec![], vec![&mut options.output]),
        CliCommand::Profile(options) => {
            let inputs = options.baseline.iter_mut().collect();
            let outputs = options.output.iter_mut().collect();
            (&mut options.program, BuildMode::Optimised, inputs, outputs)
        }
        _ => return None,
    };
    Some(CommandFiles { program, build, inputs, outputs })
}

fn is_system(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| SYSTEM_DIRECTORIES.iter().any(|folder| real.starts_with(folder)))
}

/// A file within `directory` keeps its relative name. Any other file goes into `folder`, within warpstep's own.
pub fn name_on_target(directory: &Path, path: &Path, folder: &str) -> String {
    paths::relative_name(path.strip_prefix(directory).unwrap_or(path)).unwrap_or_else(|_| {
        format!("{RESERVED_FOLDER}/{folder}/{}", path.file_name().unwrap_or_default().to_string_lossy())
    })
}

/// Builds a `.cu` file first. Returns `None` if the target is to find the program by itself.
pub fn program_to_send(program: &ProgramArgs, build: BuildMode) -> Result<Option<PathBuf>> {
    let Some(given) = program.command.first().map(Path::new) else { return Ok(None) };
    if crate::program::is_source(given) {
        return crate::program::executable(program, build).map(Some);
    }
    Ok((given.is_file() && !is_system(given)).then(|| given.into()))
}

/// The libraries that the loader finds for the program on this machine, except the system's.
pub fn libraries(program: &Path) -> Result<Vec<FileToSend>> {
    // Only the loader knows where they are.
    if !warpstep_system::RUNS_PROGRAMS {
        return Ok(Vec::new());
    }
    let listing = Command::new("ldd").arg(Path::new(".").join(program)).stdin(Stdio::null()).output();
    let listing = listing.context("cannot run ldd, to find the program's libraries")?.stdout;
    let library = |line: &str| {
        let line = line.trim().rsplit_once(" (0x")?.0;
        // A library that was linked by its path is looked for at that path.
        let (name, path) = match line.split_once(" => ") {
            Some((name, path)) => (format!("{LIBRARY_FOLDER}/{name}"), Path::new(path)),
            None => (paths::relative_name(line.as_ref()).ok()?, Path::new(line)),
        };
        let is_sent =
            path.is_file() && !is_system(path) && !DRIVER_LIBRARIES.iter().any(|prefix| line.starts_with(prefix));
        is_sent.then(|| FileToSend::new(path, name))
    };
    String::from_utf8_lossy(&listing).lines().filter_map(library).collect()
}

/// Lists the files of `--sync`. An absolute path outside `directory` is sent under its last component.
pub fn files_to_sync(directory: &Path, given: &[PathBuf]) -> Result<Vec<FileToSend>> {
    let list = |path: &PathBuf| {
        let root = path.parent().filter(|_| path.has_root() && !path.starts_with(directory)).unwrap_or(directory);
        let name = paths::relative_name(path.strip_prefix(root).unwrap_or(path));
        name.and_then(|name| paths::list(root, &name)).with_context(|| format!("cannot sync {}", path.display()))
    };
    Ok(given.iter().map(list).collect::<Result<Vec<_>>>()?.concat())
}

/// The names on the target of the paths of `--fetch`.
pub fn names_to_fetch(directory: &Path, given: &[PathBuf]) -> Result<Vec<String>> {
    let name = |path: &PathBuf| {
        let name = paths::relative_name(path.strip_prefix(directory).unwrap_or(path));
        let checked = name.and_then(|name| paths::join_inside(directory, &name).map(|_| name));
        checked.with_context(|| format!("cannot fetch {}", path.display()))
    };
    given.iter().map(name).collect()
}
