//! Builds a `.cu` file, unless the cache has a build of the very same inputs.

use super::inputs::{self, Stamps};
use crate::arguments::{Arch, origin};
use crate::render;
use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use warpstep_user_files::FileStamp;

/// How often a build is tried if its sources change while it runs.
const MAX_ATTEMPTS: u32 = 4;

#[derive(Clone, Copy)]
pub enum BuildMode {
    Debug,
    Optimised,
}

fn digest(value: impl std::fmt::Debug) -> String {
    format!("{:x}", Sha256::digest(format!("{value:?}")))[..24].into()
}

/// One source with one set of options, and its directory in the cache.
struct CachedBuild<'a> {
    nvcc: &'a Path,
    source: &'a Path,
    flags: Vec<OsString>,
    directory: PathBuf,
}

impl CachedBuild<'_> {
    fn stamps(&self, rule: &[u8]) -> Stamps {
        inputs::stamps(
            [inputs::prerequisites(rule), inputs::implicit_inputs(self.nvcc), vec![self.source.into()]].concat(),
        )
    }

    fn fingerprint(&self, stamps: &Stamps) -> String {
        digest((stamps, inputs::shadowing_candidates(self.source, stamps)))
    }

    /// Leaves the program in `staging`, and returns its make rule.
    fn compile(&self, staging: &Path) -> Result<Vec<u8>> {
        let mut command = Command::new(self.nvcc);
        command.args(&self.flags).arg(self.source);
        command.args(["-MD", "-MF"]).arg(staging.join("rule")).arg("-o").arg(staging.join("program"));
        let status =
            super::watchdog::run(command, staging).with_context(|| format!("cannot run {}", self.nvcc.display()))?;
        if !status.success() {
            if let Some(limit) = warpstep_agent_protocol::arena::limit_in_force() {
                render::notice(format_args!("`{limit}` is in force, and nvcc may need more; try `{limit} unlimited`"));
            }
            let name = origin::users_program().unwrap_or(self.source);
            bail!("nvcc could not build {}", name.display());
        }
        Ok(fs::read(staging.join("rule"))?)
    }

    /// Builds the program unless it is up to date. The file `.inputs` holds the last build's fingerprint on its first
    /// line, and then its make rule.
    fn bring_up_to_date(&self, program: &Path) -> Result<()> {
        let record = self.directory.join(".inputs");
        let recorded = fs::read(&record).unwrap_or_default();
        let mut parts = recorded.splitn(2, |&byte| byte == b'\n');
        let fingerprint = parts.next();
        let mut before = self.stamps(parts.next().unwrap_or_default());
        let all_inputs_exist = before.values().all(Option::is_some);
        if all_inputs_exist && fingerprint == Some(self.fingerprint(&before).as_bytes()) && program.exists() {
            return Ok(());
        }
        let _lock = super::lock_cache(&self.directory)?;
        for _ in 0..MAX_ATTEMPTS {
            let staging = tempfile::tempdir_in(&self.directory)?;
            let start_time = FileStamp::of(staging.path()).map(|stamp| stamp.changed);
            let rule = self.compile(staging.path())?;
            let after = self.stamps(&rule);
            let is_unchanged = after.iter().all(|(path, new)| match before.get(path) {
                Some(old) => old == new,
                None => new.map(|stamp| stamp.changed) < start_time,
            });
            if is_unchanged {
                fs::write(staging.path().join("record"), [self.fingerprint(&after).as_bytes(), &rule].join(&b'\n'))?;
                fs::rename(staging.path().join("program"), program)?;
                return Ok(fs::rename(staging.path().join("record"), record)?);
            }
            before = after;
        }
        bail!("{} or one of its headers keeps changing while it is built; try again", self.source.display())
    }
}

/// Returns the path of the built program. If `arch` is `None`, nvcc chooses the architecture.
pub fn build(nvcc: &Path, source: &Path, build: BuildMode, arch: Option<Arch>) -> Result<PathBuf> {
    // nvcc hands paths to a shell inside double quotes.
    if let Some(character) = source.to_string_lossy().chars().find(|character| "$`\"\\\n".contains(*character)) {
        bail!("nvcc cannot build {} safely because of the {character:?} in its path; rename it", source.display());
    }
    let mut flags: Vec<OsString> = match build {
        BuildMode::Debug => vec!["-g".into(), "-G".into()],
        BuildMode::Optimised => vec!["-O2".into(), "-lineinfo".into()],
    };
    flags.extend(arch.map(|arch| format!("-arch={arch}").into()));
    // nvcc knows the ending only in lower case.
    if source.extension().is_none_or(|ending| ending != "cu") {
        flags.extend(["-x".into(), "cu".into()]);
    }
    // A toolkit installed by pip has its libraries where nvcc does not look.
    let libraries = nvcc.ancestors().nth(2).map(|home| home.join("lib"));
    if let Some(libraries) = libraries.filter(|path| path.join("libcudart_static.a").exists()) {
        flags.extend(["-L".into(), libraries.into()]);
    }
    let directory = match origin::sent_include_directories() {
        // A job's folder is new each time, so its build goes with it.
        Some(folders) => {
            flags.extend(folders.iter().flat_map(|folder| ["-I".into(), folder.into()]));
            std::path::absolute(warpstep_monitor::paths::BUILD_FOLDER)?
        }
        None => super::cache()?.join("builds").join(digest((nvcc, source, &flags, inputs::environment_settings()))),
    };
    let program = directory.join(source.file_stem().unwrap_or_default());
    CachedBuild { nvcc, source, flags, directory }.bring_up_to_date(&program)?;
    Ok(program)
}
