//! Opens a recording, which may come from anyone. All of it is verified, but only its outline stays in memory.

use super::frame::{Frame, Kind, MAGIC, START, VERSION};
use super::{Error, Header, Launch, MAX_CODE, MAX_SOURCES, PIECE, Piece, Record, Result, corrupt};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use twox_hash::XxHash3_128;
use warpstep_agent_protocol::{Command, arena, limits};
use warpstep_virtual_gpu::PAGE;

const MAX_ALLOCATION: u64 = arena::WORKSPACE - arena::DEVICE.start;
const MAX_MODULES: u32 = 1 << 14;
const MAX_SOURCE_FILES: usize = 1 << 14;

pub struct Recording {
    file: File,
    pub version: u32,
    pub header: Header,
    /// The name of the real one.
    pub gpu: Option<String>,
    pub is_cut_short: bool,
    pub exit_code: Option<i32>,
    pub launch_count: u64,
    pub notes: Vec<String>,
    pub(crate) processes: Vec<Process>,
    data: Vec<Frame>,
    modules: Vec<Vec<Vec<Piece>>>,
    sources: BTreeMap<String, Vec<Piece>>,
}

#[derive(Default)]
pub struct Process {
    frames: Vec<Frame>,
    /// The pages that it uses outside the arena: sorted, and apart.
    pub adopted: Vec<Range<u64>>,
}

/// A place among the records of one process.
#[derive(Default)]
pub struct Records {
    pub process: usize,
    frame: usize,
    bytes: Vec<u8>,
    at: usize,
}

fn size_of_all<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> u64 {
    pieces.into_iter().map(Piece::size).sum()
}

/// Text from a file must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl Records {
    pub fn of(process: usize) -> Records {
        Records { process, ..Records::default() }
    }

    pub fn next(&mut self, recording: &Recording) -> Result<Option<Record>> {
        while self.at == self.bytes.len() {
            let Some(frame) = recording.processes[self.process].frames.get(self.frame) else { return Ok(None) };
            (self.bytes, self.at, self.frame) = (frame.contents(&recording.file)?, 0, self.frame + 1);
        }
        let (mut record, rest) =
            postcard::take_from_bytes(&self.bytes[self.at..]).map_err(|_| corrupt("a record cannot be read"))?;
        self.at = self.bytes.len() - rest.len();
        if let Record::Gpu(text)
        | Record::Note(text)
        | Record::Gap(text)
        | Record::Launch(Launch { kernel: text, .. }) = &mut record
        {
            *text = printable(text);
        }
        Ok(Some(record))
    }
}

impl Process {
    fn uses(&mut self, address: u64, size: u64) -> Result {
        let end = address.checked_add(size).and_then(|end| end.checked_next_multiple_of(PAGE));
        let Some(end) = end.filter(|_| size <= MAX_ALLOCATION) else {
            return Err(Error::TooLarge(format!("an allocation of {size} bytes")));
        };
        if !arena::contains(address, size) {
            self.adopted.push(address / PAGE * PAGE..end);
        }
        Ok(())
    }

    fn merge_ranges(&mut self) -> Result {
        self.adopted.sort_unstable_by_key(|range| range.start);
        self.adopted.dedup_by(|next, last| {
            let is_joined = next.start <= last.end;
            last.end = if is_joined { last.end.max(next.end) } else { last.end };
            is_joined
        });
        match self.adopted.iter().map(|range| range.end - range.start).sum() {
            ..=MAX_ALLOCATION => Ok(()),
            total => Err(Error::TooLarge(format!("{total} bytes of memory"))),
        }
    }
}

/// Those that are whole.
fn frames(file: &File, length: u64) -> Result<Vec<Frame>> {
    let mut frames = Vec::<Frame>::new();
    let mut offset = START;
    while let Some(frame) = Frame::at(file, offset, length)? {
        frame.verified(file)?;
        if (frame.kind == Kind::Header) != frames.is_empty() || (frame.kind == Kind::End && frame.end() < length) {
            return Err(corrupt(format!("the frame at byte {offset} is out of place, or something follows its end")));
        }
        offset = frames.push_mut(frame).end();
    }
    Ok(frames)
}

impl Recording {
    pub fn open(path: &Path) -> Result<Recording> {
        let file = File::open(path)?;
        let mut start = [0; START as usize];
        let length = file.metadata()?.len();
        file.read_exact_at(&mut start[..length.min(START) as usize], 0)?;
        let version = match start.split_last_chunk() {
            Some((magic, _)) if magic != MAGIC => return Err(Error::Foreign),
            Some((_, &version)) if length >= START => u32::from_le_bytes(version),
            _ => return Err(Error::Empty),
        };
        match version {
            0 => return Err(corrupt("its format version is 0")),
            1..=VERSION => {}
            _ => return Err(Error::Newer(version)),
        }
        let mut frames = frames(&file, length)?;
        let last =
            frames.iter().rposition(|frame| matches!(frame.kind, Kind::Launch | Kind::End)).ok_or(Error::Empty)?;
        frames.truncate(last + 1);
        let mut header = postcard::from_bytes::<Header>(&frames[0].contents(&file)?)
            .ok()
            .filter(|header| (1..=limits::MAX_DEVICES).contains(&header.devices))
            .ok_or_else(|| corrupt("its header cannot be read"))?;
        header.command.iter_mut().chain([&mut header.warpstep]).for_each(|word| *word = printable(word));

        let mut processes = BTreeMap::<u32, Process>::new();
        let mut data = Vec::new();
        for &frame in &frames[1..] {
            if frame.kind == Kind::Data { &mut data } else { &mut processes.entry(frame.process).or_default().frames }
                .push(frame);
        }
        let mut recording = Recording {
            file,
            version,
            header,
            gpu: None,
            is_cut_short: frames[last].kind != Kind::End,
            exit_code: None,
            launch_count: 0,
            notes: Vec::new(),
            processes: processes.into_values().collect(),
            data,
            modules: Vec::new(),
            sources: BTreeMap::new(),
        };
        (0..recording.processes.len()).try_for_each(|process| recording.survey(process))?;
        match (recording.code_bytes(), recording.sources().map(|(_, size)| size).sum::<u64>()) {
            (code, _) if code > MAX_CODE => Err(Error::TooLarge(format!("{code} bytes of code"))),
            (_, text) if text > MAX_SOURCES || recording.sources.len() > MAX_SOURCE_FILES => {
                Err(Error::TooLarge(format!("{text} bytes of sources in {} files", recording.sources.len())))
            }
            _ => Ok(recording),
        }
    }

