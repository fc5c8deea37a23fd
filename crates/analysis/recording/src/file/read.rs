//! Opens a recording, which may come from anyone and is not trusted.
//!
//! Opening verifies the whole file, but keeps only an index in memory. Records and data are read again when needed.

use super::frame::{FIRST_FRAME_OFFSET, FileFrame, FrameKind, MAGIC};
use super::version::FormatVersion;
use super::{
    CHUNK_BYTES, Chunk, MAX_CODE_BYTES, MAX_SOURCE_BYTES, Record, RecordedLaunch, RecordingError, RecordingHeader,
    Result, corrupt,
};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use twox_hash::XxHash3_128;
use warpstep_agent_protocol::{DeviceCommand, arena, limits};
use warpstep_system::files::FileExt;
use warpstep_virtual_gpu::PAGE;

const MAX_ALLOCATION: u64 = arena::WORKSPACE - arena::DEVICE.start;
const MAX_MODULES: u32 = 1 << 14;
const MAX_SOURCE_FILES: usize = 1 << 14;

pub struct Recording {
    file: File,
    version: FormatVersion,
    pub header: RecordingHeader,
    /// The name of the real GPU, if the recording was made on one.
    pub gpu: Option<String>,
    /// Whether the file ends before its last frame. It is then used up to its last complete launch.
    pub is_cut_short: bool,
    pub exit_code: Option<i32>,
    pub launch_count: u64,
    pub notes: Vec<String>,
    pub(crate) processes: Vec<RecordedProcess>,
    data_frames: Vec<FileFrame>,
    modules: Vec<Vec<Vec<Chunk>>>,
    sources: BTreeMap<String, Vec<Chunk>>,
}

#[derive(Default)]
pub struct RecordedProcess {
    frames: Vec<FileFrame>,
    /// The pages that the process uses outside the virtual GPU's own address range, sorted and disjoint. These are a
    /// real GPU's addresses, which a replay must map too.
    pub foreign_pages: Vec<Range<u64>>,
}

/// A position among the records of one process.
#[derive(Default)]
pub struct RecordCursor {
    pub process: usize,
    next_frame: usize,
    bytes: Vec<u8>,
    position: usize,
}

fn total_size<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> u64 {
    chunks.into_iter().map(Chunk::size).sum()
}

/// Replaces control characters, so that text from a file cannot send commands to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl RecordCursor {
    pub fn at_start_of(process: usize) -> RecordCursor {
        RecordCursor { process, ..RecordCursor::default() }
    }

    pub fn next(&mut self, recording: &Recording) -> Result<Option<Record>> {
        while self.position == self.bytes.len() {
            let Some(frame) = recording.processes[self.process].frames.get(self.next_frame) else { return Ok(None) };
            self.bytes = frame.contents(&recording.file)?;
            self.position = 0;
            self.next_frame += 1;
        }
        let (mut record, rest) = recording
            .version
            .decode_record(&self.bytes[self.position..])
            .ok_or_else(|| corrupt("a record cannot be read"))?;
        self.position = self.bytes.len() - rest.len();
        if let Record::Gpu(text)
        | Record::Note(text)
        | Record::Gap(text)
        | Record::Launch(RecordedLaunch { kernel: text, .. }) = &mut record
        {
            *text = printable(text);
        }
        Ok(Some(record))
    }
}

impl RecordedProcess {
    fn add_allocation(&mut self, address: u64, size: u64) -> Result {
        let end = address.checked_add(size).and_then(|end| end.checked_next_multiple_of(PAGE));
        let Some(end) = end.filter(|_| size <= MAX_ALLOCATION) else {
            return Err(RecordingError::TooLarge(format!("an allocation of {size} bytes")));
        };
        if !arena::contains(address, size) {
            self.foreign_pages.push(address / PAGE * PAGE..end);
        }
        Ok(())
    }

    fn merge_ranges(&mut self) -> Result {
        self.foreign_pages.sort_unstable_by_key(|range| range.start);
        self.foreign_pages.dedup_by(|next, last| {
            let is_joined = next.start <= last.end;
            last.end = if is_joined { last.end.max(next.end) } else { last.end };
            is_joined
        });
        match self.foreign_pages.iter().map(|range| range.end - range.start).sum() {
            ..=MAX_ALLOCATION => Ok(()),
            total => Err(RecordingError::TooLarge(format!("{total} bytes of memory"))),
        }
    }
}

