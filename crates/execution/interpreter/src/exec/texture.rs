//! Reads textures as the CUDA programming guide describes, and finds the addresses of elements in surfaces.

use super::LaneFault;
use super::access::WarpMemory;
use super::access_events::LaneAccess;
use crate::observer::WarpSite;
use std::cell::{Cell, RefCell};
use warpstep_agent_protocol::arena::{self, Arena};
use warpstep_agent_protocol::texture::{ChannelKind, MipLevel, Texture, TextureAddressMode};
use warpstep_gpu_interface::{
    AccessDirection, BadAccess, Extent, FaultCause, Owner, RegionKind, Space, WARP_SIZE, lanes,
};
use warpstep_ir::{BoundaryMode, TextureAction, TextureOp};

/// Hardware weighs texels and levels in steps of one over this.
const WEIGHT_STEPS: f64 = 256.0;

type Texel = [u32; 4];

/// Reads one layer of one mipmap level of a texture.
#[derive(Clone, Copy)]
struct Sampler<'a> {
    texture: &'a Texture,
    image: &'a MipLevel,
    arena: &'a Arena,
    /// How many coordinates a point has.
    axes: usize,
    layer: u64,
    /// This collects the addresses of the texels that are read, if there is an observer.
    addresses: Option<&'a RefCell<Vec<u64>>>,
    /// The end of the allocation, which a texture on linear memory may reach past.
    end: u64,
    /// This gets the address of a texel that lies past that end.
    overrun: &'a Cell<Option<u64>>,
}

pub fn bad_read(address: u64, size: u32, nearest: Option<Extent>) -> FaultCause {
    FaultCause::IllegalAddress(BadAccess {
        direction: AccessDirection::Read,
        space: Space::Global,
        address,
        size,
        nearest,
    })
}

impl WarpMemory<'_, '_, '_, '_> {
    #[inline(always)]
    pub fn texture(&mut self, op: &TextureOp, site: &WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        let mask = site.lanes;
        let addresses = self.env.context.is_observed().then(RefCell::default);
        let mut reads = Vec::new();
        let memory = self.env.context.memory;
        let devices = self.env.kernel.devices;
        let mut known = None;
        let overrun = Cell::new(None);
        let mut results = [[0; 4]; WARP_SIZE];
        for lane in lanes(mask) {
            let get = |source| self.registers.get(source, lane);
            let fail = |cause| LaneFault::new(lane, cause);
            let handle = get(op.handle);
            let (texture, end) = match known.take() {
                Some((last, texture, end)) if last == handle => (texture, end),
                _ => {
                    let texture = memory.texture(handle).ok_or_else(|| fail(FaultCause::BadTexture(handle)))?;
                    let start = texture.levels.first().map_or(0, |image| image.address);
                    let (first, size) = memory
                        .find(start, devices)
                        .ok_or_else(|| fail(bad_read(start, 1, memory.nearest(start, devices))))?;
                    // Each level of a mipmap has an allocation of its own, which fits it.
                    let end = if texture.levels.len() == 1 { first + size } else { u64::MAX };
                    (texture, end)
                }
            };
            let place = [0, 1, 2].map(|axis| op.coordinates.get(axis).map_or(0, |&source| get(source) as u32));
            let whole = place.map(|bits| i64::from(bits as i32));
            let real = place.map(f32::from_bits);
            let image = &texture.levels[0];
            let layer = op.layer.map_or(0, |layer| get(layer) as u32).into();
            let sampler = Sampler {
                texture: &texture,
                image,
                arena: memory.backing(image.address),
                axes: op.coordinates.len(),
                layer,
                addresses: addresses.as_ref(),
                end,
                overrun: &overrun,
            };
            results[lane] = match op.action {
                TextureAction::Fetch => sampler.texel(whole, [TextureAddressMode::Border; 3]).map(u64::from),
                TextureAction::Sample { is_cube, level } => {
                    let (sampler, real) = if is_cube { sampler.face(real) } else { (sampler, real) };
                    // Hardware treats a 1D texture as a 2D one of one row, so filtering reaches its border.
                    let sampler = Sampler { axes: sampler.axes.max(2), ..sampler };
                    sampler.at_level(real, level.map_or(0.0, |level| f32::from_bits(get(level) as u32))).map(u64::from)
                }
                TextureAction::Gather(channel) => sampler.gather(real, channel).map(u64::from),
                TextureAction::SurfaceAddress(size, boundary) => sampler.locate(whole, size, boundary).map_err(fail)?,
                TextureAction::Extent(axis) => [image.extent[axis]; 4],
                TextureAction::Image(_) => unreachable!("images have an operation of their own"),
            };
            let size = texture.format.texel_size() as u32;
            if let Some(address) = overrun.get() {
                return Err(fail(bad_read(address, size, memory.nearest(image.address, devices))));
            }
            if let Some(addresses) = &addresses {
                let read = |(ordinal, address)| LaneAccess { lane, ordinal, address, size };
                reads.extend(addresses.borrow_mut().drain(..).enumerate().map(read));
            }
            known = Some((handle, texture, end));
        }
        if !reads.is_empty() {
            self.report_in_batches(site, AccessDirection::Read, &mut reads, |observer, site, access| {
                observer.texture_read(site, access)
            });
        }
        for (channel, to) in op.to.iter().enumerate() {
            to.iter().for_each(|&to| self.registers.set_row(to, &results.map(|result| result[channel]), mask));
        }
        Ok(())
    }
}

