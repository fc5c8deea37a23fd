//! One pass or one dispatch, as it has been captured: its steps, and the copies of all that they use.

use super::super::Refusal;
use super::super::formats::TexelLayout;
use super::super::objects::draw_state::DrawState;
use super::super::objects::pipelines::Shader;
use super::super::objects::resources::Buffer;
use super::staging::{Source, Staged};
use ash::vk;
use std::ops::Range;
use std::sync::Arc;
use warpstep_agent_protocol::ApiCallSite;
use warpstep_agent_protocol::vulkan::{ItemKind, PipelineSettings, Sampler, Texel};

/// Tells apart the forms in which the virtual GPU holds texels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SurfaceKey {
    pub identity: u64,
    /// An image's aspect and level, or a buffer's first and last byte.
    pub part: [u64; 2],
    pub format: vk::Format,
    /// For each channel, the one that it is read from. 4 stands for zero, and 5 for one.
    pub swizzle: [u8; 4],
}

/// Some slices of one level of an image, or a texel buffer.
#[derive(Clone)]
pub struct Surface {
    pub key: SurfaceKey,
    pub source: Source,
    pub layout: TexelLayout,
    /// The extent of the whole level.
    pub extent: [u32; 3],
    pub slices: Range<u32>,
    pub description: Arc<str>,
}

/// What a descriptor stands for.
#[derive(Clone)]
pub enum Bound {
    Nothing,
    Buffer { identity: u64, bytes: Range<u64>, description: String },
    Image { levels: Vec<Surface>, sampler: Option<Sampler> },
}

pub struct BoundShader {
    pub shader: Arc<Shader>,
    pub settings: PipelineSettings,
    pub push_constants: Vec<u8>,
    /// The descriptors of each of the settings' bindings.
    pub descriptors: Vec<Arc<[Bound]>>,
}

/// A part of a buffer that only the layer reads.
#[derive(Clone)]
pub struct HostBytes {
    pub whole: Staged,
    pub bytes: Range<u64>,
    pub description: String,
}

pub enum Counts {
    Given([u32; 5]),
    Indirect { arguments: HostBytes, draws: u32, stride: u32, count: Option<HostBytes> },
}

#[derive(Clone, Default)]
pub struct Attachments {
    pub colours: Vec<Option<Surface>>,
    pub depth: Option<Surface>,
    pub stencil: Option<Surface>,
    pub area: vk::Rect2D,
}

pub struct Draw {
    pub vertex: BoundShader,
    pub fragment: BoundShader,
    pub state: DrawState,
    pub counts: Counts,
    /// The buffer, and the size of an index.
    pub indices: Option<(HostBytes, usize)>,
    /// The buffer and the layout of each of the state's attributes.
    pub attributes: Vec<(Option<HostBytes>, TexelLayout)>,
}

pub struct Clear {
    pub surface: Surface,
    pub area: vk::Rect2D,
    /// `None` makes the contents undefined.
    pub value: Option<Texel>,
}

#[expect(clippy::large_enum_variant, reason = "a dispatch has few steps")]
pub enum Action {
    Clear(Vec<Clear>),
    Dispatch(BoundShader, Counts),
    Draw(Box<Draw>),
    Refused(Refusal),
}

pub struct Step {
    /// Steps with no barrier between them have the same number.
    pub group: u64,
    pub kind: ItemKind,
    pub text: String,
    pub labels: Vec<String>,
    pub site: Option<Arc<ApiCallSite>>,
    pub attachments: Arc<Attachments>,
    pub action: Action,
}

/// A stretch of one buffer. Descriptors that overlap share one, and the others keep bounds of their own.
pub struct Region {
    pub buffer: Arc<Buffer>,
    pub bytes: Range<u64>,
    pub is_writable: bool,
    /// Where its first descriptor is bound, in words.
    pub place: String,
}

/// The driver's contents of something, before the work and after it.
pub struct Captured<T> {
    pub what: T,
    pub before: Option<Staged>,
    pub after: Option<Staged>,
}

pub struct UsedSurface {
    pub surface: Surface,
    pub place: String,
    pub is_attachment: bool,
    pub is_writable: bool,
    /// Its layout before the work and after it. Where that is `UNDEFINED`, so are its contents.
    pub layouts: [vk::ImageLayout; 2],
}

/// An index into a work's regions or surfaces.
#[derive(Clone, Copy)]
pub enum ExposedPart {
    Region(usize),
    Surface(usize),
}

/// This becomes an `ExposedRange` once its address is known.
pub struct Exposed {
    pub part: ExposedPart,
    pub size: u64,
    pub place: u64,
}

#[derive(Default)]
pub struct Work {
    pub steps: Vec<Step>,
    /// These are in the order of their buffers' identities and of their bytes.
    pub regions: Vec<Captured<Region>>,
    pub surfaces: Vec<Captured<UsedSurface>>,
    pub exposed: Vec<Exposed>,
}

impl Step {
    pub fn shaders(&self) -> Vec<&BoundShader> {
        match &self.action {
            Action::Dispatch(shader, _) => vec![shader],
            Action::Draw(draw) => vec![&draw.vertex, &draw.fragment],
            Action::Clear(_) | Action::Refused(_) => Vec::new(),
        }
    }

    /// Whether one of its samplers blends texels.
    pub fn filters(&self) -> bool {
        let blends = |it: &Sampler| it.magnifies_linearly || it.minifies_linearly || it.blends_levels;
        let mut descriptors = self.shaders().into_iter().flat_map(|it| &it.descriptors).flat_map(|array| array.iter());
        descriptors.any(|bound| matches!(bound, Bound::Image { sampler: Some(sampler), .. } if blends(sampler)))
    }
}

impl Attachments {
    /// Lists them with the names by which users know them.
    pub fn named(&self) -> impl Iterator<Item = (String, &Surface)> {
        let colours = self.colours.iter().enumerate().map(|(index, it)| (format!("color{index}"), it));
        let all = colours.chain([("depth".into(), &self.depth), ("stencil".into(), &self.stencil)]);
        all.filter_map(|(name, surface)| Some((name, surface.as_ref()?)))
    }
}

impl HostBytes {
    /// # Safety
    /// The work must have ended.
    pub unsafe fn get(&self) -> &[u8] {
        self.whole.bytes().get(self.bytes.start as usize..self.bytes.end as usize).unwrap_or_default()
    }
}

impl Counts {
    /// Returns the arguments of each draw or dispatch, in the order of Vulkan's structures for indirect ones.
    ///
    /// # Safety
    /// The work must have ended.
    pub unsafe fn each(&self) -> Vec<[u32; 5]> {
        let word = |bytes: &HostBytes, at: usize| {
            bytes.get().get(at..).and_then(<[u8]>::first_chunk).map_or(0, |it| u32::from_le_bytes(*it))
        };
        match self {
            Counts::Given(counts) => vec![*counts],
            Counts::Indirect { arguments, draws, stride, count } => {
                let draws = 0..count.as_ref().map_or(*draws, |count| word(count, 0).min(*draws)) as usize;
                draws
                    .map(|draw| std::array::from_fn(|index| word(arguments, draw * *stride as usize + 4 * index)))
                    .collect()
            }
        }
    }
}
