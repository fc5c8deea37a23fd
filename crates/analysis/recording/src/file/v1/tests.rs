//! Pins the bytes of version 1. If a test here fails, recordings that users keep would no longer open.
//!
//! The expected bytes follow postcard's wire format: an integer wider than a byte is a varint, zigzagged if it is
//! signed; a variant is its position; an option is 0, or 1 and a value; a string or a list follows its length.

use super::schema::*;
use super::{decode_header, decode_record, encode_header, encode_record};
use crate::file::frame::FrameKind;
use crate::file::read::complete_frames;
use crate::file::tests::stored_recordings;
use std::fs::File;

const ROWS: RowsV1 = RowsV1 { address: 1, width: 2, pitch: 3, count: 4 };
const STREAM: StreamV1 = StreamV1 { device: 5, handle: 6, is_blocking: true };

/// Checks that the bytes mean this record, and that converting it in both directions loses nothing.
#[track_caller]
fn pin(record: RecordV1, bytes: &[u8]) {
    assert_eq!(postcard::from_bytes::<RecordV1>(bytes).unwrap(), record);
    let (decoded, rest) = decode_record(bytes).unwrap();
    assert!(rest.is_empty());
    let mut encoded = Vec::new();
    encode_record(decoded, &mut encoded).unwrap();
    assert_eq!(encoded, bytes);
}

#[track_caller]
fn pin_command(command: CommandV1, bytes: &[u8]) {
    pin(RecordV1::Command(command), &[&[3], bytes].concat());
}

#[track_caller]
fn pin_event(event: HostEventV1, bytes: &[u8]) {
    pin(RecordV1::Host(event), &[&[4], bytes].concat());
}

#[test]
fn real_recordings_are_encoded_again_byte_for_byte() {
    for path in (1..=crate::file::VERSION).flat_map(stored_recordings) {
        let file = File::open(&path).unwrap();
        for frame in complete_frames(&file, file.metadata().unwrap().len()).unwrap() {
            let contents = frame.contents(&file).unwrap();
            let mut encoded = Vec::new();
            match frame.kind {
                FrameKind::Data => continue,
                FrameKind::Header => encoded = encode_header(decode_header(&contents).unwrap()).unwrap(),
                _ => {
                    while encoded.len() < contents.len() {
                        let (record, _) = decode_record(&contents[encoded.len()..]).unwrap();
                        encode_record(record, &mut encoded).unwrap();
                    }
                }
            }
            assert!(encoded == contents, "{}, at byte {}", path.display(), frame.offset);
        }
    }
}

#[test]
fn the_header_keeps_its_layout() {
    for (flags, expected) in [([1, 0, 0], [true, false, false]), ([0, 1, 0], [false, true, false])] {
        let bytes = [&[1, b'v', 1, 1, b'a'][..], &flags, &[2, 1, 0xac, 2]].concat();
        let header = decode_header(&bytes).unwrap();
        assert_eq!((&*header.warpstep, &header.command[..]), ("v", &["a".to_string()][..]));
        assert_eq!([header.is_from_hardware, header.is_snapshots, header.has_results], expected);
        assert_eq!((header.devices, header.seed), (2, Some(300)));
        assert_eq!(encode_header(header).unwrap(), bytes);
    }
}

#[test]
fn records_keep_their_layout() {
    use MemoryRoleV1::*;
    pin(RecordV1::Gpu("H".into()), &[0, 1, b'H']);
    let text = vec![ChunkV1::Zeros(300), ChunkV1::Inline(Bytes(vec![0xff])), ChunkV1::Stored { frame: 7, size: 8 }];
    pin(RecordV1::Source { path: "a".into(), text }, &[1, 1, b'a', 3, 0, 0xac, 2, 1, 1, 0xff, 2, 7, 8]);
    pin(RecordV1::Module { module: 9, images: vec![vec![ChunkV1::Zeros(8)]] }, &[2, 9, 1, 1, 0, 8]);
    for (role, position) in [Uploaded, StoredByHost, Input, Update, Result].into_iter().zip(0..) {
        pin(RecordV1::Memory { role, address: 9, data: ChunkV1::Zeros(8) }, &[5, position, 9, 0, 8]);
    }
    pin(RecordV1::Constant { module: 9, name: "c".into(), data: ChunkV1::Zeros(8) }, &[6, 9, 1, b'c', 0, 8]);
    pin(RecordV1::Note("n".into()), &[8, 1, b'n']);
    pin(RecordV1::Gap("g".into()), &[9, 1, b'g']);
    pin(RecordV1::Exit(Some(-2)), &[10, 1, 3]);
}