/// Verifies and lists the frames, up to the first that the file's end cuts off.
pub fn complete_frames(file: &File, length: u64) -> Result<Vec<FileFrame>> {
    let mut frames = Vec::<FileFrame>::new();
    let mut offset = FIRST_FRAME_OFFSET;
    while let Some(frame) = FileFrame::read_at(file, offset, length)? {
        frame.verified_payload(file)?;
        if (frame.kind == FrameKind::Header) != frames.is_empty()
            || (frame.kind == FrameKind::End && frame.end() < length)
        {
            return Err(corrupt(format!("the frame at byte {offset} is out of place, or something follows its end")));
        }
        offset = frames.push_mut(frame).end();
    }
    Ok(frames)
}

impl Recording {
    pub fn open(path: &Path) -> Result<Recording> {
        Recording::from_file(File::open(path)?)
    }

    pub(super) fn from_file(file: File) -> Result<Recording> {
        let mut start = [0; FIRST_FRAME_OFFSET as usize];
        let length = file.metadata()?.len();
        file.read_exact_at(&mut start[..length.min(FIRST_FRAME_OFFSET) as usize], 0)?;
        let version = match start.split_last_chunk() {
            Some((magic, _)) if magic != MAGIC => return Err(RecordingError::NotARecording),
            Some((_, &version)) if length >= FIRST_FRAME_OFFSET => {
                FormatVersion::from_number(u32::from_le_bytes(version))?
            }
            _ => return Err(RecordingError::Empty),
        };
        let mut frames = complete_frames(&file, length)?;
        let last = frames
            .iter()
            .rposition(|frame| matches!(frame.kind, FrameKind::Launch | FrameKind::End))
            .ok_or(RecordingError::Empty)?;
        frames.truncate(last + 1);
        let mut header = version
            .decode_header(&frames[0].contents(&file)?)
            .filter(|header| (1..=limits::MAX_DEVICES).contains(&header.devices))
            .ok_or_else(|| corrupt("its header cannot be read"))?;
        header.command.iter_mut().chain([&mut header.warpstep]).for_each(|word| *word = printable(word));

        let mut processes = BTreeMap::<u32, RecordedProcess>::new();
        let mut data_frames = Vec::new();
        for &frame in &frames[1..] {
            match frame.kind {
                FrameKind::Data => data_frames.push(frame),
                _ => processes.entry(frame.process).or_default().frames.push(frame),
            }
        }
        let mut recording = Recording {
            file,
            version,
            header,
            gpu: None,
            is_cut_short: frames[last].kind != FrameKind::End,
            exit_code: None,
            launch_count: 0,
            notes: Vec::new(),
            processes: processes.into_values().collect(),
            data_frames,
            modules: Vec::new(),
            sources: BTreeMap::new(),
        };
        (0..recording.processes.len()).try_for_each(|process| recording.index_process(process))?;
        match (recording.code_bytes(), recording.sources().map(|(_, size)| size).sum::<u64>()) {
            (code, _) if code > MAX_CODE_BYTES => Err(RecordingError::TooLarge(format!("{code} bytes of code"))),
            (_, text) if text > MAX_SOURCE_BYTES || recording.sources.len() > MAX_SOURCE_FILES => {
                Err(RecordingError::TooLarge(format!("{text} bytes of sources in {} files", recording.sources.len())))
            }
            _ => Ok(recording),
        }
    }

    /// Checks one process's records against the limits, and notes its modules, sources and launches.
    fn index_process(&mut self, process: usize) -> Result {
        let mut records = RecordCursor::at_start_of(process);
        while let Some(record) = records.next(self)? {
            match record {
                Record::Gpu(name) => self.gpu = Some(name),
                Record::Source { path, text } => {
                    text.iter().try_for_each(|chunk| self.verify(chunk))?;
                    self.sources.insert(path, text);
                }
                Record::Module { module: MAX_MODULES.., .. } => {
                    return Err(RecordingError::TooLarge(format!("more than {MAX_MODULES} modules")));
                }
                Record::Module { images, .. } => {
                    images.iter().flatten().try_for_each(|chunk| self.verify(chunk))?;
                    self.modules.push(images);
                }
                Record::Command(DeviceCommand::Allocate { address, allocation }) => {
                    self.processes[process].add_allocation(address, allocation.size)?
                }
                Record::Command(DeviceCommand::Place { variables, .. }) => variables
                    .iter()
                    .try_for_each(|(_, rows)| self.processes[process].add_allocation(rows.address, rows.width))?,
                Record::Memory { data, .. } | Record::Constant { data, .. } => self.verify(&data)?,
                Record::Launch(_) => self.launch_count += 1,
                Record::Note(text) | Record::Gap(text) => self.notes.push(text),
                Record::Exit(code) => self.exit_code = code,
                Record::Command(_) | Record::Host(_) => {}
            }
        }
        self.processes[process].merge_ranges()
    }

