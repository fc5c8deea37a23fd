//! The part of a launch configuration that says which program runs, with what input, and on which GPU and machine.

use super::env_file::{self, EnvironmentChange};
use crate::json::read_object;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What debugging, checking and profiling a launch configuration have in common.
///
/// It has no `Debug`, so that environment variables and tickets cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct ProgramConfiguration {
    /// An executable, a `.cu` file or a recording.
    pub path: PathBuf,
    pub arguments: Vec<String>,
    working_directory: Option<PathBuf>,
    env_file: Option<PathBuf>,
    /// These apply in order, so the last change to a name wins.
    pub environment: Vec<EnvironmentChange>,
    pub gpu: GpuChoice,
    pub devices: u32,
    /// An architecture such as `sm_80`, as the user wrote it.
    pub arch: Option<String>,
    pub seed: Option<u64>,
    pub install_toolkit: bool,
    /// Whether a check also reports where NaNs are made.
    pub checks_nans: bool,
    pub remote: RemoteConfiguration,
}

/// The value of the "target" key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuChoice {
    #[default]
    Auto,
    Gpu,
    Virtual,
}

/// The keys for running on another machine. Each means the same as the command line's option of that name.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteConfiguration {
    pub via: Option<String>,
    #[serde(rename = "remote")]
    pub ticket: Option<String>,
    pub sync: Vec<PathBuf>,
    pub fetch: Vec<PathBuf>,
    pub fetch_limit: Option<String>,
    pub exclusive: bool,
    pub build_on_target: bool,
}

/// The keys as launch.json has them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    program: PathBuf,
    cwd: Option<PathBuf>,
    devices: Option<u32>,
    arch: Option<String>,
    target: Option<GpuChoice>,
    seed: Option<u64>,
    install_toolkit: Option<bool>,
    env_file: Option<PathBuf>,
    environment: Option<Vec<EnvironmentEntry>>,
    env: Option<BTreeMap<String, Option<String>>>,
    nan: Option<bool>,
}

#[derive(Deserialize)]
struct EnvironmentEntry {
    name: String,
    value: Option<String>,
}

/// Reads "args", which is a list, or one string that is split as a shell would split it.
fn parse_arguments(configuration: &Value) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct ListKey {
        args: Option<Vec<String>>,
    }
    match configuration.get("args") {
        Some(Value::String(line)) => shlex::split(line).context("A quote in \"args\" is not closed."),
        _ => Ok(read_object::<ListKey>(configuration)?.args.unwrap_or_default()),
    }
}

impl RemoteConfiguration {
    pub(super) fn parse(configuration: &Value) -> Result<RemoteConfiguration> {
        RemoteConfiguration::deserialize(configuration)
            .context("\"via\" and \"remote\" are strings, and \"sync\" and \"fetch\" lists of paths")
    }
}

impl ProgramConfiguration {
    pub fn parse(configuration: &Value) -> Result<ProgramConfiguration> {
        // Nsight's remote sessions have an object here.
        ensure!(
            !configuration.get("target").is_some_and(Value::is_object),
            "\"target\" is auto, gpu or virtual; for another machine, give \"via\" or \"remote\"."
        );
        let keys: Keys = read_object(configuration)?;
        let listed = keys.environment.into_iter().flatten().map(|EnvironmentEntry { name, value }| (name, value));
        let is_given = |path: &PathBuf| !path.as_os_str().is_empty();
        Ok(ProgramConfiguration {
            path: keys.program,
            arguments: parse_arguments(configuration)?,
            working_directory: keys.cwd.filter(is_given),
            env_file: keys.env_file.filter(is_given),
            environment: listed.chain(keys.env.into_iter().flatten()).collect(),
            gpu: keys.target.unwrap_or_default(),
            devices: keys.devices.unwrap_or(1),
            arch: keys.arch,
            seed: keys.seed,
            install_toolkit: keys.install_toolkit.unwrap_or(false),
            checks_nans: keys.nan.unwrap_or(false),
            remote: RemoteConfiguration::parse(configuration)?,
        })
    }

    /// Moves this process to the program's working directory, and returns the configuration with its "envFile" read.
    ///
    /// Without a "cwd", the directory is the program's own. A relative "cwd", or without one a relative "program",
    /// begins at `base`.
    pub fn resolve(&self, base: &Path, read_lines: fn(&Path) -> Result<Vec<String>>) -> Result<Self> {
        let mut resolved = self.clone();
        let directory = match &self.working_directory {
            Some(directory) => base.join(directory),
            None if base.join(&self.path).is_file() => {
                resolved.path = base.join(&self.path);
                resolved.path.parent().unwrap_or(base).to_owned()
            }
            None => base.to_owned(),
        };
        std::env::set_current_dir(&directory)
            .with_context(|| format!("cannot use {} as \"cwd\"", directory.display()))?;
        if let Some(path) = resolved.env_file.take() {
            let from_file = env_file::parse(&read_lines(&path)?).with_context(|| path.display().to_string())?;
            resolved.environment.splice(..0, from_file);
        }
        Ok(resolved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn arguments_are_a_list_or_one_string() {
        for args in [json!(["-n", "two words"]), json!("-n 'two words'")] {
            let parsed = ProgramConfiguration::parse(&json!({ "program": "app", "args": args })).unwrap();
            assert_eq!(parsed.arguments, ["-n", "two words"]);
        }
    }

    #[test]
    fn env_overrides_environment_and_null_removes_a_variable() {
        let configuration =
            json!({ "program": "app", "env": { "A": null }, "environment": [{ "name": "A", "value": "1" }] });
        let parsed = ProgramConfiguration::parse(&configuration).unwrap();
        assert_eq!(parsed.environment, [("A".into(), Some("1".into())), ("A".into(), None)]);
    }

    #[test]
    fn a_wrong_key_is_named() {
        let cases = [
            ("program", json!(7)),
            ("args", json!("'open")),
            ("args", json!([1])),
            ("target", json!({ "host": "gpu1" })),
            ("target", json!("cpu")),
            ("sync", json!("data")),
        ];
        for (key, value) in cases {
            let mut configuration = json!({ "program": "app" });
            configuration[key] = value;
            let error = ProgramConfiguration::parse(&configuration).err().expect(key).to_string();
            assert!(error.contains(&format!("\"{key}\"")), "{error}");
        }
    }
}
