//! CUDA arrays, which are pitched device memory here.

use super::copy::stream_if;
use super::memory::Triple;
use super::work::Work;
use super::{Out, put};
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_agent_protocol::texture::{Channel, Format, Image};
use warpstep_agent_protocol::{Rows, Status};

const LAYERED: u32 = 1;
const CUBE: u32 = 4;

/// `cudaChannelFormatDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Channels {
    pub bits: [i32; 4],
    pub kind: i32,
}

#[derive(Clone)]
pub struct Array {
    pub levels: Vec<Image>,
    pub format: Format,
    channels: Channels,
    /// As the program gave it, with 0 for a missing axis.
    extent: Triple,
    flags: u32,
}

impl Runtime {
    pub fn format(&mut self, Channels { bits, kind }: Channels) -> Result<Format> {
        let kinds = [Channel::Signed, Channel::Unsigned, Channel::Float];
        let kind = *kinds.get(kind as usize).ok_or_else(|| self.unsupported(&format!("channel format kind {kind}")))?;
        let channels = bits.iter().take_while(|&&own| own == bits[0]).count();
        let is_valid = [8, 16, 32].contains(&bits[0])
            && channels != 3
            && bits[channels..].iter().all(|&rest| rest == 0)
            && (kind, bits[0]) != (Channel::Float, 8);
        is_valid
            .then_some(Format { kind, channels: channels as u8, bytes: bits[0] as u8 / 8 })
            .ok_or(Status::InvalidChannelDescriptor)
    }

    pub fn array(&self, array: u64) -> Result<&Array> {
        self.arrays.get(&array).ok_or(Status::InvalidResourceHandle)
    }
}

impl Array {
    /// A rectangle of a slice; `x` and `width` count bytes.
    pub fn rows(&self, [x, y, z]: [u64; 3], width: u64, count: u64) -> Result<Rows> {
        let Image { extent, pitch, .. } = self.levels[0];
        let fits = x.saturating_add(width) <= extent[0] * self.format.texel_size()
            && y.saturating_add(count) <= extent[1]
            && z < extent[2];
        fits.then(|| Rows { address: self.levels[0].row(y, z) + x, width, pitch, count }).ok_or(Status::InvalidValue)
    }

    fn level_extent(&self, level: u32) -> Triple {
        let [width, height, depth] = self.extent.0.map(|extent| if extent == 0 { 0 } else { (extent >> level).max(1) });
        Triple([width, height, if self.flags & (LAYERED | CUBE) == 0 { depth } else { self.extent.0[2] }])
    }
}

pub extern "C" fn allocate(out: Out<u64>, channels: Option<&Channels>, width: u64, height: u64, flags: u32) -> i32 {
    allocate_levels(out, channels, Triple([width, height, 0]), 1, flags)
}

pub extern "C" fn allocate_3d(out: Out<u64>, channels: Option<&Channels>, extent: Triple, flags: u32) -> i32 {
    allocate_levels(out, channels, extent, 1, flags)
}

/// The handle of an array is its first level's address; a level's own handle is its address plus one.
pub extern "C" fn allocate_levels(
    out: Out<u64>,
    channels: Option<&Channels>,
    extent: Triple,
    count: u32,
    flags: u32,
) -> i32 {
    call_on_device(|runtime| {
        let channels = *channels.filter(|_| extent.0[0] > 0).ok_or(Status::InvalidValue)?;
        let mut array = Array { levels: Vec::new(), format: runtime.format(channels)?, channels, extent, flags };
        for level in 0..count.clamp(1, extent.0.into_iter().fold(1, u64::max).ilog2() + 1) {
            let extent = array.level_extent(level).0.map(|extent| extent.max(1));
            let (address, pitch) = runtime.allocate_rows(
                extent[0].saturating_mul(array.format.texel_size()),
                extent[1].saturating_mul(extent[2]),
            )?;
            let image = Image { address, extent, pitch };
            runtime
                .arrays
                .insert(address + 1, Array { levels: vec![image], extent: array.level_extent(level), ..array });
            array.levels.push(image);
        }
        let handle = array.levels[0].address;
        runtime.arrays.insert(handle, array);
        put(out, handle)
    })
}

