//! The configurations of launch.json, which arrive as the arguments of `launch`, `attach` and `restart`.
//!
//! Nsight's keys are accepted where they have a meaning here, and other keys are ignored. Parsing touches no file.

pub(crate) mod env_file;
mod program;

pub use program::{GpuChoice, ProgramConfiguration, RemoteConfiguration};

use crate::json::{ignore_if_wrong, read_object};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;

/// The configuration of a `launch` or a `restart`.
#[derive(Clone, PartialEq)]
pub(crate) struct LaunchConfiguration {
    pub program: ProgramConfiguration,
    /// The terminal that the editor should open for the program. Without one, output goes to the Debug Console.
    pub terminal: Option<TerminalKind>,
    pub startup: StartupOptions,
}

/// The configuration of an `attach`.
pub(crate) struct AttachConfiguration {
    pub target: AttachTarget,
    pub startup: StartupOptions,
}

pub(crate) enum AttachTarget {
    Process { pid: u32, remote: RemoteConfiguration },
    CoreDump(PathBuf),
}

/// The options that launching and attaching have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct StartupOptions {
    /// The user chose "Run Without Debugging", so nothing may stop the program.
    pub no_debug: bool,
    pub stop_at_entry: StopAtEntry,
    pub breaks_on_launch: bool,
    pub stops_at_failed_calls: bool,
    /// Console commands that run before the program starts.
    pub init_commands: Vec<String>,
}

/// Whether the program stops in `main`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum StopAtEntry {
    #[default]
    Never,
    Always,
    /// It stops only if no breakpoint is in this program.
    WithoutBreakpoints,
}

/// Read from the "console" key, and written as the "kind" of a `runInTerminal` request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum TerminalKind {
    #[serde(rename(deserialize = "integratedTerminal", serialize = "integrated"))]
    Integrated,
    #[serde(rename(deserialize = "externalTerminal", serialize = "external"))]
    External,
}

impl LaunchConfiguration {
    pub fn parse(configuration: &Value) -> Result<LaunchConfiguration> {
        #[derive(Deserialize)]
        struct Keys {
            #[serde(deserialize_with = "ignore_if_wrong")]
            console: Option<TerminalKind>,
        }
        Ok(LaunchConfiguration {
            program: ProgramConfiguration::parse(configuration)?,
            terminal: read_object::<Keys>(configuration)?.console,
            startup: StartupOptions::parse(configuration)?,
        })
    }
}

impl AttachConfiguration {
    pub fn parse(configuration: &Value) -> Result<AttachConfiguration> {
        #[derive(Deserialize)]
        struct Keys {
            core: Option<PathBuf>,
        }
        let pid = parse_process_id(configuration)?;
        let remote = RemoteConfiguration::parse(configuration)?;
        let target = match (pid, read_object::<Keys>(configuration)?.core) {
            // To the operating system, 0 and negative ids name whole groups of processes.
            (Some(pid @ 1..=0x7FFF_FFFF), _) => AttachTarget::Process { pid, remote },
            (_, Some(path)) => AttachTarget::CoreDump(path),
            _ => bail!("Give \"processId\", or \"core\"."),
        };
        Ok(AttachConfiguration { target, startup: StartupOptions::parse(configuration)? })
    }
}

/// Reads "processId", which is a number, or a string if it comes from a process picker.
fn parse_process_id(configuration: &Value) -> Result<Option<u32>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct NumberKey {
        process_id: Option<u32>,
    }
    match configuration.get("processId") {
        Some(Value::String(text)) => Ok(Some(text.parse().context("\"processId\" is no number")?)),
        _ => Ok(read_object::<NumberKey>(configuration)?.process_id),
    }
}

impl StartupOptions {
    fn parse(configuration: &Value) -> Result<StartupOptions> {
        #[derive(PartialEq, Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum OnApiError {
            Hide,
            Ignore,
            Stop,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            no_debug: Option<bool>,
            stop_at_entry: Value,
            break_on_launch: Option<bool>,
            #[serde(rename = "onAPIError", deserialize_with = "ignore_if_wrong")]
            on_api_error: Option<OnApiError>,
            init_commands: Option<Vec<String>>,
        }
        let keys: Keys = read_object(configuration)?;
        let init_commands = keys.init_commands.unwrap_or_default();
        if keys.no_debug == Some(true) {
            return Ok(StartupOptions { no_debug: true, init_commands, ..StartupOptions::default() });
        }
        let stop_at_entry = match keys.stop_at_entry {
            Value::Null | Value::Bool(false) => StopAtEntry::Never,
            Value::Bool(true) => StopAtEntry::Always,
            Value::String(word) if word == "auto" => StopAtEntry::WithoutBreakpoints,
            _ => bail!("\"stopAtEntry\" is true, false or \"auto\"."),
        };
        Ok(StartupOptions {
            no_debug: false,
            stop_at_entry,
            breaks_on_launch: keys.break_on_launch.unwrap_or(false),
            stops_at_failed_calls: keys.on_api_error == Some(OnApiError::Stop),
            init_commands,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn running_without_debugging_turns_every_stop_off() {
        let mut configuration = json!({ "stopAtEntry": "auto", "breakOnLaunch": true, "onAPIError": "stop" });
        let expected = StartupOptions {
            stop_at_entry: StopAtEntry::WithoutBreakpoints,
            breaks_on_launch: true,
            stops_at_failed_calls: true,
            ..StartupOptions::default()
        };
        assert_eq!(StartupOptions::parse(&configuration).unwrap(), expected);
        configuration["noDebug"] = true.into();
        let expected = StartupOptions { no_debug: true, ..StartupOptions::default() };
        assert_eq!(StartupOptions::parse(&configuration).unwrap(), expected);
    }

    #[test]
    fn the_console_key_chooses_a_terminal() {
        let cases = [
            ("internalConsole", None),
            ("integratedTerminal", Some(TerminalKind::Integrated)),
            ("externalTerminal", Some(TerminalKind::External)),
        ];
        for (console, terminal) in cases {
            let parsed = LaunchConfiguration::parse(&json!({ "program": "app", "console": console })).unwrap();
            assert_eq!(parsed.terminal, terminal);
        }
    }

    #[test]
    fn attaching_needs_one_process_or_a_core_dump() {
        let target = |configuration| AttachConfiguration::parse(&configuration).map(|parsed| parsed.target);
        assert!(matches!(target(json!({ "processId": 42 })), Ok(AttachTarget::Process { pid: 42, .. })));
        assert!(matches!(target(json!({ "processId": "42" })), Ok(AttachTarget::Process { pid: 42, .. })));
        assert!(matches!(target(json!({ "processId": 0, "core": "dump" })), Ok(AttachTarget::CoreDump(_))));
        for pid in [json!(null), json!(0), json!(-1), json!(u32::MAX), json!("pick")] {
            assert!(target(json!({ "processId": pid })).is_err(), "{pid}");
        }
    }
}
