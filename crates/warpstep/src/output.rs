//! Opens the file that `--output` names, and refuses to replace a file that the user would miss.

use crate::arguments::ProgramArgs;
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};
use warpstep_system::files::text_from_bytes;
use warpstep_user_files::OutputFile;

/// warpstep writes no source files, so an output with such an extension is a mistake, as in `-o tiny.cu ./tiny`.
const SOURCE_EXTENSIONS: [&str; 14] =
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

pub fn has_extension(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending))
}

/// The files that a run may read: the program, its arguments with or without `--name=`, and standard input.
fn inputs(program: &ProgramArgs) -> Vec<PathBuf> {
    let values =
        program.command.iter().filter_map(|word| word.as_encoded_bytes().splitn(2, |&byte| byte == b'=').nth(1));
    let words = program.command.iter().cloned().chain(values.map(text_from_bytes));
    let on_path = program.command.first().and_then(|name| which::which(name).ok());
    words.map(PathBuf::from).chain(on_path).chain(["/dev/stdin".into()]).collect()
}

fn is_object_file(path: &Path) -> bool {
    std::fs::File::open(path).is_ok_and(|file| object::FileKind::parse(&object::ReadCache::new(file)).is_ok())
}

/// Opens an output. It must not replace a file that the run reads, a source file or a program.
pub fn open(pattern: impl AsRef<Path>, program: &ProgramArgs) -> Result<OutputFile> {
    let pattern = pattern.as_ref();
    let path = pattern.to_str().map(expand).transpose()?.map_or(pattern.into(), PathBuf::from);
    let output = OutputFile::new(path)?;
    output.refuse_inputs(inputs(program))?;
    if let Some(old) = output.path().canonicalize().ok().filter(|_| !output.is_stream()) {
        if SOURCE_EXTENSIONS.iter().any(|ending| has_extension(&old, ending)) {
            bail!(output.refusal("it is a source file"));
        }
        if is_object_file(&old) {
            bail!(output.refusal("it is a program or a library"));
        }
    }
    Ok(output)
}

/// A report or a profile must not take the place of a recording, which may have cost hours on a GPU.
pub fn refuse_recording(output: &OutputFile) -> Result<()> {
    if !output.is_stream() && warpstep_recording::is_recording(output.path()) {
        bail!(output.refusal("it is a recording"));
    }
    Ok(())
}