#[test]
fn a_launch_keeps_its_layout() {
    let endings =
        [(EndingV1::Finished, &[0][..]), (EndingV1::Failed(700), &[1, 0xbc, 5]), (EndingV1::Unfinished, &[2])];
    for (ending, ending_bytes) in endings {
        let shape = ShapeV1 {
            grid: [4, 5, 6],
            block: [7, 8, 9],
            cluster: Some([10, 11, 12]),
            dynamic_shared: 13,
            is_cooperative: true,
        };
        let launch = RecordedLaunchV1 {
            number: 1,
            kernel: "k".into(),
            module: 2,
            device: 3,
            shape,
            workspace: 14,
            arguments: Bytes(vec![15]),
            ending,
            captured: vec![16..17, 18..19],
        };
        let start = [7, 1, 1, b'k', 2, 3, 4, 5, 6, 7, 8, 9, 1, 10, 11, 12, 13, 1, 14, 1, 15];
        pin(RecordV1::Launch(launch), &[&start, ending_bytes, &[2, 16, 17, 18, 19]].concat());
    }
}

#[test]
fn commands_keep_their_layout() {
    use CommandV1::*;
    pin_command(LoadModule { module: 5, fatbins: vec![Bytes(vec![6])] }, &[0, 5, 1, 1, 6]);
    pin_command(Instantiate { module: 5, device: 6 }, &[1, 5, 6]);
    for (kind, position) in [MemoryKindV1::Device, MemoryKindV1::Pinned, MemoryKindV1::Managed].into_iter().zip(0..) {
        let allocation = AllocationV1 { size: 6, kind, device: 7 };
        pin_command(Allocate { address: 5, allocation }, &[2, 5, 6, position, 7]);
    }
    pin_command(Free { address: 5 }, &[3, 5]);
    pin_command(Write { address: 5, bytes: Bytes(vec![6]) }, &[4, 5, 1, 6]);
    pin_command(Copy { to: ROWS, from: RowsV1 { address: 9, ..ROWS } }, &[5, 1, 2, 3, 4, 9, 2, 3, 4]);
    pin_command(Fill { to: ROWS, value: 0xff }, &[6, 1, 2, 3, 4, 0xff]);
    pin_command(Repeat { to: ROWS, pattern: Bytes(vec![5, 6]) }, &[7, 1, 2, 3, 4, 2, 5, 6]);
    let launch = LaunchCommandV1 {
        module: 1,
        device: 2,
        kernel: 3,
        grid: [4, 5, 6],
        block: [7, 8, 9],
        cluster: None,
        workspace: 10,
        dynamic_shared: 11,
        arguments: Bytes(vec![12]),
    };
    pin_command(Launch(launch), &[8, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 10, 11, 1, 12]);
    pin_command(SetTexture { handle: 5, texture: None }, &[9, 5, 0]);
    pin_command(SetStackLimit { device: 5, bytes: 6 }, &[10, 5, 6]);
    pin_command(SetHeapLimit { device: 5, bytes: 6 }, &[11, 5, 6]);
    pin_command(SetPeerAccess { device: 5, peer: 6, enabled: true }, &[12, 5, 6, 1]);
    pin_command(Reset { device: 5 }, &[13, 5]);
    pin_command(Place { module: 5, variables: vec![("v".into(), ROWS)] }, &[14, 5, 1, 1, b'v', 1, 2, 3, 4]);
    pin_command(Restore { to: ROWS, bytes: Bytes(vec![5]) }, &[15, 1, 2, 3, 4, 1, 5]);
    pin_command(Recover, &[16]);
    pin_command(Alias { host: 1, address: 2 }, &[17, 1, 2]);
}

#[test]
fn a_texture_keeps_its_layout() {
    use EdgeV1::*;
    let cases = [
        (ChannelV1::Signed, [Wrap, Clamp, Mirror], [0, 1, 2], [1, 0, 0, 0]),
        (ChannelV1::Unsigned, [Border, Wrap, Clamp], [3, 0, 1], [0, 1, 0, 0]),
        (ChannelV1::Float, [Mirror, Border, Wrap], [2, 3, 0], [0, 0, 1, 0]),
    ];
    for ((kind, edges, edge_bytes, flags), position) in cases.into_iter().zip(0..) {
        let texture = TextureV1 {
            levels: vec![MipLevelV1 { address: 6, extent: [7, 8, 9], pitch: 10 }],
            format: TexelFormatV1 { kind, channels: 4, bytes: 2 },
            edges,
            border: [11, 12, 13, 14],
            is_normalized: flags[0] == 1,
            reads_fractions: flags[1] == 1,
            is_filtered: flags[2] == 1,
            blends_levels: flags[3] == 1,
            level_bias: 0.5,
            level_range: [1.0, 2.0],
        };
        let start = [9, 5, 1, 1, 6, 7, 8, 9, 10, position, 4, 2];
        let floats = [0, 0, 0, 0x3f, 0, 0, 0x80, 0x3f, 0, 0, 0, 0x40];
        let bytes = [&start[..], &edge_bytes, &[11, 12, 13, 14], &flags, &floats].concat();
        pin_command(CommandV1::SetTexture { handle: 5, texture: Some(texture.into()) }, &bytes);
    }
}