pub extern "C" fn level(out: Out<u64>, array: u64, level: u32) -> i32 {
    call_on_device(|runtime| {
        put(out, runtime.array(array)?.levels.get(level as usize).ok_or(Status::InvalidValue)?.address + 1)
    })
}

pub extern "C" fn free(array: u64) -> i32 {
    call_on_device(|runtime| {
        if array == 0 {
            return Ok(());
        }
        for image in runtime.arrays.remove(&array).ok_or(Status::InvalidValue)?.levels {
            runtime.arrays.remove(&(image.address + 1));
            runtime.free(image.address, false, Runtime::wait_for_device)?;
        }
        Ok(())
    })
}

pub extern "C" fn describe(channels: Out<Channels>, extent: Out<Triple>, flags: Out<u32>, array: u64) -> i32 {
    // CUDA lets any be null.
    call_on_device(|runtime| {
        runtime
            .array(array)
            .map(|array| _ = (put(channels, array.channels), put(extent, array.extent), put(flags, array.flags)))
    })
}

pub extern "C" fn channels(out: Out<Channels>, array: u64) -> i32 {
    describe(out, None, None, array)
}

fn copy(
    array: u64,
    to_array: bool,
    kind: i32,
    stream: Option<u64>,
    pairs: impl FnOnce(&Array) -> Result<Vec<[Rows; 2]>>,
) -> i32 {
    call_on_device(|runtime| {
        let mut pairs = pairs(runtime.array(array)?)?;
        pairs.iter_mut().filter(|_| !to_array).for_each(|pair| pair.reverse());
        runtime.transfer(Work::Copy(pairs, kind), stream)
    })
}

fn rectangle(x: u64, y: u64, other: Rows) -> impl FnOnce(&Array) -> Result<Vec<[Rows; 2]>> {
    move |array| Ok(vec![[array.rows([x, y, 0], other.width, other.count)?, other]])
}

pub extern "C" fn write_2d<const IS_ASYNC: bool>(
    array: u64,
    x: u64,
    y: u64,
    address: u64,
    pitch: u64,
    width: u64,
    count: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    let pairs = rectangle(x, y, Rows { address, width, pitch, count });
    copy(array, true, kind, stream_if::<IS_ASYNC>(stream), pairs)
}

pub extern "C" fn read_2d<const IS_ASYNC: bool>(
    address: u64,
    pitch: u64,
    array: u64,
    x: u64,
    y: u64,
    width: u64,
    count: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    let pairs = rectangle(x, y, Rows { address, width, pitch, count });
    copy(array, false, kind, stream_if::<IS_ASYNC>(stream), pairs)
}

/// Pairs `size` bytes of an array, which run on from row to row, with those at `address`.
fn run(array: &Array, [mut x, mut y]: [u64; 2], address: u64, size: u64) -> Result<Vec<[Rows; 2]>> {
    let row = array.levels[0].extent[0] * array.format.texel_size();
    let mut done = 0;
    let mut pairs = Vec::new();
    while done < size {
        let width = (size - done).min(row.saturating_sub(x)).max(1);
        pairs.push([array.rows([x, y, 0], width, 1)?, Rows::single(address + done, width)]);
        (x, y, done) = (0, y + 1, done + width);
    }
    Ok(pairs)
}

pub extern "C" fn write<const IS_ASYNC: bool>(
    array: u64,
    x: u64,
    y: u64,
    address: u64,
    size: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    copy(array, true, kind, stream_if::<IS_ASYNC>(stream), |array| run(array, [x, y], address, size))
}

pub extern "C" fn read<const IS_ASYNC: bool>(
    address: u64,
    array: u64,
    x: u64,
    y: u64,
    size: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    copy(array, false, kind, stream_if::<IS_ASYNC>(stream), |array| run(array, [x, y], address, size))
}
