//! Turns PROGRAM on the command line into something to run: an executable, a build of a `.cu` file, or a recording.

pub mod recording;

use crate::arguments::{ProgramArgs, TargetChoice};
use crate::toolkit::{self, BuildMode};
use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{Architecture, Object, ObjectKind, ReadCache, ReadRef};
use std::env::consts::ARCH;
use std::fs::File;
use std::path::{Path, PathBuf};

pub fn is_source(path: &Path) -> bool {
    crate::output::has_extension(path, "cu")
}

/// Names what a program was built for, if this machine is something else.
fn foreign_kind(contents: &ReadCache<File>, processor: Option<Architecture>) -> Option<String> {
    match contents.read_bytes_at(0, 4).ok()? {
        [b'M', b'Z', ..] => Some("Windows".into()),
        [0xCF, 0xFA, 0xED, 0xFE] | [0xCA, 0xFE, 0xBA, 0xBE] => Some("macOS".into()),
        _ => Some(format!("{:?}", processor?).to_lowercase()).filter(|name| name != ARCH),
    }
}

/// Returns the file to run, after building it if need be. Fails if warpstep could not catch that file's CUDA calls.
pub fn executable(program: &ProgramArgs, build: BuildMode) -> Result<PathBuf> {
    let given = Path::new(&program.command[0]);
    let shown = given.display();
    if !warpstep_system::RUNS_PROGRAMS && !warpstep_recording::is_recording(given) {
        ensure!(given.exists() || !crate::output::has_extension(given, "wrec"), "{shown}: no such file");
        bail!("{shown} is not a recording, and {}", warpstep_system::needs_target());
    }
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
    let runnable = which::which(Path::new(".").join(given)).or_else(|_| which::which(given)).ok();
    let not_executable = || anyhow!("{shown} is not an executable; give a program built by nvcc, or a .cu file");
    ensure!(runnable.is_some() || given.exists(), "{shown}: no such file, here or on the PATH");
    let file = runnable.as_deref().or(given.is_file().then_some(given)).ok_or_else(not_executable)?;
    let contents = ReadCache::new(File::open(file).with_context(|| format!("cannot read {shown}"))?);
    let parsed = object::File::parse(&contents);
    if let Some(kind) = foreign_kind(&contents, parsed.as_ref().ok().map(Object::architecture)) {
        bail!(
            "{shown} is built for {kind}, and this is Linux on {ARCH}; build it for that, or give its .cu file with --build-on-target"
        );
    }
    let path = runnable.ok_or_else(not_executable)?;
    match parsed {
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