    fn verify(&self, chunk: &Chunk) -> Result {
        match *chunk {
            _ if chunk.size() > CHUNK_BYTES as u64 => {
                Err(RecordingError::TooLarge(format!("a piece of {} bytes", chunk.size())))
            }
            Chunk::Stored { frame, size }
                if self.data_frames.get(frame as usize).is_none_or(|frame| frame.size != size) =>
            {
                Err(corrupt("a record refers to data that is not there"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn chunk_bytes(&self, chunk: &Chunk) -> Result<Vec<u8>> {
        self.verify(chunk)?;
        match chunk {
            Chunk::Zeros(size) => Ok(vec![0; *size as usize]),
            Chunk::Inline(bytes) => Ok(bytes.to_vec()),
            Chunk::Stored { frame, .. } => self.data_frames[*frame as usize].contents(&self.file),
        }
    }

    pub(crate) fn concatenate(&self, chunks: &[Chunk]) -> Result<Vec<u8>> {
        chunks.iter().try_fold(Vec::new(), |mut all, chunk| {
            all.extend(self.chunk_bytes(chunk)?);
            Ok(all)
        })
    }

    pub fn format_version(&self) -> u32 {
        self.version as u32
    }

    /// All launches, in the order in which a replay runs them.
    pub fn launches(&self) -> Result<Vec<RecordedLaunch>> {
        let mut launches = Vec::new();
        for mut records in (0..self.processes.len()).map(RecordCursor::at_start_of) {
            while let Some(record) = records.next(self)? {
                launches.extend(if let Record::Launch(launch) = record { Some(launch) } else { None });
            }
        }
        Ok(launches)
    }

    /// Each module's images: fat binaries, cubins or PTX.
    pub fn modules(&self) -> impl ExactSizeIterator<Item = Result<Vec<Vec<u8>>>> {
        self.modules.iter().map(|images| images.iter().map(|image| self.concatenate(image)).collect())
    }

    pub fn code_bytes(&self) -> u64 {
        total_size(self.modules.iter().flatten().flatten())
    }

    /// The uncompressed size of all distinct data, apart from zeros.
    pub fn data_bytes(&self) -> u64 {
        self.data_frames.iter().map(|frame| u64::from(frame.size)).sum()
    }

    /// Each source file's printable path, and its size.
    pub fn sources(&self) -> impl Iterator<Item = (String, u64)> {
        self.sources.iter().map(|(path, text)| (printable(path), total_size(text)))
    }

    /// Writes the source files under `directory`, and returns each recorded path with its copy. Only the last component
    /// of a recorded path goes into the copy's name, so that a file cannot choose where it is written.
    pub fn unpack_sources(&self, directory: &Path) -> Result<Vec<(String, PathBuf)>> {
        let unpack = |(path, text): (&String, &Vec<Chunk>)| {
            let text = self.concatenate(text)?;
            let subdirectory = directory.join(format!("{:032x}", XxHash3_128::oneshot(&text)));
            let name = Path::new(path).file_name().and_then(|name| name.to_str()).filter(|name| name.len() < 200);
            let name = name.filter(|name| warpstep_system::files::is_plain_name(name.as_ref()));
            let copy = subdirectory.join(printable(name.unwrap_or("source")));
            if std::fs::read(&copy).ok().is_none_or(|old| old != text) {
                std::fs::create_dir_all(&subdirectory)?;
                let mut staging = tempfile::NamedTempFile::new_in(&subdirectory)?;
                staging.write_all(&text)?;
                staging.persist(&copy).map_err(std::io::Error::from)?;
            }
            Ok((path.clone(), copy))
        };
        self.sources.iter().map(unpack).collect()
    }
}
