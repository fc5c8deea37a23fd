//! Builds a `.cu` file, unless the cache has a build of the very same inputs.

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub enum Build {
    Debug,
    Optimised,
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let hasher = parts.into_iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
    format!("{:x}", hasher.finalize())[..24].into()
}

/// Changes whenever nvcc or a file in the make rule does.
fn fingerprint(nvcc: &Path, rule: &str) -> String {
    // A make rule escapes spaces, and nothing else that we allow in a path.
    let words = rule.replace("\\\n", " ").replace("\\ ", "\0");
    let inputs = words
        .split_whitespace()
        .skip_while(|word| !word.ends_with(':'))
        .skip(1)
        .map(|word| PathBuf::from(word.replace('\0', " ")));
    let stamp =
        |path: PathBuf| format!("{:?}", fs::metadata(path).and_then(|file| Ok((file.len(), file.modified()?))).ok());
    digest(inputs.chain([nvcc.into()]).map(stamp).collect::<Vec<_>>().iter().map(String::as_bytes))
}

/// nvcc's messages go to the terminal as they are.
pub fn build(nvcc: &Path, source: &Path, build: Build) -> Result<PathBuf> {
    // nvcc hands paths to a shell inside double quotes.
    if let Some(character) = source.to_string_lossy().chars().find(|character| "$`\"\\\n".contains(*character)) {
        bail!("nvcc cannot build {} safely because of the {character:?} in its path; rename it", source.display());
    }
    let flags: &[&str] = match build {
        Build::Debug => &["-g", "-G"],
        Build::Optimised => &["-O2", "-lineinfo"],
    };
    let settings = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"]
        .map(|name| std::env::var_os(name).unwrap_or_default());
    let key =
        [nvcc.as_os_str(), source.as_os_str(), flags[0].as_ref()].into_iter().chain(settings.iter().map(AsRef::as_ref));
    let directory = super::cache()?.join("builds").join(digest(key.map(OsStrExt::as_bytes)));
    let (program, record) = (directory.join(source.file_stem().unwrap_or_default()), directory.join(".inputs"));
    if let Ok(text) = fs::read_to_string(&record)
        && text.split_once('\n').is_some_and(|(then, rule)| then == fingerprint(nvcc, rule))
        && program.exists()
    {
        return Ok(program);
    }

    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let staging = tempfile::tempdir_in(&directory)?;
    let mut command = Command::new(nvcc);
    command
        .args(flags)
        .arg(source)
        .args(["-MD", "-MF"])
        .arg(staging.path().join("rule"))
        .arg("-o")
        .arg(staging.path().join("program"));
    // A toolkit installed by pip has its libraries where nvcc does not look.
    if let Some(libraries) =
        nvcc.ancestors().nth(2).map(|home| home.join("lib")).filter(|path| path.join("libcudart_static.a").exists())
    {
        command.arg("-L").arg(libraries);
    }
    let status = command
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot run {}", nvcc.display()))?;
    ensure!(status.success(), "nvcc could not build {}", source.display());
    let rule = String::from_utf8_lossy(&fs::read(staging.path().join("rule"))?).into_owned();
    fs::write(staging.path().join("record"), format!("{}\n{rule}", fingerprint(nvcc, &rule)))?;
    fs::rename(staging.path().join("program"), &program)?;
    fs::rename(staging.path().join("record"), record)?;
    Ok(program)
}
