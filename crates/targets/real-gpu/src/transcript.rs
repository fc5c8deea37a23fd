//! A session's traffic in a file, so that tests and bug reports can run the real client without a GPU.
//!
//! Requests that move the program are replayed in order. The others are looked up between those two, so that a
//! transcript outlives changes in how often, and in what order, state is read.

use crate::api::Slot::*;
use crate::port::{Port, Request, Response};
use crate::{Error, Result};
use rustc_hash::FxHashMap;
use serde_bytes::ByteBuf;
use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use warpstep_user_files::Output;

/// With the format's version.
const HEADER: &[u8] = b"warpstep API transcript 1\n";
const COMPRESSION_LEVEL: i32 = 17;

/// With what the program wrote meanwhile.
type Entry = (Request, Response, ByteBuf);

fn moves_the_program(request: &Request) -> bool {
    let Request::Call(call) = request else { return !matches!(request, Request::ReadHost(..)) };
    matches!(call.slot, suspendDevice | resumeDevice | getNextEvent | acknowledgeSyncEvents)
        || format!("{:?}", call.slot).starts_with("write")
}

fn show(output: &[u8]) {
    let _ = std::io::stdout().write_all(output).and_then(|()| std::io::stdout().flush());
}

/// Writes its file when it is dropped.
pub struct Recorder {
    port: Box<dyn Port>,
    path: PathBuf,
    entries: Vec<Entry>,
}

impl Recorder {
    pub fn new(port: Box<dyn Port>, path: PathBuf) -> Recorder {
        Recorder { port, path, entries: Vec::new() }
    }

    fn save(&self) -> std::io::Result<()> {
        let output = Output::new(&self.path)?;
        let body = postcard::to_stdvec(&self.entries).map_err(|error| output.explain(std::io::Error::other(error)))?;
        let mut file = output.begin()?;
        file.write_all(HEADER)?;
        zstd::stream::copy_encode(&body[..], &mut file, COMPRESSION_LEVEL)?;
        file.commit()
    }
}

impl Port for Recorder {
    fn exchange(&mut self, requests: Vec<Request>) -> Result<Vec<Response>> {
        let responses = self.port.exchange(requests.clone())?;
        for (request, response) in requests.into_iter().zip(&responses) {
            let output = if request == Request::Wait { self.port.take_output() } else { Vec::new() };
            show(&output);
            self.entries.push((request, response.clone(), output.into()));
        }
        Ok(responses)
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Err(error) = self.save() {
            eprintln!("warpstep: {error}");
        }
    }
}

pub struct Replay {
    rest: VecDeque<Entry>,
    /// What was read since the program last moved.
    known: FxHashMap<Request, Response>,
}

impl Replay {
    pub fn open(path: &Path) -> Result<Replay> {
        let damaged = || Error(format!("{} is not an API transcript of this version of warpstep", path.display()));
        let bytes = std::fs::read(path)?;
        let body = zstd::decode_all(bytes.strip_prefix(HEADER).ok_or_else(damaged)?).map_err(|_| damaged())?;
        Ok(Replay { rest: postcard::from_bytes(&body).map_err(|_| damaged())?, known: FxHashMap::default() })
    }

    fn answer(&mut self, request: Request) -> Result<Response> {
        while let Some((read, response, _)) = self.rest.pop_front_if(|entry| !moves_the_program(&entry.0)) {
            self.known.insert(read, response);
        }
        if let Some((_, response, output)) = self.rest.pop_front_if(|entry| entry.0 == request) {
            self.known.clear();
            show(&output);
            return Ok(response);
        }
        self.known.get(&request).cloned().ok_or_else(|| Error(format!("the transcript has no answer to {request:?}")))
    }
}

impl Port for Replay {
    fn exchange(&mut self, requests: Vec<Request>) -> Result<Vec<Response>> {
        requests.into_iter().map(|request| self.answer(request)).collect()
    }
}
