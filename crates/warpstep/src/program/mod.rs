//! Turns PROGRAM on the command line into something to run: an executable, a build of a `.cu` file, or a recording.

pub mod recording;

use crate::arguments::{ProgramArgs, TargetChoice};
use crate::toolkit::{self, BuildMode};
use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectKind};
use std::env::consts::ARCH;
use std::io::Read;
use std::path::{Path, PathBuf};

pub fn is_source(path: &Path) -> bool {
    crate::output::has_extension(path, "cu")
}

/// Names what a program was built for, if this machine is something else.
fn foreign_kind(path: &Path) -> Option<&'static str> {
    const X86_64: u8 = 62;
    const AARCH64: u8 = 183;
    // An ELF header's first 20 bytes end with its processor.
    let mut start = [0; 20];
    std::fs::File::open(path.is_file().then_some(path)?).ok()?.read_exact(&mut start).ok()?;
    match start {
        [b'M', b'Z', ..] => Some("Windows"),
        [0xCF, 0xFA, 0xED, 0xFE, ..] | [0xCA, 0xFE, 0xBA, 0xBE, ..] => Some("macOS"),
        [0x7F, b'E', b'L', b'F', .., X86_64, 0] if ARCH != "x86_64" => Some("x86_64"),
        [0x7F, b'E', b'L', b'F', .., AARCH64, 0] if ARCH != "aarch64" => Some("aarch64"),
        _ => None,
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
    if let Some(kind) = foreign_kind(given) {
        bail!(
            "{shown} is built for {kind}, and this is Linux on {ARCH}; build it for that, or give its .cu file with --build-on-target"
        );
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
