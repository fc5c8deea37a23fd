//! A configuration from launch.json. Nsight's keys are taken where they have a meaning here.

use super::{env_file, get, get_or};
use crate::arguments::Launch;
use crate::monitor::Place;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use warpstep_agent_protocol::limits::MAX_DEVICES;

/// When the program stops in `main`.
#[derive(Clone, Copy, Default)]
pub enum EntryStop {
    #[default]
    Never,
    Always,
    /// If none of the editor's breakpoints is in this program.
    WithoutBreakpoints,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: Option<String>,
}

pub fn entry_stop(configuration: &Value) -> Result<EntryStop> {
    Ok(match &configuration["stopAtEntry"] {
        Value::Null | Value::Bool(false) => EntryStop::Never,
        Value::Bool(true) => EntryStop::Always,
        word if word == "auto" => EntryStop::WithoutBreakpoints,
        _ => bail!("\"stopAtEntry\" is true, false or \"auto\"."),
    })
}

fn environment(configuration: &Value) -> Result<Vec<(String, Option<String>)>> {
    let file = get::<Option<PathBuf>>(configuration, "envFile")?.filter(|path| !path.as_os_str().is_empty());
    let mut all = file.as_deref().map(env_file::read).transpose()?.unwrap_or_default();
    let listed: Vec<Variable> = get_or(configuration, "environment", Vec::new())?;
    all.extend(listed.into_iter().map(|Variable { name, value }| (name, value)));
    all.extend(get_or(configuration, "env", BTreeMap::new())?);
    Ok(all)
}

pub fn place(configuration: &Value) -> Result<Place> {
    Place::deserialize(configuration)
        .context("\"via\" and \"remote\" are strings, and \"sync\" and \"fetch\" lists of paths")
}

/// Also moves to the working directory, which is the program's own unless one is given. A relative "cwd", or without
/// one a relative "program", begins at `home`.
pub fn launch(configuration: &Value, home: &Path) -> Result<Launch> {
    let mut program: PathBuf = get(configuration, "program")?;
    let given = get_or(configuration, "cwd", PathBuf::new())?;
    let mut directory = home.join(&given);
    if given.as_os_str().is_empty() && home.join(&program).is_file() {
        program = home.join(program);
        directory = program.parent().unwrap_or(home).to_owned();
    }
    std::env::set_current_dir(&directory).with_context(|| format!("cannot use {} as \"cwd\"", directory.display()))?;
    let words = match configuration["args"].as_str() {
        Some(line) => shlex::split(line).context("A quote in \"args\" is not closed.")?,
        None => get_or(configuration, "args", Vec::new())?,
    };
    let devices = get_or(configuration, "devices", 1)?;
    ensure!((1..=MAX_DEVICES).contains(&devices), "\"devices\" must be from 1 to {MAX_DEVICES}.");
    // Nsight's remote sessions have an object here.
    ensure!(
        !configuration["target"].is_object(),
        "\"target\" is auto, gpu or virtual; for another machine, give \"via\" or \"remote\"."
    );
    let arch = get::<Option<String>>(configuration, "arch")?.map(|text| text.parse()).transpose();
    Ok(Launch {
        arch: arch.map_err(|remedy: String| anyhow!("\"arch\" is wrong; {remedy}."))?,
        target: get_or(configuration, "target", Default::default())?,
        devices,
        seed: get(configuration, "seed")?,
        install_toolkit: get_or(configuration, "installToolkit", false)?,
        command: [program.into()].into_iter().chain(words.into_iter().map(Into::into)).collect(),
        environment: environment(configuration)?,
        place: place(configuration)?,
        ..Launch::default()
    })
}
