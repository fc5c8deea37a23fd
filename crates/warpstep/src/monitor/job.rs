//! The job that a monitor starts on the target machine. It runs the command line that the client sent.

use super::files;
use crate::arguments::origin::{self, Origin};
use crate::arguments::{self, CliCommand};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

/// What the client tells the job. The monitor carries it as opaque bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct JobRequest {
    pub arguments: Vec<OsString>,
    /// The client's current directory, and the root of the repository that holds it.
    pub directory: OsString,
    pub repository: OsString,
    /// The path on the target of each file that was sent, in the order of [`files::named_by`].
    pub program: Option<PathBuf>,
    pub inputs: Vec<Option<PathBuf>>,
    pub outputs: Vec<PathBuf>,
    pub environment: Vec<(String, Option<String>)>,
    /// See [`SessionChannel::has_terminal`].
    pub has_terminal: bool,
}

/// The connection on which a `debug` job serves its session to the client's prompt or editor.
pub struct SessionChannel {
    pub socket: UnixStream,
    /// The job's standard streams lead to the program's own terminal, so warpstep's messages must use the socket.
    pub has_terminal: bool,
}

/// Receives the client's command line, points its paths at the files that were sent, and gives it to `run_command`.
pub fn run(descriptors: &str, run_command: impl FnOnce(CliCommand, SessionChannel) -> Result<u8>) -> Result<u8> {
    let (request, session, sources) = warpstep_monitor::server::take_job_channels(descriptors)?;
    let JobRequest { arguments, directory, repository, program, inputs, outputs, environment, has_terminal } =
        postcard::from_bytes(&request)?;
    let mut action = arguments::parse(arguments);
    let mut names = Vec::new();
    let files = files::named_by(&mut action).context("a monitor does not run that command")?;
    if let Some((given, sent)) = files.program.command.first_mut().zip(program) {
        names.push((sent.clone(), std::mem::replace(given, sent.into()).into()));
    }
    let sent = inputs.into_iter().chain(outputs.into_iter().map(Some));
    for (given, sent) in files.inputs.into_iter().chain(files.outputs).zip(sent) {
        names.extend(sent.map(|sent| (sent.clone(), std::mem::replace(given, sent))));
    }
    files.program.environment = environment;
    origin::set(Origin { directory: directory.into(), repository: repository.into(), names });
    super::sources::fetch_through(sources);
    run_command(action, SessionChannel { socket: session, has_terminal })
}
