//! The files that `--output` names, and the files that it must never replace.

use crate::arguments::Launch;
use anyhow::{Context, Result, bail};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use warpstep_user_files::Output;

/// A debugger's output is never one of these, so such a name is a slip, as in `-o tiny.cu ./tiny`.
const SOURCE_ENDINGS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hh", "hpp", "hxx", "inl", "ptx", "py", "rs"];

/// Fills in `%p`, `%q{VAR}` and `%%`, as NVIDIA's tools do.
fn expand(pattern: &str) -> Result<String> {
    let Some((before, rest)) = pattern.split_once('%') else { return Ok(pattern.into()) };
    let (value, rest) = if let Some(rest) = rest.strip_prefix('p') {
        (std::process::id().to_string(), rest)
    } else if let Some(rest) = rest.strip_prefix('%') {
        ("%".into(), rest)
    } else if let Some((name, rest)) = rest.strip_prefix("q{").and_then(|rest| rest.split_once('}')) {
        (std::env::var(name).with_context(|| format!("the output's name needs the variable {name}"))?, rest)
    } else {
        bail!("in an output's name, % must begin %p, %q{{VAR}} or %%");
    };
    Ok(format!("{before}{value}{}", expand(rest)?))
}

pub fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))
}

/// The files that a launch may read: the program, its arguments with or without `--name=`, and our standard input.
fn inputs(launch: &Launch) -> Vec<PathBuf> {
    let values = launch.command.iter().filter_map(|word| word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1));
    let words = launch.command.iter().map(AsRef::as_ref).chain(values.map(OsStr::from_bytes));
    let on_path = launch.command.first().and_then(|program| which::which(program).ok());
    words.map(PathBuf::from).chain(on_path).chain(["/dev/stdin".into()]).collect()
}

fn is_machine_code(path: &Path) -> bool {
    std::fs::File::open(path).is_ok_and(|file| object::FileKind::parse(&object::ReadCache::new(file)).is_ok())
}

/// The output of a launch. It replaces nothing that the launch reads, and no source file or program.
pub fn open(pattern: impl AsRef<Path>, launch: &Launch) -> Result<Output> {
    let pattern = pattern.as_ref();
    let path = pattern.to_str().map(expand).transpose()?.map_or(pattern.into(), PathBuf::from);
    let output = Output::new(path)?;
    output.refuse_inputs(inputs(launch))?;
    if let Some(old) = output.path().canonicalize().ok().filter(|_| !output.is_stream()) {
        if SOURCE_ENDINGS.iter().any(|ending| has_ending(&old, ending)) {
            bail!(output.refusal("it is a source file"));
        }
        if is_machine_code(&old) {
            bail!(output.refusal("it is a program or a library"));
        }
    }
    Ok(output)
}

/// A report or a profile must not take the place of a recording, which may have cost hours on a GPU.
pub fn refuse_recording(output: &Output) -> Result<()> {
    if !output.is_stream() && warpstep_recording::is_recording(output.path()) {
        bail!(output.refusal("it is a recording"));
    }
    Ok(())
}
