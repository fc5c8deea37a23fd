//! The file being written, and the sources that go into it with each module.

use crate::file::{Header, Launch, MAX_SOURCES, PIECE, Record, Role, Writer};
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use warpstep_ptx::Module;
use warpstep_symbols::source;

pub struct Sink {
    pub writer: Writer,
    pub launches: u64,
    /// See [`warpstep_agent_protocol::capture::SOURCES_VARIABLE`].
    generated: PathBuf,
    /// The files that modules have named, and those of them that the recording holds.
    sources: BTreeSet<String>,
    pub stored_sources: Vec<String>,
    source_bytes: u64,
}

/// Debug information also names each header that declares a type.
fn files_with_code(module: &Module) -> BTreeSet<String> {
    let numbers = module.functions.iter().flat_map(|own| own.locations.iter().map(|place| (own.unit, place.file)));
    let paths =
        numbers.collect::<BTreeSet<_>>().into_iter().filter_map(|(unit, file)| module.units[unit].files.get(&file));
    paths.map(|path| source::tidy(path)).filter(|path| !source::is_toolkit_header(path)).collect()
}

impl Sink {
    pub fn new(file: File, header: &Header, generated: PathBuf) -> io::Result<Sink> {
        let writer = Writer::new(file, header)?;
        Ok(Sink {
            writer,
            launches: 0,
            generated,
            sources: BTreeSet::new(),
            stored_sources: Vec::new(),
            source_bytes: 0,
        })
    }

    /// What NVRTC was given under this name, if that is just one text.
    fn generated(&self, path: &str) -> Option<String> {
        let mut texts = std::fs::read_dir(&self.generated).ok()?.filter_map(|entry| {
            let both = std::fs::read_to_string(entry.ok()?.path()).ok()?;
            both.split_once('\0').filter(|(name, _)| Path::new(path).ends_with(name)).map(|(_, text)| text.into())
        });
        texts.next().filter(|_| texts.next().is_none())
    }

    pub fn module(&mut self, process: u32, number: u32, images: &[impl AsRef<[u8]>], module: Option<&Module>) {
        let images = images.iter().map(|image| self.writer.pieces(image.as_ref())).collect();
        self.writer.record(process, &Record::Module { module: number, images });
        for path in module.map(files_with_code).unwrap_or_default() {
            let on_disk = || Some(source::read_lines(&source::locate(&path)).ok()?.join("\n") + "\n");
            if self.sources.insert(path.clone())
                && let Some(text) = self.generated(&path).or_else(on_disk)
                && self.source_bytes + text.len() as u64 <= MAX_SOURCES
            {
                self.source_bytes += text.len() as u64;
                let text = self.writer.pieces(text.as_bytes());
                self.stored_sources.push(path.clone());
                self.writer.record(process, &Record::Source { path, text });
            }
        }
    }

    pub fn memory(&mut self, process: u32, role: Role, address: u64, bytes: &[u8]) {
        for (chunk, address) in bytes.chunks(PIECE).zip((address..).step_by(PIECE)) {
            let data = self.writer.piece(chunk);
            self.writer.record(process, &Record::Memory { role, address, data });
        }
    }

    pub fn launch(&mut self, process: u32, launch: Launch) {
        self.launches += 1;
        self.writer.record(process, &Record::Launch(launch));
    }
}
