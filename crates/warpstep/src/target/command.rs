//! Builds the command that starts the user's program.

use crate::arguments::ProgramArgs;
use crate::program::open_terminal;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use warpstep_engine::StartOptions;
use warpstep_protocol::Error;

/// The program with its arguments, and nothing of warpstep's.
pub fn plain_command(executable: &Path, options: &ProgramArgs) -> Command {
    let mut command = Command::new(executable);
    command.args(&options.command[1..]);
    command
}

/// Returns a function that makes the command for each run. Arguments stay until a run is given new ones.
pub fn command_builder(
    executable: &Path,
    options: &ProgramArgs,
) -> impl FnMut(&mut StartOptions) -> Result<Command, Error> + use<> {
    let path = executable.to_owned();
    let mut options = options.clone();
    move |start| {
        if let Some(arguments) = start.arguments.take() {
            options.command.splice(1.., arguments.into_iter().map(OsString::from));
        }
        let mut command = plain_command(start.executable.as_ref().unwrap_or(&path), &options);
        command.envs(start.environment.drain(..));
        for (name, value) in &options.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(terminal) = &options.terminal {
            let open = || open_terminal(terminal).map_err(|error| cannot_start(terminal, error));
            command.stdin(open()?).stdout(open()?).stderr(open()?);
        }
        Ok(command)
    }
}

pub fn cannot_start(executable: &Path, error: impl std::fmt::Display) -> Error {
    Error(format!("cannot start {}: {error}", executable.display()))
}
