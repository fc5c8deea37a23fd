//! From PROGRAM on the command line to a session.

use crate::arguments::{Launch, Target};
use crate::render;
use crate::toolkit::{self, Build};
use anyhow::{Context, Result, bail};
use object::{Object, ObjectKind};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_engine::data::Message;
use warpstep_engine::{Error, Session};
use warpstep_virtual_gpu::{Options, VirtualGpu};

const AGENT: &[u8] = include_bytes!(env!("WARPSTEP_AGENT"));

/// With a flag for Ctrl-C, the session is for debugging.
pub fn session(launch: &Launch, interrupt: Option<Arc<AtomicBool>>) -> Result<Session> {
    if launch.target == Target::Gpu {
        bail!("this version of warpstep cannot drive a real GPU; use --target virtual");
    }
    let is_debugged = interrupt.is_some();
    let executable = executable(launch, if is_debugged { Build::Debug } else { Build::Optimised })?;
    if launch.target == Target::Auto {
        render::complain("using the virtual GPU");
    }
    let (path, devices, mut arguments) = (executable.clone(), launch.devices, launch.command[1..].to_vec());
    let launcher = move |new_arguments: Option<&[String]>| {
        if let Some(new_arguments) = new_arguments {
            arguments = new_arguments.iter().map(OsString::from).collect();
        }
        let mut command = Command::new(&path);
        command.args(&arguments);
        let options =
            Options { devices, is_debugged, keeps_log: false, interrupt: interrupt.clone().unwrap_or_default() };
        match VirtualGpu::start(command, AGENT, options) {
            Ok(gpu) => Ok(Box::new(gpu) as _),
            Err(error) => Err(Error(format!("cannot start {}: {error}", path.display()))),
        }
    };
    let tell = |message| match message {
        Message::Notice(text) => render::complain(text),
        Message::Output(text) => render::write(text),
    };
    Ok(Session::new(executable, is_debugged, Box::new(launcher), Box::new(tell)))
}

fn executable(launch: &Launch, build: Build) -> Result<PathBuf> {
    let given = Path::new(&launch.command[0]);
    let shown = given.display();
    if given.extension().is_some_and(|extension| extension == "cu") {
        let source = given.canonicalize().with_context(|| format!("cannot open {shown}"))?;
        return toolkit::build(&toolkit::require(launch.install_toolkit)?, &source, build);
    }
    // As in gdb, a bare name means a file here before one on the PATH.
    let path = match which::which(Path::new(".").join(given)).or_else(|_| which::which(given)) {
        Ok(path) => path,
        Err(_) if given.exists() => bail!("{shown} is not an executable; give a program built by nvcc, or a .cu file"),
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