#[test]
fn host_events_keep_their_layout() {
    use HostEventV1::*;
    let stack = vec![ReturnAddressV1 { file: "f".into(), address: 9 }];
    pin_event(NewCall(CallV1 { name: "c".into(), stack, drops_result: true }), &[0, 1, b'c', 1, 1, b'f', 9, 1]);
    pin_event(Called(9), &[1, 9]);
    pin_event(Enqueue(STREAM), &[2, 5, 6, 1]);
    pin_event(Record { event: 9, stream: STREAM }, &[3, 9, 5, 6, 1]);
    pin_event(Wait { stream: STREAM, event: 9 }, &[4, 5, 6, 1, 9]);
    pin_event(Awaited(AwaitedV1::Stream(STREAM)), &[5, 0, 5, 6, 1]);
    pin_event(Awaited(AwaitedV1::Event(9)), &[5, 1, 9]);
    pin_event(Awaited(AwaitedV1::Device(9)), &[5, 2, 9]);
    pin_event(Download(ROWS), &[6, 1, 2, 3, 4]);
    pin_event(Upload(ROWS), &[7, 1, 2, 3, 4]);
    let failed = |attempt| Failed { status: StatusV1::InvalidConfiguration, attempt: Some(attempt) };
    pin_event(failed(AttemptV1::Free(9)), &[8, 3, 1, 0, 9]);
    pin_event(failed(AttemptV1::Reach(ROWS)), &[8, 3, 1, 1, 1, 2, 3, 4]);
    let launch = AttemptV1::Launch { kernel: "k".into(), grid: [4, 5, 6], block: [7, 8, 9], shared: 10 };
    pin_event(failed(launch), &[8, 3, 1, 2, 1, b'k', 4, 5, 6, 7, 8, 9, 10]);
    pin_event(failed(AttemptV1::Argument("a".into())), &[8, 3, 1, 3, 1, b'a']);
    pin_event(LookedAtError, &[9]);
    for (usage, position) in [OperandUseV1::Read, OperandUseV1::Move, OperandUseV1::Write].into_iter().zip(0..) {
        let operands = vec![OperandV1 { usage, rows: ROWS, axes: vec![(5, 6)] }];
        pin_event(Operation { operands, is_continuation: true }, &[13, 1, position, 1, 2, 3, 4, 1, 5, 6, 1]);
    }
    pin_event(Shared(ROWS), &[11, 1, 2, 3, 4]);
    pin_event(SawValue(ROWS), &[12, 1, 2, 3, 4]);
    pin_event(Pool(PoolEventV1::Begin { pool: 8, size: 9 }), &[10, 0, 8, 9]);
    pin_event(Pool(PoolEventV1::End(9)), &[10, 1, 9]);
    pin_event(Pool(PoolEventV1::Reset(9)), &[10, 2, 9]);
    pin_event(Pool(PoolEventV1::Region { address: 8, size: 9 }), &[10, 3, 8, 9]);
    pin_event(Pool(PoolEventV1::Release(9)), &[10, 4, 9]);
}

#[test]
fn each_error_keeps_its_position() {
    // The codes are those of CUDA's `driver_types.h`.
    let codes = [
        1, 2, 3, 9, 12, 13, 20, 21, 26, 27, 46, 52, 98, 101, 200, 201, 209, 215, 218, 301, 400, 401, 500, 700, 701,
        702, 704, 705, 710, 712, 713, 715, 716, 717, 718, 719, 720, 801, 900, 901, 902, 903, 904, 905, 910, 912, 600,
        709, 800, 906, 907, 908, 205, 217, 304,
    ];
    for (code, position) in codes.into_iter().zip(0..) {
        let status = warpstep_agent_protocol::CudaError::from(postcard::from_bytes::<StatusV1>(&[position]).unwrap());
        assert_eq!(status as u32, code);
        assert_eq!(postcard::to_stdvec(&StatusV1::from(status)).unwrap(), [position]);
    }
    assert!(postcard::from_bytes::<StatusV1>(&[codes.len() as u8]).is_err());
}
