//! Tests that the reader opens what the writer wrote, and refuses files that are damaged or absurd.

use super::frame::{FIRST_FRAME_OFFSET, FileFrame, FrameKind};
use super::*;
use crate::RecordingReplay;
use std::sync::Arc;
use warpstep_agent_protocol::{Allocation, DeviceCommand, LaunchEnding, MemoryKind, Rows, arena};
use warpstep_gpu_interface::{Gpu, GpuEvent, ProgramExit};
use warpstep_virtual_gpu::{ExecutionOptions, VirtualGpu, VirtualGpuOptions};

fn launch() -> Record {
    Record::Launch(RecordedLaunch {
        number: 0,
        kernel: String::new(),
        module: 0,
        device: 0,
        shape: Default::default(),
        workspace: 0,
        arguments: Default::default(),
        ending: LaunchEnding::Finished,
        captured: Vec::new(),
    })
}

fn allocate(address: u64, size: u64) -> Record {
    Record::Command(DeviceCommand::Allocate {
        address,
        allocation: Allocation { size, kind: MemoryKind::Device, device: 0 },
    })
}

fn incompressible_bytes(size: usize) -> Vec<u8> {
    (0..size as u64).map(|index| frame::checksum(&index.to_le_bytes()) as u8).collect()
}

fn file_written_by(write: impl FnOnce(&mut RecordingWriter)) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let header = RecordingHeader { devices: 1, is_snapshots: true, ..RecordingHeader::default() };
    let mut writer = RecordingWriter::new(file.reopen().unwrap(), &header).unwrap();
    write(&mut writer);
    writer.finish(Some(0)).unwrap();
    std::fs::read(file.path()).unwrap()
}

fn file_with_records(records: &[Record]) -> Vec<u8> {
    file_written_by(|writer| records.iter().for_each(|record| writer.record(0, record.clone())))
}

fn open(bytes: &[u8]) -> Result<Recording> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Recording::open(file.path())
}

fn three_launches() -> Vec<u8> {
    file_written_by(|writer| {
        for size in [100, 200, 300] {
            let data = writer.store_chunk(&incompressible_bytes(size));
            writer.record(0, Record::Memory { role: MemoryRole::Input, address: 0, data });
            writer.record(0, launch());
        }
    })
}

#[test]
fn a_cut_anywhere_leaves_the_launches_before_it() {
    let whole = three_launches();
    let count = |length| match open(&whole[..length]) {
        Ok(recording) if recording.is_cut_short => recording.launches().unwrap().len(),
        Err(RecordingError::Empty) => 0,
        other => panic!("{length} bytes: {:?}", other.err()),
    };
    let mut counts: Vec<_> = (frame::MAGIC.len()..whole.len()).map(count).collect();
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3]);
    assert!(!open(&whole).unwrap().is_cut_short);
}

#[test]
fn a_flipped_bit_anywhere_is_refused() {
    let whole = three_launches();
    for at in 0..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        match (at, open(&bytes).err()) {
            (..12, Some(RecordingError::NotARecording))
            | (12..16, Some(RecordingError::Newer(_)))
            | (16.., Some(RecordingError::Corrupt(_))) => {}
            other => panic!("{other:?}"),
        }
    }
    assert!(matches!(open(&[&whole[..], b"more"].concat()), Err(RecordingError::Corrupt(_))));
}

#[test]
fn equal_data_is_stored_once_and_comes_back() {
    let data =
        [incompressible_bytes(CHUNK_BYTES).repeat(50), vec![0; 3 * CHUNK_BYTES], incompressible_bytes(10)].concat();
    let bytes = file_written_by(|writer| {
        let images = vec![writer.store_chunks(&data)];
        writer.record(0, Record::Module { module: 0, images });
    });
    assert!(bytes.len() < CHUNK_BYTES + 1000, "{}", bytes.len());
    assert!(open(&bytes).unwrap().modules().next().unwrap().unwrap() == [data]);
}

