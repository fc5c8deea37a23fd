//! The recording that is being written. Writing a module also writes the source files that its code came from.

use crate::file::{
    CHUNK_BYTES, MAX_SOURCE_BYTES, MemoryRole, Record, RecordedLaunch, RecordingHeader, RecordingWriter,
};
use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use warpstep_ptx::Module;
use warpstep_symbols::source;

pub struct RecordingOutput {
    pub writer: RecordingWriter,
    pub launches: u64,
    /// Where the agent saves each source text that the program gives to NVRTC.
    generated_directory: PathBuf,
    /// The files that modules have named.
    seen_sources: BTreeSet<String>,
    /// Those of the files that the recording holds.
    pub stored_sources: Vec<String>,
    source_bytes: u64,
}

/// The user's source files that contribute code. Debug information also names each header that merely declares a type.
pub fn files_with_code(module: &Module) -> BTreeSet<String> {
    let numbers = module
        .functions
        .iter()
        .flat_map(|function| function.locations.iter().map(|location| (function.unit, location.file)));
    let paths =
        numbers.collect::<BTreeSet<_>>().into_iter().filter_map(|(unit, file)| module.units[unit].files.get(&file));
    paths.map(|path| source::normalize(path)).filter(|path| !source::is_toolkit_header(path)).collect()
}

impl RecordingOutput {
    pub fn new(file: File, header: &RecordingHeader, generated_directory: PathBuf) -> io::Result<RecordingOutput> {
        let writer = RecordingWriter::new(file, header)?;
        Ok(RecordingOutput {
            writer,
            launches: 0,
            generated_directory,
            seen_sources: BTreeSet::new(),
            stored_sources: Vec::new(),
            source_bytes: 0,
        })
    }

    /// The text that NVRTC was given under this name, unless it was given several.
    fn generated_source(&self, path: &str) -> Option<String> {
        let mut texts = std::fs::read_dir(&self.generated_directory).ok()?.filter_map(|entry| {
            let name_and_text = std::fs::read_to_string(entry.ok()?.path()).ok()?;
            name_and_text
                .split_once('\0')
                .filter(|(name, _)| Path::new(path).ends_with(name))
                .map(|(_, text)| text.into())
        });
        texts.next().filter(|_| texts.next().is_none())
    }

    pub fn module(&mut self, process: u32, number: u32, images: &[impl AsRef<[u8]>], sources: BTreeSet<String>) {
        let images = images.iter().map(|image| self.writer.store_chunks(image.as_ref())).collect();
        self.writer.record(process, Record::Module { module: number, images });
        for path in sources {
            let on_disk = || Some(source::read_lines(&source::locate(&path)).ok()?.join("\n") + "\n");
            if self.seen_sources.insert(path.clone())
                && let Some(text) = self.generated_source(&path).or_else(on_disk)
                && self.source_bytes + text.len() as u64 <= MAX_SOURCE_BYTES
            {
                self.source_bytes += text.len() as u64;
                let text = self.writer.store_chunks(text.as_bytes());
                self.stored_sources.push(path.clone());
                self.writer.record(process, Record::Source { path, text });
            }
        }
    }

    pub fn memory(&mut self, process: u32, role: MemoryRole, address: u64, bytes: &[u8]) {
        for (chunk, address) in bytes.chunks(CHUNK_BYTES).zip((address..).step_by(CHUNK_BYTES)) {
            let data = self.writer.store_chunk(chunk);
            self.writer.record(process, Record::Memory { role, address, data });
        }
    }

    pub fn launch(&mut self, process: u32, launch: RecordedLaunch) {
        self.launches += 1;
        self.writer.record(process, Record::Launch(launch));
    }
}