    fn survey(&mut self, process: usize) -> Result {
        let mut records = Records::of(process);
        while let Some(record) = records.next(self)? {
            match record {
                Record::Gpu(name) => self.gpu = Some(name),
                Record::Source { path, text } => {
                    text.iter().try_for_each(|piece| self.verify(piece))?;
                    self.sources.insert(path, text);
                }
                Record::Module { module: MAX_MODULES.., .. } => {
                    return Err(Error::TooLarge(format!("more than {MAX_MODULES} modules")));
                }
                Record::Module { images, .. } => {
                    images.iter().flatten().try_for_each(|piece| self.verify(piece))?;
                    self.modules.push(images);
                }
                Record::Command(Command::Allocate { address, allocation }) => {
                    self.processes[process].uses(address, allocation.size)?
                }
                Record::Command(Command::Place { variables, .. }) => {
                    variables.iter().try_for_each(|(_, rows)| self.processes[process].uses(rows.address, rows.width))?
                }
                Record::Memory { data, .. } | Record::Constant { data, .. } => self.verify(&data)?,
                Record::Launch(_) => self.launch_count += 1,
                Record::Note(text) | Record::Gap(text) => self.notes.push(text),
                Record::Exit(code) => self.exit_code = code,
                Record::Command(_) | Record::Host(_) => {}
            }
        }
        self.processes[process].merge_ranges()
    }

    fn verify(&self, piece: &Piece) -> Result {
        match *piece {
            _ if piece.size() > PIECE as u64 => Err(Error::TooLarge(format!("a piece of {} bytes", piece.size()))),
            Piece::Stored { frame, size } if self.data.get(frame as usize).is_none_or(|frame| frame.size != size) => {
                Err(corrupt("a record refers to data that is not there"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn bytes(&self, piece: &Piece) -> Result<Vec<u8>> {
        self.verify(piece)?;
        match piece {
            Piece::Zeros(size) => Ok(vec![0; *size as usize]),
            Piece::Inline(bytes) => Ok(bytes.to_vec()),
            Piece::Stored { frame, .. } => self.data[*frame as usize].contents(&self.file),
        }
    }

    pub(crate) fn joined(&self, pieces: &[Piece]) -> Result<Vec<u8>> {
        pieces.iter().try_fold(Vec::new(), |mut all, piece| {
            all.extend(self.bytes(piece)?);
            Ok(all)
        })
    }

    /// In the order of a replay.
    pub fn launches(&self) -> Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for mut records in (0..self.processes.len()).map(Records::of) {
            while let Some(record) = records.next(self)? {
                launches.extend(if let Record::Launch(launch) = record { Some(launch) } else { None });
            }
        }
        Ok(launches)
    }

    /// Each module's images: fat binaries, cubins or PTX.
    pub fn modules(&self) -> impl ExactSizeIterator<Item = Result<Vec<Vec<u8>>>> {
        self.modules.iter().map(|images| images.iter().map(|image| self.joined(image)).collect())
    }

    pub fn code_bytes(&self) -> u64 {
        size_of_all(self.modules.iter().flatten().flatten())
    }

    /// Of all distinct data but zeros, unpacked.
    pub fn data_bytes(&self) -> u64 {
        self.data.iter().map(|frame| u64::from(frame.size)).sum()
    }

    /// Each path, fit to be shown, and its size.
    pub fn sources(&self) -> impl Iterator<Item = (String, u64)> {
        self.sources.iter().map(|(path, text)| (printable(path), size_of_all(text)))
    }

    /// Returns each recorded path with its copy. Only the last part of that path goes into the name of the copy.
    pub fn unpack_sources(&self, directory: &Path) -> Result<Vec<(String, PathBuf)>> {
        let unpack = |(path, text): (&String, &Vec<Piece>)| {
            let text = self.joined(text)?;
            let own = directory.join(format!("{:032x}", XxHash3_128::oneshot(&text)));
            let name = Path::new(path).file_name().and_then(|name| name.to_str()).filter(|name| name.len() < 200);
            let copy = own.join(printable(name.unwrap_or("source")));
            if std::fs::read(&copy).ok().is_none_or(|old| old != text) {
                std::fs::create_dir_all(&own)?;
                let mut staging = tempfile::NamedTempFile::new_in(&own)?;
                staging.write_all(&text)?;
                staging.persist(&copy).map_err(std::io::Error::from)?;
            }
            Ok((path.clone(), copy))
        };
        self.sources.iter().map(unpack).collect()
    }
}