#[test]
fn absurd_sizes_are_refused() {
    let zeros = |count| vec![Chunk::Zeros(CHUNK_BYTES as u32); count];
    let apart: Vec<_> = (1..10).map(|index| allocate(index << 40, 100 << 30)).collect();
    let mut files = [
        &[allocate(1 << 40, 1 << 60)][..],
        &[allocate(u64::MAX - 8, 64)],
        &apart,
        &[Record::Memory { role: MemoryRole::Input, address: 0, data: Chunk::Zeros(u32::MAX) }],
        &[Record::Module { module: 0, images: vec![zeros(40_000)] }],
        &[Record::Module { module: u32::MAX, images: Vec::new() }],
        &[Record::Source { path: "a".into(), text: zeros(5000) }],
    ]
    .map(file_with_records)
    .to_vec();
    let frame = FileFrame {
        offset: FIRST_FRAME_OFFSET,
        kind: FrameKind::Header,
        process: 0,
        stored_size: 100,
        size: 1 << 20,
        checksum: 0,
    };
    files.push([&files[0][..FIRST_FRAME_OFFSET as usize], &frame.encode_head()].concat());
    for (index, bytes) in files.iter().enumerate() {
        assert!(matches!(open(bytes), Err(RecordingError::TooLarge(_))), "{index}");
    }
}

#[test]
fn sources_stay_in_the_cache() {
    let top = tempfile::tempdir().unwrap();
    let paths = ["../../escape.cu", "..", "/", "", "a\0b"];
    let outside = top.path().join("outside.cu").display().to_string();
    let source = |path: &str| Record::Source { path: path.into(), text: vec![Chunk::Inline(b"text".to_vec().into())] };
    let records: Vec<_> = paths.into_iter().chain([&*outside]).map(source).collect();
    let cache = top.path().join("cache");
    let copies = open(&file_with_records(&records)).unwrap().unpack_sources(&cache).unwrap();
    assert_eq!(copies.len(), records.len());
    for (_, copy) in copies {
        assert_eq!(copy.canonicalize().unwrap().ancestors().nth(2), Some(&*cache.canonicalize().unwrap()));
        assert_eq!(std::fs::read(copy).unwrap(), b"text");
    }
    assert_eq!(top.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_replay_ends_at_what_no_program_could_have_done() {
    let at = arena::DEVICE.start;
    let huge = 250 << 30;
    let fill = |to| Record::Command(DeviceCommand::Fill { to, value: 1 });
    let cases = [
        (vec![Record::Memory { role: MemoryRole::Input, address: 1 << 40, data: Chunk::Zeros(8) }], "not allocated"),
        (vec![allocate(at, 64), fill(Rows::single(at, 65))], "not allocated"),
        (vec![allocate(at, 64), fill(Rows { address: at, width: 8, pitch: 0, count: 1 << 60 })], "not allocated"),
        (vec![allocate(0x2100_0000_0000, 64)], "no room"),
        (vec![launch()], "does not hold"),
    ];
    let has_under_100_gb =
        std::fs::read_to_string("/proc/meminfo").unwrap().split_whitespace().nth(1).unwrap().len() < 9;
    let too_much = has_under_100_gb.then(|| (vec![allocate(at, huge), fill(Rows::single(at, huge))], "this computer"));
    for (records, expected) in cases.into_iter().chain(too_much) {
        let replay = RecordingReplay::new(
            Arc::new(open(&file_with_records(&records)).unwrap()),
            true,
            Box::new(std::io::sink()),
        );
        let options = VirtualGpuOptions {
            devices: 1,
            execution: ExecutionOptions::default(),
            observe: None,
            interrupt: Arc::default(),
        };
        let mut gpu = VirtualGpu::replay(Box::new(replay), options);
        assert!(matches!(gpu.resume(), GpuEvent::Notice(text) if text.contains(expected)), "{expected}");
        assert!(matches!(gpu.resume(), GpuEvent::Exited(ProgramExit::Code(2))) && !gpu.ran_all_kernels());
    }
}

/// The recordings that are kept of a version of the format.
pub fn stored_recordings(version: u32) -> Vec<std::path::PathBuf> {
    let directory = format!("{}/../../../tests/recordings/{version}", env!("CARGO_MANIFEST_DIR"));
    let paths: Vec<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    paths
}

#[test]
fn a_fuzzer_reaches_the_records_behind_the_checksums() {
    for path in (1..=VERSION).flat_map(stored_recordings) {
        let launch_count = Recording::open(&path).unwrap().launch_count;
        let input = fuzzing::input_from_recording(&path).unwrap();
        assert_eq!(fuzzing::read_input(&input).unwrap().launch_count, launch_count);
        assert_eq!(fuzzing::read_input(&std::fs::read(&path).unwrap()).unwrap().launch_count, launch_count);
    }
    // A header frame, then an end frame with one record: an exit, whose code is changed at will.
    let input = |code| [0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 1, 0, 4, 0, 3, 0, 0, 10, 1, code];
    assert_eq!(fuzzing::read_input(&input(6)).unwrap().exit_code, Some(3));
    assert!(matches!(fuzzing::read_input(&input(0x80)), Err(RecordingError::Corrupt(_))));
}
