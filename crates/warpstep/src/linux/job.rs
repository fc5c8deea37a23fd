//! The job that a monitor starts on the target machine. It runs the command line that the client sent.

use crate::arguments::origin::{self, Origin};
use crate::arguments::{self, CliCommand};
use crate::monitor::{JobRequest, SessionChannel, fetch_sources_through, files_named_by};
use anyhow::{Context, Result};

/// Receives the client's command line, points its paths at the files that were sent, and gives it to `run_command`.
pub fn run_job(descriptors: &str, run_command: impl FnOnce(CliCommand, SessionChannel) -> Result<u8>) -> Result<u8> {
    let (request, session, sources) = warpstep_monitor::server::take_job_channels(descriptors)?;
    let JobRequest {
        arguments,
        directory,
        repository,
        program,
        inputs,
        outputs,
        include_directories,
        environment,
        has_terminal,
    } = postcard::from_bytes(&request)?;
    let mut action = arguments::parse(arguments.into_iter().map(|word| word.0).collect());
    let mut names = Vec::new();
    let files = files_named_by(&mut action).context("a monitor does not run that command")?;
    let build = files.program.command.first().map(Into::into).zip(include_directories);
    if let Some((given, sent)) = files.program.command.first_mut().zip(program) {
        names.push((sent.clone(), std::mem::replace(given, sent.into()).into()));
    }
    let sent = inputs.into_iter().chain(outputs.into_iter().map(Some));
    for (given, sent) in files.inputs.into_iter().chain(files.outputs).zip(sent) {
        names.extend(sent.map(|sent| (sent.clone(), std::mem::replace(given, sent))));
    }
    files.program.environment = environment;
    origin::set(Origin { directory: directory.0.into(), repository: repository.0.into(), names, build });
    fetch_sources_through(sources);
    run_command(action, SessionChannel { socket: session, has_terminal })
}
