//! Collects the buffers and images that one pass or dispatch uses, and plans their copies.

use super::super::formats::{TexelLayout, aspects_of};
use super::super::objects::Objects;
use super::super::objects::descriptors::{Descriptor, DescriptorSet, LayoutBinding, is_writable};
use super::super::objects::pipelines::{SHORT_ARRAY, Shader};
use super::super::objects::resources::{Buffer, BufferView, View};
use super::super::{Device, Refusal};
use super::staging::{Copy, Source, Staged, Staging};
use super::work::{Bound, BoundShader, Captured, HostBytes, Region, Step, Surface, SurfaceKey, UsedSurface, Work};
use ash::vk::{self, ImageLayout};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::Binding;

/// A shader gets this many descriptors at most.
const MAX_DESCRIPTORS: u32 = 1 << 16;
const NO_SWIZZLE: [u8; 4] = [0, 1, 2, 3];

#[derive(Clone)]
pub struct BoundSet {
    pub set: Arc<DescriptorSet>,
    /// The dynamic offsets, by the numbers of their descriptors.
    pub offsets: BTreeMap<u64, u32>,
}

/// The set is kept alive, since its address is the key.
type ReadArray = (Arc<DescriptorSet>, Arc<[Bound]>);

pub struct Resources<'a> {
    device: &'a Device,
    objects: &'a Objects,
    regions: Vec<Region>,
    surfaces: Vec<UsedSurface>,
    /// The index of each of those, by its key and its slices.
    known_surfaces: BTreeMap<(SurfaceKey, u32, u32), usize>,
    /// The images that are attachments, each with its aspect and level.
    attached: BTreeSet<(u64, [u64; 2])>,
    /// The long arrays of descriptors that have been read, by their sets and bindings.
    arrays: BTreeMap<(*const DescriptorSet, u32), ReadArray>,
    whole_buffers: BTreeMap<u64, Copy>,
    has_addresses: bool,
    /// Whether it copies something that the program may destroy meanwhile, since no shader needs to use it.
    pub is_speculative: bool,
}

fn check_copyable(buffer: &Buffer) -> Result<(), Refusal> {
    buffer
        .can_be_copied
        .then_some(())
        .ok_or_else(|| "a buffer whose VkBufferUsageFlags2CreateInfo lacks TRANSFER_SRC".into())
}

fn swizzle_of(mapping: vk::ComponentMapping) -> [u8; 4] {
    let given = [mapping.r, mapping.g, mapping.b, mapping.a];
    // Vulkan's values are identity, zero, one, and then the four channels.
    NO_SWIZZLE.map(|own| [own, 4, 5, 0, 1, 2, 3][given[usize::from(own)].as_raw() as usize % 7])
}

fn merged(mut regions: Vec<Region>) -> Vec<Region> {
    regions.sort_by_key(|region| (region.buffer.identity, region.bytes.start));
    regions.dedup_by(|next, last| {
        let overlaps = next.buffer.identity == last.buffer.identity && next.bytes.start < last.bytes.end;
        if overlaps {
            last.bytes.end = last.bytes.end.max(next.bytes.end);
            last.is_writable |= next.is_writable;
        }
        overlaps
    });
    regions
}

