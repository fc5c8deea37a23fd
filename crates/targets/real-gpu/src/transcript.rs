//! Records a session's Debugger API traffic in a file, and replays it, so that tests and bug reports can run the real
//! client without a GPU.
//!
//! Requests that change the program's state are replayed in order. Any other is looked up among those that were
//! recorded between the same two changes, so a transcript stays valid when the client reads state more often or in
//! another order.

use crate::api::ApiFunction::*;
use crate::transport::{DriverRequest, DriverResponse, DriverTransport};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use serde_bytes::ByteBuf;
use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use warpstep_user_files::OutputFile;

/// The file's first line, which includes the version of the format.
const HEADER: &[u8] = b"warpstep API transcript 1\n";
const COMPRESSION_LEVEL: i32 = 17;

/// A request, its response, and what the program printed meanwhile.
type Exchange = (DriverRequest, DriverResponse, ByteBuf);

fn changes_state(request: &DriverRequest) -> bool {
    let DriverRequest::Call(call) = request else { return !matches!(request, DriverRequest::ReadHost(..)) };
    matches!(
        call.slot,
        suspendDevice
            | resumeDevice
            | getNextEvent
            | acknowledgeSyncEvents
            | writeParamMemory
            | writeSharedMemory
            | writeLocalMemory
            | writeRegister
            | writeGenericMemory
            | writeGlobalMemory
            | writePredicates
            | writeUniformRegister
            | writeUniformPredicates
    )
}

fn print_output(output: &[u8]) {
    let _ = std::io::stdout().write_all(output).and_then(|()| std::io::stdout().flush());
}

/// Passes requests on to another transport, and writes the transcript when it is dropped.
pub struct TranscriptRecorder {
    transport: Box<dyn DriverTransport>,
    path: PathBuf,
    entries: Vec<Exchange>,
}

impl TranscriptRecorder {
    pub fn new(transport: Box<dyn DriverTransport>, path: PathBuf) -> TranscriptRecorder {
        TranscriptRecorder { transport, path, entries: Vec::new() }
    }

    fn save(&self) -> std::io::Result<()> {
        let output = OutputFile::new(&self.path)?;
        let body = postcard::to_stdvec(&self.entries).map_err(|error| output.explain(std::io::Error::other(error)))?;
        let mut file = output.begin()?;
        file.write_all(HEADER)?;
        zstd::stream::copy_encode(&body[..], &mut file, COMPRESSION_LEVEL)?;
        file.commit()
    }
}

impl DriverTransport for TranscriptRecorder {
    fn exchange(&mut self, requests: Vec<DriverRequest>) -> Result<Vec<DriverResponse>> {
        let responses = self.transport.exchange(requests.clone())?;
        for (request, response) in requests.into_iter().zip(&responses) {
            let output = if request == DriverRequest::Wait { self.transport.take_output() } else { Vec::new() };
            print_output(&output);
            self.entries.push((request, response.clone(), output.into()));
        }
        Ok(responses)
    }
}

impl Drop for TranscriptRecorder {
    fn drop(&mut self) {
        if let Err(error) = self.save() {
            eprintln!("warpstep: {error}");
        }
    }
}

/// Answers requests from a transcript.
pub struct TranscriptReplay {
    remaining: VecDeque<Exchange>,
    /// The recorded reads since the last change of state.
    reads: FxHashMap<DriverRequest, DriverResponse>,
}

impl TranscriptReplay {
    pub fn open(path: &Path) -> Result<TranscriptReplay> {
        let damaged = || Error(format!("{} is not an API transcript of this version of warpstep", path.display()));
        let bytes = std::fs::read(path)?;
        let body = zstd::decode_all(bytes.strip_prefix(HEADER).ok_or_else(damaged)?).map_err(|_| damaged())?;
        Ok(TranscriptReplay {
            remaining: postcard::from_bytes(&body).map_err(|_| damaged())?,
            reads: FxHashMap::default(),
        })
    }

    fn answer(&mut self, request: DriverRequest) -> Result<DriverResponse> {
        while let Some((read, response, _)) = self.remaining.pop_front_if(|entry| !changes_state(&entry.0)) {
            self.reads.insert(read, response);
        }
        if let Some((_, response, output)) = self.remaining.pop_front_if(|entry| entry.0 == request) {
            self.reads.clear();
            print_output(&output);
            return Ok(response);
        }
        self.reads.get(&request).cloned().ok_or_else(|| Error(format!("the transcript has no answer to {request:?}")))
    }
}

impl DriverTransport for TranscriptReplay {
    fn exchange(&mut self, requests: Vec<DriverRequest>) -> Result<Vec<DriverResponse>> {
        requests.into_iter().map(|request| self.answer(request)).collect()
    }
}
