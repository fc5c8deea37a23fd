//! Files that warpstep writes for the user. Each appears whole or not at all.

use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Made before the work, so that a bad name fails at once.
pub struct Output(pub PathBuf);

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

impl Output {
    pub fn new(pattern: impl AsRef<Path>) -> Result<Output> {
        let pattern = pattern.as_ref();
        let output = Output(pattern.to_str().map(expand).transpose()?.map_or(pattern.into(), PathBuf::from));
        if output.0.is_dir() {
            bail!("cannot write {}: it is a directory", output.0.display());
        }
        if !output.is_stream() {
            output.staging()?;
        }
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Such as `/dev/stdout`, which must not be replaced.
    fn is_stream(&self) -> bool {
        self.0.symlink_metadata().is_ok_and(|found| !found.is_file())
    }

    fn staging(&self) -> Result<tempfile::NamedTempFile> {
        let directory = self.0.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(directory);
        file.map_err(|error| anyhow::anyhow!("cannot write {}: {}", self.0.display(), error.kind()))
    }

    pub fn write(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        let written = if self.is_stream() {
            File::create(&self.0).and_then(|mut file| file.write_all(contents.as_ref()))
        } else {
            let mut file = self.staging()?;
            file.write_all(contents.as_ref()).and_then(|()| Ok(file.persist(&self.0).map(drop)?))
        };
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}