impl Sampler<'_> {
    /// The address mode of each axis. Wrapping and mirroring need normalised coordinates.
    #[inline(always)]
    fn edges(self) -> [TextureAddressMode; 3] {
        self.texture.edges.map(|edge| {
            if self.texture.is_normalized || edge == TextureAddressMode::Border {
                edge
            } else {
                TextureAddressMode::Clamp
            }
        })
    }

    #[inline(always)]
    fn texel(self, mut place: [i64; 3], edges: [TextureAddressMode; 3]) -> Texel {
        let format = self.texture.format;
        for axis in 0..self.axes {
            let at = place[axis];
            let extent = self.image.extent[axis] as i64;
            place[axis] = match edges[axis] {
                _ if (0..extent).contains(&at) => at,
                TextureAddressMode::Border => {
                    return std::array::from_fn(|channel| {
                        if channel < format.channels.into() { self.texture.border[channel] } else { 0 }
                    });
                }
                TextureAddressMode::Clamp => at.clamp(0, extent - 1),
                TextureAddressMode::Wrap => at.rem_euclid(extent),
                TextureAddressMode::Mirror => at.rem_euclid(2 * extent).min((-1 - at).rem_euclid(2 * extent)),
            };
        }
        let slice = (place[2] as u64 + self.layer).min(self.image.extent[2] - 1);
        let address = self.image.row(place[1] as u64, slice) + place[0] as u64 * format.texel_size();
        if address.saturating_add(format.texel_size()) > self.end {
            self.overrun.set(Some(address));
            return [0; 4];
        }
        let mut bytes = [0; 20];
        if let Some(addresses) = self.addresses
            && arena::contains(address, format.texel_size())
            && address.is_multiple_of(format.texel_size().next_power_of_two())
        {
            addresses.borrow_mut().push(address);
        }
        match format.texel_size() {
            size if !arena::contains(address, size) => {}
            // A texel of one word needs no conversion.
            4 if format.bytes == 4 && !self.texture.reads_fractions => {
                self.arena.read(address, &mut bytes[..4]);
                return [u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]), 0, 0, 0];
            }
            size => self.arena.read(address, &mut bytes[..size as usize]),
        }
        std::array::from_fn(|channel| {
            let at = channel * usize::from(format.bytes);
            let spare_storage = 32 - 8 * u32::from(format.bytes);
            let top = u32::from_le_bytes([0, 1, 2, 3].map(|byte| bytes[at + byte])) << spare_storage;
            let signed = top as i32 >> spare_storage;
            let unsigned = top >> spare_storage;
            match (format.kind, self.texture.reads_fractions) {
                (ChannelKind::Float, _) if format.bytes == 2 => {
                    half::f16::from_bits(unsigned as u16).to_f32().to_bits()
                }
                (ChannelKind::Signed, true) => (signed as f32 / (i32::MAX >> spare_storage) as f32).max(-1.0).to_bits(),
                (ChannelKind::Unsigned, true) => (unsigned as f32 / (u32::MAX >> spare_storage) as f32).to_bits(),
                (ChannelKind::Signed, false) => signed as u32,
                _ => unsigned,
            }
        })
    }

    /// The texel at or before a point along each axis, and how far past it the point is.
    #[inline(always)]
    fn split(self, place: [f32; 3], is_between: bool) -> ([i64; 3], [f64; 3]) {
        let mut first = [0; 3];
        let mut fractions = [0.0; 3];
        for axis in (0..self.axes).filter(|&axis| !place[axis].is_nan()) {
            let scale = if self.texture.is_normalized { self.image.extent[axis] as f64 } else { 1.0 };
            let at = (f64::from(place[axis]) * scale).clamp(-1e15, 1e15);
            let at = if is_between { ((at - 0.5) * WEIGHT_STEPS + 0.5).floor() / WEIGHT_STEPS } else { at.floor() };
            first[axis] = at.floor() as i64;
            fractions[axis] = at - at.floor();
        }
        (first, fractions)
    }

    #[inline(always)]
    fn sample(self, place: [f32; 3]) -> Texel {
        let (first, fractions) = self.split(place, self.texture.is_filtered);
        if !self.texture.is_filtered {
            return self.texel(first, self.edges());
        }
        let sum = weighted_sum((0..1 << self.axes).filter_map(|corner: i64| {
            let steps = [0, 1, 2].map(|axis| corner >> axis & 1);
            let weight: f64 =
                (0..3).map(|axis| if steps[axis] == 1 { fractions[axis] } else { 1.0 - fractions[axis] }).product();
            (weight != 0.0).then(|| (weight, self.texel([0, 1, 2].map(|axis| first[axis] + steps[axis]), self.edges())))
        }));
        // Hardware filters unsigned texels as fractions of 16 bits.
        let steps = f32::from(u16::MAX);
        match self.texture.format.kind {
            ChannelKind::Unsigned => sum.map(|bits| ((f32::from_bits(bits) * steps).round() / steps).to_bits()),
            _ => sum,
        }
    }

    #[inline(always)]
    fn at_level(self, place: [f32; 3], level: f32) -> Texel {
        let Texture { levels, level_bias, level_range: [lowest, highest], .. } = self.texture;
        if levels.len() == 1 {
            return self.sample(place);
        }
        let of_level =
            |level: f64| Sampler { image: &levels[(level as usize).min(levels.len() - 1)], ..self }.sample(place);
        let level =
            (f64::from((level + level_bias).max(*lowest).min(*highest)).max(0.0) * WEIGHT_STEPS).floor() / WEIGHT_STEPS;
        match self.texture.blends_levels && level.fract() != 0.0 {
            true => weighted_sum(
                [(1.0 - level.fract(), of_level(level)), (level.fract(), of_level(level + 1.0))].into_iter(),
            ),
            false => of_level(level.round()),
        }
    }

    /// The face of a cube that a direction points at, and where on it.
    fn face(self, [x, y, z]: [f32; 3]) -> (Self, [f32; 3]) {
        let (face, major, s, t) = match () {
            () if x.abs() > y.abs() && x.abs() > z.abs() => (0, x, -z * x.signum(), -y),
            () if y.abs() > z.abs() => (2, y, x, z * y.signum()),
            () => (4, z, x * z.signum(), -y),
        };
        let layer = self.layer * 6 + face + u64::from(major < 0.0);
        // The point stays just inside the face, whatever the address mode.
        let inside = |at: f32| ((at / major.abs() + 1.0) / 2.0).min(1f32.next_down());
        (Sampler { axes: 2, layer, ..self }, [inside(s), inside(t), 0.0])
    }

    fn gather(self, place: [f32; 3], channel: usize) -> Texel {
        let ([x, y, _], _) = self.split(place, true);
        [(0, 1), (1, 1), (1, 0), (0, 0)]
            .map(|(right, down)| self.texel([x + right, y + down, 0], self.edges())[channel])
    }

    /// The address of `size` bytes of a surface, and whether to access them. The first coordinate counts bytes.
    fn locate(self, [x, y, z]: [i64; 3], size: u32, boundary: BoundaryMode) -> Result<[u64; 4], FaultCause> {
        let [width, height, depth] = self.image.extent;
        let wanted = [x, y, z + self.layer as i64];
        let ends = [(width * self.texture.format.texel_size()).saturating_sub(size.into()), height - 1, depth - 1];
        let inside = [0, 1, 2].map(|axis| wanted[axis].clamp(0, ends[axis] as i64));
        let address = |[x, y, z]: [i64; 3]| self.image.row(y as u64, z as u64).wrapping_add(x as u64);
        if inside != wanted && boundary == BoundaryMode::Trap {
            let owner = Owner::Unnamed(RegionKind::Surface { extent: self.image.extent, byte: x, row: y });
            let whole = Extent { start: self.image.address, size: self.image.pitch * height * depth, owner };
            return Err(bad_read(address(wanted), size, Some(whole)));
        }
        Ok([address(inside), (inside == wanted || boundary == BoundaryMode::Clamp).into(), 0, 0])
    }
}

/// The weighted sum of texels.
fn weighted_sum(weighted: impl Iterator<Item = (f64, Texel)>) -> Texel {
    let add = |sum: [f64; 4], (weight, texel): (f64, Texel)| {
        std::array::from_fn(|channel| sum[channel] + weight * f64::from(f32::from_bits(texel[channel])))
    };
    weighted.fold([0.0; 4], add).map(|sum| (sum as f32).to_bits())
}
