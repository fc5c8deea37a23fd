//! What passes between the client and the job that a monitor starts for it.

use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use warpstep_monitor::SentText;
use warpstep_system::sockets::LocalSocket;

/// What the client tells the job. The monitor carries it as opaque bytes.
#[derive(Default, Serialize, Deserialize)]
pub struct JobRequest {
    pub arguments: Vec<SentText>,
    /// The client's current directory, and the root of the repository that holds it.
    pub directory: SentText,
    pub repository: SentText,
    /// The path on the target of each file that was sent, in the order of [`super::files::named_by`].
    pub program: Option<PathBuf>,
    pub inputs: Vec<Option<PathBuf>>,
    pub outputs: Vec<PathBuf>,
    /// If the program is a `.cu` file, these are the folders for its headers.
    pub include_directories: Option<Vec<PathBuf>>,
    pub environment: Vec<(String, Option<String>)>,
    /// See [`SessionChannel::has_terminal`].
    pub has_terminal: bool,
}

/// The connection on which a `debug` job serves its session to the client's prompt or editor.
pub struct SessionChannel {
    pub socket: LocalSocket,
    /// The job's standard streams lead to the program's own terminal, so warpstep's messages must use the socket.
    pub has_terminal: bool,
}
