//! Turns PROGRAM on the command line into something to run: an executable, a build of a `.cu` file, or a recording.

pub mod recording;

use crate::arguments::{ProgramArgs, TargetChoice};
use crate::toolkit::{self, BuildMode};
use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectKind};
use rustix::fs::{Mode, OFlags};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

pub fn is_source(path: &Path) -> bool {
    crate::output::has_extension(path, "cu")
}

/// Opens the terminal that an editor has made for the program, without making it warpstep's controlling terminal.
pub fn open_terminal(path: &Path) -> std::io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Returns the file to run, after building it if need be. Fails if warpstep could not catch that file's CUDA calls.
pub fn executable(program: &ProgramArgs, build: BuildMode) -> Result<PathBuf> {
    let given = Path::new(&program.command[0]);
    let shown = given.display();
    if is_source(given) {
        let source = given.canonicalize().with_context(|| format!("cannot open {shown}"))?;
        let nvcc = toolkit::require_nvcc(program.install_toolkit)?;
        return toolkit::build(&nvcc, &source, build, crate::arch::choose_for_build(program, &nvcc));
    }
    if warpstep_recording::is_recording(given) {
        ensure!(program.command.len() == 1, "{shown} is a recording, which takes no arguments; options go before it");
        ensure!(program.target != TargetChoice::Gpu, "a recording replays on the virtual GPU; leave out --target gpu");
        return recording::open(given).map(|_| given.into());
    }
    // As in gdb, a bare name means a file here before one on the PATH.
    let path = match which::which(Path::new(".").join(given)).or_else(|_| which::which(given)) {
        Ok(path) => path,
        Err(_) if given.exists() => {
            bail!("{shown} is not an executable; give a program built by nvcc, or a .cu file")
        }
        Err(_) => bail!("{shown}: no such file, here or on the PATH"),
    };
    let contents = object::ReadCache::new(std::fs::File::open(&path).with_context(|| format!("cannot read {shown}"))?);
    match object::File::parse(&contents) {
        Ok(file) if file.kind() != ObjectKind::Relocatable && file.section_by_name(".interp").is_some() => {}
        Ok(file) if file.section_by_name(".nvFatBinSegment").is_some() => {
            bail!(
                "{shown} is not a dynamically linked executable, so its CUDA calls cannot be caught; link it without -static"
            )
        }
        Err(error) if object::FileKind::parse(&contents).is_ok() => {
            bail!("{shown} is truncated or damaged ({error}); rebuild it")
        }
        _ => {}
    }
    Ok(path)
}
