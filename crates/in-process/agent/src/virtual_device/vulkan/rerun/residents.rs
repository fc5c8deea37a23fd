//! Keeps buffers and images on the virtual GPU from one pass or dispatch to the next.
//!
//! Each begins with what the driver had. But only what differs is uploaded, so that `why` can follow all else to the
//! shader that wrote it.

use super::super::capture::staging::Source;
use super::super::capture::work::{
    Action, Captured, Clear, Exposed, ExposedPart, Region, Surface, SurfaceKey, UsedSurface, Work,
};
use super::Run;
use crate::process::CudaResult;
use ash::vk;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use warpstep_agent_protocol::vulkan::{ExposedRange, ImageLevel, TEXEL_BYTES, Texel};
use warpstep_agent_protocol::{DeviceCommand, MemoryKind};

/// Beyond this many bytes or this many allocations, those that have been unused for longest go.
const MAX_BYTES: u64 = 4 << 30;
const MAX_COUNT: usize = 4096;
/// Differences in more places than this are uploaded as a whole.
const MAX_RUNS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// A buffer's identity, and its first and last byte.
    Region(u64, u64, u64),
    Surface(SurfaceKey),
}

/// The driver's bytes that a region, or one slice of a surface, stands for at present.
#[derive(Default)]
pub struct Known {
    pub bytes: Vec<u8>,
    /// The texels at which the virtual GPU has something else after all, in their order.
    pub stale: Vec<usize>,
}

struct Resident {
    address: u64,
    size: u64,
    owner: Weak<dyn Send + Sync>,
    last_use: u64,
    known: BTreeMap<u32, Known>,
}

#[derive(Default)]
pub struct Residents {
    all: BTreeMap<Key, Resident>,
    /// This counts passes and dispatches.
    now: u64,
    /// The places of the images that the user knows to differ from the driver's.
    pub reported: std::collections::BTreeSet<String>,
}

pub fn key_of(region: &Region) -> Key {
    Key::Region(region.buffer.identity, region.bytes.start, region.bytes.end)
}

pub fn swizzled(surface: &Surface, [red, green, blue, alpha]: Texel) -> Texel {
    surface.key.swizzle.map(|from| [red, green, blue, alpha, 0, surface.layout.format.one()][usize::from(from)])
}

/// Returns the runs of units in which some bytes differ from those that are known.
fn differences(known: Option<Known>, bytes: &[u8], unit: usize) -> Vec<Range<usize>> {
    let whole = || std::iter::once(0..bytes.len().div_ceil(unit)).collect();
    let Some(known) = known.filter(|known| known.bytes.len() == bytes.len()) else { return whole() };
    let mut runs: Vec<Range<usize>> = Vec::new();
    if known.bytes == bytes && known.stale.is_empty() {
        return runs;
    }
    let mut stale = known.stale.into_iter().peekable();
    for (index, (old, new)) in known.bytes.chunks(unit).zip(bytes.chunks(unit)).enumerate() {
        if stale.next_if_eq(&index).is_some() || old != new {
            match runs.last_mut().filter(|run| run.end == index) {
                Some(run) => run.end += 1,
                None => runs.push(index..index + 1),
            }
        }
    }
    if runs.len() > MAX_RUNS { whole() } else { runs }
}

impl Residents {
    pub fn address(&self, key: Key) -> u64 {
        self.all.get(&key).map_or(0, |resident| resident.address)
    }

    pub fn address_in_buffer(&self, work: &Work, identity: u64, offset: u64) -> u64 {
        let after =
            work.regions.partition_point(|it| (it.what.buffer.identity, it.what.bytes.start) <= (identity, offset));
        let region = &work.regions[after - 1].what;
        self.address(key_of(region)) + offset - region.bytes.start
    }

    pub fn locate_exposed(&self, work: &Work, &Exposed { part, size, place }: &Exposed) -> ExposedRange {
        let key = match part {
            ExposedPart::Region(index) => key_of(&work.regions[index].what),
            ExposedPart::Surface(index) => Key::Surface(work.surfaces[index].what.surface.key),
        };
        ExposedRange { address: self.address(key), size, place }
    }

    /// Returns where a surface's slices lie.
    pub fn level(&self, surface: &Surface) -> ImageLevel {
        let [width, height, _] = surface.extent;
        let before = ImageLevel { address: 0, extent: [width, height, surface.slices.start] }.texels() * TEXEL_BYTES;
        ImageLevel {
            address: self.address(Key::Surface(surface.key)) + before,
            extent: [width, height, surface.slices.len() as u32],
        }
    }

    /// Replaces what is known of a slice, and returns what was.
    pub fn remember(&mut self, key: Key, slice: u32, known: Option<Known>) -> Option<Known> {
        let all = &mut self.all.get_mut(&key)?.known;
        match known {
            Some(known) => all.insert(slice, known),
            None => all.remove(&slice),
        }
    }

