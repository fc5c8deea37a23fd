//! The target's side: the process that a monitor starts for a host's command line.

use super::files;
use crate::arguments::{self, Action, Debug};
use crate::{prompt, target};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use warpstep_engine::Error;

#[derive(Default, Serialize, Deserialize)]
pub struct Request {
    pub arguments: Vec<OsString>,
    /// The host's current directory, and the root of the repository that holds it.
    pub directory: OsString,
    pub repository: OsString,
    /// Where each is here, if it was sent. They are in the order of [`files::of`].
    pub program: Option<PathBuf>,
    pub inputs: Vec<Option<PathBuf>>,
    pub outputs: Vec<PathBuf>,
    pub environment: Vec<(String, Option<String>)>,
    /// Our streams lead to the program's own terminal, so messages go with the session.
    pub has_terminal: bool,
}

/// So that a report names things as the user knows them.
struct Origin {
    directory: PathBuf,
    repository: PathBuf,
    /// Each name here, with that on the host.
    names: Vec<(PathBuf, PathBuf)>,
}

static ORIGIN: OnceLock<Origin> = OnceLock::new();

/// Where the user gave the command.
pub fn users_directory() -> Option<PathBuf> {
    ORIGIN.get().map(|origin| origin.directory.clone()).or_else(|| std::env::current_dir().ok())
}

/// In a job, the root of the user's repository, which this machine cannot look for.
pub fn users_repository() -> Option<PathBuf> {
    ORIGIN.get().map(|origin| origin.repository.clone())
}

/// What the user called a file of the command line.
pub fn users_name(path: &Path) -> &Path {
    let names = ORIGIN.get().map_or(&[][..], |origin| &origin.names);
    names.iter().find(|(own, _)| own == path).map_or(path, |(_, theirs)| theirs)
}

pub fn work(descriptors: &str) -> Result<u8> {
    let (request, session, sources) = warpstep_monitor::target::join(descriptors)?;
    let Request { arguments, directory, repository, program, inputs, outputs, environment, has_terminal } =
        postcard::from_bytes(&request)?;
    let mut action = arguments::parse(arguments);
    let mut names = Vec::new();
    let files = files::of(&mut action).context("a monitor does not run that command")?;
    if let Some((given, sent)) = files.launch.command.first_mut().zip(program) {
        names.push((sent.clone(), std::mem::replace(given, sent.into()).into()));
    }
    let sent = inputs.into_iter().chain(outputs.into_iter().map(Some));
    for (given, sent) in files.inputs.into_iter().chain(files.outputs).zip(sent) {
        names.extend(sent.map(|sent| (sent.clone(), std::mem::replace(given, sent))));
    }
    files.launch.environment = environment;
    ORIGIN.get_or_init(|| Origin { directory: directory.into(), repository: repository.into(), names });
    super::sources::borrow_from(sources);
    match action {
        Action::Debug(options) => serve(&options, session, has_terminal),
        action => crate::act(action),
    }
}

fn serve(options: &Debug, socket: UnixStream, has_terminal: bool) -> Result<u8> {
    let signals = target::debugger_signals()?;
    let mut report = None;
    let teller = has_terminal.then(|| warpstep_remote_session::teller(&socket)).transpose()?;
    let opened = prompt::checking(options).and_then(|checking| {
        report = checking;
        prompt::open(options, report.clone(), teller, signals.clone())
    });
    let set_checked =
        |is_on| report.iter().filter(|_| options.may_check).for_each(|report| report.borrow_mut().is_on = is_on);
    warpstep_remote_session::serve_lasting(
        socket,
        opened.map_err(|error| Error(format!("{error:#}"))),
        signals,
        set_checked,
    )?;
    Ok(0)
}