impl<'a> Resources<'a> {
    pub fn new(device: &'a Device, objects: &'a Objects) -> Resources<'a> {
        let (regions, surfaces, known_surfaces, attached, arrays, whole_buffers) = Default::default();
        Resources {
            device,
            objects,
            regions,
            surfaces,
            known_surfaces,
            attached,
            arrays,
            whole_buffers,
            has_addresses: false,
            is_speculative: false,
        }
    }

    /// Describes one aspect of one level of a view, unless its image is gone.
    pub fn surface(&self, view: &View, aspect: vk::ImageAspectFlags, level: u32) -> Result<Option<Surface>, Refusal> {
        let Some(image) = view.image.upgrade() else { return Ok(None) };
        let layout = TexelLayout::new(view.format, aspect)?;
        if image.is_multisampled {
            return Err("multisampling".into());
        } else if layout.block() != TexelLayout::new(image.format, aspect)?.block() {
            return Err("a view of a compressed image's blocks".into());
        }
        let extent = image.level_extent(level);
        let slices = view.layers.clone().unwrap_or(0..extent[2]);
        let sizes = extent.map(|it| it.to_string())[..if extent[2] > 1 { 3 } else { 2 }].join("x");
        Ok(Some(Surface {
            key: SurfaceKey {
                identity: image.identity,
                part: [aspect.as_raw().into(), level.into()],
                format: view.format,
                swizzle: swizzle_of(view.swizzle),
            },
            description: format!("image {}{sizes} {:?}", self.objects.name_of(image.handle), view.format).into(),
            source: Source::Image { image, aspect, level, slices: slices.clone() },
            layout,
            extent,
            slices,
        }))
    }

    pub fn add_surface(&mut self, used: UsedSurface) {
        let Surface { key, ref slices, .. } = used.surface;
        // A shader reads an attachment as the pass has left it, and its layout then says nothing of that before the pass.
        let is_attached = self.attached.contains(&(key.identity, key.part));
        if used.is_attachment {
            self.attached.insert((key.identity, key.part));
        } else if is_attached && self.surfaces.iter().any(|it| it.is_attachment && it.surface.key == key) {
            return;
        }
        match *self.known_surfaces.entry((key, slices.start, slices.end)).or_insert(self.surfaces.len()) {
            index if index < self.surfaces.len() => self.surfaces[index].is_writable |= used.is_writable,
            _ => self.surfaces.push(used),
        }
    }

    fn texel_buffer(&self, view: &BufferView) -> Result<Option<Surface>, Refusal> {
        let Some((buffer, bytes)) = view.range.as_ref().and_then(|it| Some((it.buffer.upgrade()?, it.bytes.clone())))
        else {
            return Ok(None);
        };
        check_copyable(&buffer)?;
        let layout = TexelLayout::new(view.format, vk::ImageAspectFlags::COLOR)?;
        let texels = bytes.end.saturating_sub(bytes.start) / layout.bytes as u64;
        Ok((texels > 0).then(|| Surface {
            key: SurfaceKey {
                identity: buffer.identity,
                part: [bytes.start, bytes.end],
                format: view.format,
                swizzle: NO_SWIZZLE,
            },
            description: format!("texel buffer {}{texels} {:?}", self.objects.name_of(buffer.handle), view.format)
                .into(),
            source: Source::Buffer(buffer, bytes.start..bytes.start + texels * layout.bytes as u64),
            layout,
            extent: [texels as u32, 1, 1],
            slices: 0..1,
        }))
    }

    fn describe_buffer(&self, buffer: &Buffer, bytes: &Range<u64>) -> String {
        format!(
            "buffer {}{} bytes from {}",
            self.objects.name_of(buffer.handle),
            bytes.end.saturating_sub(bytes.start),
            bytes.start
        )
    }

    fn bind(&mut self, bound: &BoundSet, binding: &LayoutBinding, element: u32, place: &str) -> Result<Bound, Refusal> {
        let number = binding.first + u64::from(element);
        let descriptor = bound.set.descriptors.get(&number);
        let is_writable = is_writable(binding.kind, descriptor);
        let (levels, layout, sampler) = match descriptor {
            Some(Descriptor::Buffer(range)) => {
                let Some(buffer) = range.buffer.upgrade() else { return Ok(Bound::Nothing) };
                let offset = u64::from(bound.offsets.get(&number).copied().unwrap_or(0));
                let bytes = range.bytes.start + offset..(range.bytes.end + offset).min(buffer.size);
                if bytes.is_empty() {
                    return Ok(Bound::Nothing);
                }
                check_copyable(&buffer)?;
                let own = Bound::Buffer {
                    identity: buffer.identity,
                    description: self.describe_buffer(&buffer, &bytes),
                    bytes: bytes.clone(),
                };
                self.regions.push(Region { buffer, bytes, is_writable, place: place.into() });
                return Ok(own);
            }
            Some(Descriptor::Texels(view)) => {
                (self.texel_buffer(view)?.into_iter().collect(), ImageLayout::GENERAL, None)
            }
            Some(Descriptor::Image { view, layout, sampler }) => {
                let levels = view.iter().flat_map(|view| {
                    let is_both = view.aspects == aspects_of(vk::Format::D24_UNORM_S8_UINT);
                    let aspect = if is_both { vk::ImageAspectFlags::DEPTH } else { view.aspects };
                    view.levels
                        .clone()
                        .filter_map(|level| self.surface(view, aspect, level).transpose())
                        .collect::<Vec<_>>()
                });
                (levels.collect::<Result<Vec<_>, _>>()?, *layout, sampler.as_ref())
            }
            None => (Vec::new(), ImageLayout::GENERAL, None),
        };
        let sampler = binding.immutable_samplers.get(element as usize).map_or(sampler, Option::as_ref);
        let sampler = sampler.map(|sampler| (**sampler).clone()).transpose()?;
        for surface in levels.iter().cloned() {
            self.add_surface(UsedSurface {
                surface,
                place: place.into(),
                is_attachment: false,
                is_writable,
                layouts: [layout; 2],
            });
        }
        Ok(Bound::Image { levels, sampler })
    }

    fn bind_all(
        &mut self,
        bound: Option<&BoundSet>,
        Binding { set, binding, count }: Binding,
    ) -> Result<Arc<[Bound]>, Refusal> {
        let Some((bound, own)) = bound.and_then(|bound| Some((bound, bound.set.layout.get(&binding)?))) else {
            return Ok(vec![Bound::Nothing; count.min(SHORT_ARRAY) as usize].into());
        };
        let key = (Arc::as_ptr(&bound.set), binding);
        if let Some((_, known)) = self.arrays.get(&key) {
            return Ok(known.clone());
        }
        let last = bound.set.descriptors.range(own.first..own.first + u64::from(count)).next_back();
        let written = last.map_or(0, |(number, _)| (number - own.first) as u32 + 1);
        let place = format!("set {set}, binding {binding}");
        let elements = 0..count.min(written.next_power_of_two().max(SHORT_ARRAY));
        let all: Arc<[Bound]> =
            elements.map(|element| self.bind(bound, own, element, &place)).collect::<Result<_, _>>()?;
        self.is_speculative |= count > 1;
        self.arrays
            .extend((count > SHORT_ARRAY && bound.offsets.is_empty()).then(|| (key, (bound.set.clone(), all.clone()))));
        Ok(all)
    }

    pub fn bind_shader(
        &mut self,
        shader: &Arc<Shader>,
        sets: &BTreeMap<u32, BoundSet>,
        push_constants: &[u8],
    ) -> Result<BoundShader, Refusal> {
        let mut settings = shader.settings.clone();
        let mut descriptors = Vec::new();
        for binding in &mut settings.bindings {
            binding.count = descriptors.push_mut(self.bind_all(sets.get(&binding.set), *binding)?).len() as u32;
        }
        if settings.bindings.iter().map(|binding| binding.count).sum::<u32>() > MAX_DESCRIPTORS {
            return Err(format!("more than {MAX_DESCRIPTORS} descriptors"));
        }
        // Such a shader may reach any buffer whose address the program knows.
        if shader.code.uses_addresses && !std::mem::replace(&mut self.has_addresses, true) {
            self.is_speculative = true;
            for buffer in self.objects.buffers.values().filter(|buffer| buffer.address.get().is_some()) {
                check_copyable(buffer)?;
                let place = format!(
                    "the buffer {}at {:#x}",
                    self.objects.name_of(buffer.handle),
                    buffer.address.get().unwrap_or(&0)
                );
                self.regions.push(Region { buffer: buffer.clone(), bytes: 0..buffer.size, is_writable: true, place });
            }
        }
        Ok(BoundShader { shader: shader.clone(), settings, push_constants: push_constants.into(), descriptors })
    }

    /// Draws often share one large buffer, so that is copied whole, and once.
    pub unsafe fn host_bytes(
        &mut self,
        staging: &mut Staging,
        handle: vk::Buffer,
        offset: u64,
        size: u64,
    ) -> Result<Option<HostBytes>, Refusal> {
        let Some(buffer) = self.objects.buffers.get(&handle) else { return Ok(None) };
        check_copyable(buffer)?;
        if !self.whole_buffers.contains_key(&buffer.identity) {
            let (from, to) = (Source::Buffer(buffer.clone(), 0..buffer.size), staging.take(self.device, buffer.size)?);
            self.whole_buffers.insert(buffer.identity, Copy { from, layout: ImageLayout::GENERAL, to });
        }
        let bytes = offset..offset.saturating_add(size).min(buffer.size);
        Ok(Some(HostBytes {
            whole: self.whole_buffers[&buffer.identity].to.clone(),
            description: self.describe_buffer(buffer, &bytes),
            bytes,
        }))
    }

    /// The virtual GPU keeps each format of the same memory apart, so one would not see what is written to another.
    pub fn check_aliases(&self) -> Result<(), Refusal> {
        let overlap = |a: &Range<u64>, b: &Range<u64>| a.start < b.end && b.start < a.end;
        let aliases = |used: &UsedSurface| {
            let own = &used.surface;
            let is_same_memory = |other: &Surface| match (&own.source, &other.source) {
                (Source::Buffer(_, a), Source::Buffer(_, b)) => overlap(a, b),
                _ => {
                    own.key.part == other.key.part
                        && own.slices.start < other.slices.end
                        && other.slices.start < own.slices.end
                }
            };
            let others = self.surfaces.iter().filter(|it| it.is_writable && it.surface.key != own.key);
            let mut regions = self
                .regions
                .iter()
                .filter(|it| it.buffer.identity == own.key.identity && (it.is_writable || used.is_writable));
            others.filter(|it| it.surface.key.identity == own.key.identity).any(|it| is_same_memory(&it.surface))
                || matches!(&own.source, Source::Buffer(_, bytes) if regions.any(|it| overlap(bytes, &it.bytes)))
        };
        let found = self.surfaces.iter().find(|used| aliases(used));
        found.map_or(Ok(()), |used| {
            Err(format!("memory that is written in another format than it has at {}", used.place))
        })
    }

    /// Returns the work, with the copies to make before it and after it.
    pub unsafe fn finish(self, staging: &mut Staging, steps: Vec<Step>) -> Result<(Work, [Vec<Copy>; 2]), Refusal> {
        let mut copies = [self.whole_buffers.into_values().collect(), Vec::new()];
        let mut plan = |from: &Source, size: u64, layouts: [ImageLayout; 2], is_writable: bool| {
            let mut staged: [Option<Staged>; 2] = [None, None];
            for side in (0..1 + usize::from(is_writable)).filter(|&side| layouts[side] != ImageLayout::UNDEFINED) {
                let to = staged[side].insert(staging.take(self.device, size)?).clone();
                Vec::push(&mut copies[side], Copy { from: from.clone(), layout: layouts[side], to });
            }
            Ok::<_, Refusal>(staged)
        };
        let mut work = Work { steps, ..Work::default() };
        for what in merged(self.regions) {
            let source = Source::Buffer(what.buffer.clone(), what.bytes.clone());
            let [before, after] =
                plan(&source, what.bytes.end - what.bytes.start, [ImageLayout::GENERAL; 2], what.is_writable)?;
            work.regions.push(Captured { what, before, after });
        }
        for what in self.surfaces {
            let Surface { source, layout, extent, slices, .. } = &what.surface;
            let [before, after] =
                plan(source, (layout.slice_bytes(*extent) * slices.len()) as u64, what.layouts, what.is_writable)?;
            work.surfaces.push(Captured { what, before, after });
        }
        Ok((work, copies))
    }
}