    pub fn take_all(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.all).into_values().map(|resident| resident.address).collect()
    }

    /// Removes those that are no longer worth keeping, and returns their addresses.
    fn evict(&mut self) -> Vec<u64> {
        let mut by_age: Vec<_> = self.all.iter().map(|(&key, it)| (std::cmp::Reverse(it.last_use), key)).collect();
        by_age.sort_unstable();
        let mut bytes = 0;
        let evicted = by_age.into_iter().enumerate().filter_map(|(index, (_, key))| {
            let resident = &self.all[&key];
            bytes += resident.size;
            let goes = resident.last_use < self.now
                && (resident.owner.strong_count() == 0 || bytes > MAX_BYTES || index >= MAX_COUNT);
            goes.then(|| self.all.remove(&key)).flatten().map(|resident| resident.address)
        });
        evicted.collect()
    }
}

impl Run<'_, '_> {
    fn reside(&mut self, key: Key, size: u64, owner: Weak<dyn Send + Sync>) -> CudaResult<u64> {
        let last_use = self.residents.now;
        if let Some(resident) = self.residents.all.get_mut(&key) {
            resident.last_use = last_use;
            return Ok(resident.address);
        }
        let address = self.state.allocate(size, MemoryKind::Device)?;
        self.residents.all.insert(key, Resident { address, size, owner, last_use, known: BTreeMap::new() });
        Ok(address)
    }

    unsafe fn load_region(&mut self, Captured { what, before, .. }: &Captured<Region>) -> CudaResult {
        let Some(bytes) = before.as_ref().map(|before| before.bytes()) else { return Ok(()) };
        let address = self.reside(key_of(what), bytes.len() as u64, Arc::downgrade(&what.buffer) as _)?;
        if let Some(&host) = what.buffer.address.get().filter(|_| what.bytes == (0..what.buffer.size)) {
            self.state.command(DeviceCommand::Alias { host, address });
        }
        let known = self.residents.remember(key_of(what), 0, Some(Known { bytes: bytes.into(), stale: Vec::new() }));
        differences(known, bytes, 4).into_iter().try_for_each(|run| {
            self.upload(address + 4 * run.start as u64, &bytes[4 * run.start..bytes.len().min(4 * run.end)])
        })
    }

    unsafe fn load_surface(&mut self, Captured { what, before, .. }: &Captured<UsedSurface>) -> CudaResult {
        let (surface, key) = (&what.surface, Key::Surface(what.surface.key));
        let owner = match &surface.source {
            Source::Buffer(buffer, _) => Arc::downgrade(buffer) as Weak<dyn Send + Sync>,
            Source::Image { image, .. } => Arc::downgrade(image) as _,
        };
        self.reside(key, ImageLevel { address: 0, extent: surface.extent }.texels() * TEXEL_BYTES, owner)?;
        let Some(before) = before else {
            let area = vk::Rect2D::from(vk::Extent2D { width: surface.extent[0], height: surface.extent[1] });
            let covers = |clear: &Clear| {
                clear.surface.key == surface.key && clear.surface.slices == surface.slices && clear.area == area
            };
            let is_cleared = matches!(&self.work.steps[0].action, Action::Clear(clears) if clears.iter().any(covers));
            return if is_cleared {
                Ok(())
            } else {
                self.clear(&Clear { surface: surface.clone(), area, value: None })
            };
        };
        let (layout, level) = (surface.layout, self.residents.level(surface));
        for ((bytes, slice), depth) in
            before.bytes().chunks(layout.slice_bytes(surface.extent)).zip(surface.slices.clone()).zip(0..)
        {
            let known = self.residents.remember(key, slice, Some(Known { bytes: bytes.into(), stale: Vec::new() }));
            let mut runs = differences(known, bytes, layout.bytes);
            if layout.block() > 1 {
                runs.truncate(1);
            }
            for run in runs {
                let run = if layout.block() > 1 { 0..bytes.len() / layout.bytes } else { run };
                let mut texels = layout.slice(&bytes[run.start * layout.bytes..run.end * layout.bytes], surface.extent);
                texels.iter_mut().for_each(|texel| *texel = swizzled(surface, *texel));
                let start = level.locate([0, 0, depth]).unwrap_or(level.address);
                self.upload(start + run.start as u64 * TEXEL_BYTES, bytemuck::cast_slice(&texels))?;
            }
        }
        Ok(())
    }

    pub(super) unsafe fn load_inputs(&mut self) -> CudaResult {
        self.residents.now += 1;
        let count = self.residents.all.len();
        self.work.regions.iter().try_for_each(|region| self.load_region(region))?;
        self.work.surfaces.iter().try_for_each(|surface| self.load_surface(surface))?;
        self.state.wait_for_device()?;
        if self.residents.all.len() > count {
            self.residents.evict().into_iter().for_each(|address| self.state.release(address, None));
        }
        Ok(())
    }
}
