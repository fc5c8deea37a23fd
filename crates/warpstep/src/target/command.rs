//! Builds the command that starts the user's program.

use crate::arguments::ProgramArgs;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use warpstep_engine::StartOptions;
use warpstep_protocol::{Error, Redirection};
use warpstep_system::processes::in_own_group;
use warpstep_system::streams::open_terminal;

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
        for (name, value) in options.environment.clone().into_iter().chain(start.environment.drain(..)) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(terminal) = &options.terminal {
            let open = || open_terminal(terminal).map_err(|error| cannot_start(terminal, error));
            command.stdin(open()?).stdout(open()?).stderr(open()?);
        }
        if options.starts_ranks {
            in_own_group(command.stdin(Stdio::null()));
        }
        redirect(&mut command, &start.redirections)?;
        Ok(command)
    }
}

fn redirect(command: &mut Command, redirections: &[Redirection]) -> Result<(), Error> {
    let cannot_open = |path: &str, error| Error(format!("cannot open {path}: {error}"));
    let mut output: Option<File> = None;
    for redirection in redirections {
        match redirection {
            Redirection::Input(path) => command.stdin(File::open(path).map_err(|error| cannot_open(path, error))?),
            &Redirection::Output { ref path, is_for_errors, appends } => {
                let file = File::options().create(true).write(true).append(appends).truncate(!appends).open(path);
                let file = file.map_err(|error| cannot_open(path, error))?;
                if is_for_errors {
                    command.stderr(file)
                } else {
                    output = Some(file.try_clone().map_err(|error| cannot_open(path, error))?);
                    command.stdout(file)
                }
            }
            Redirection::ErrorsToOutput => match &output {
                Some(file) => command.stderr(file.try_clone().map_err(|error| cannot_open("the output again", error))?),
                None => return Err(Error("Write 2>&1 after > FILE.".into())),
            },
        };
    }
    Ok(())
}

pub fn cannot_start(executable: &Path, error: impl std::fmt::Display) -> Error {
    Error(format!("cannot start {}: {error}", executable.display()))
}
