//! A profile as plain data, which is also its JSON form. Keys are only ever added, so that older baselines stay
//! readable.

use crate::counts::Counts;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
pub use warpstep_agent_protocol::activity::DeviceActivity;

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub version: u32,
    pub command: Vec<String>,
    pub target: ProfiledGpu,
    /// This is `None` if the program was killed.
    pub exit_code: Option<i32>,
    /// The real GPUs that the program used.
    pub devices: Vec<DeviceActivity>,
    /// The heaviest kernel comes first.
    pub kernels: Vec<KernelProfile>,
    /// The most promising advice comes first.
    pub advice: Vec<Advice>,
    /// What the reader should know of how the figures came about.
    pub notes: Vec<String>,
    /// Why the profile is not complete.
    pub problems: Vec<String>,
    /// The lines of each file that could be read.
    pub sources: BTreeMap<String, Vec<String>>,
    pub timeline: Timeline,
}

/// The GPU on which the program ran.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProfiledGpu {
    Gpu,
    Virtual,
}

#[derive(Default, Serialize, Deserialize)]
pub struct KernelProfile {
    pub name: String,
    pub mangled_name: String,
    /// If several kernels have this name, they are numbered from 1 in the order of their first launches.
    pub variant: Option<u32>,
    pub launches: u64,
    pub threads: u64,
    /// The time of all launches together, on a real GPU.
    pub time_ns: Option<u64>,
    /// The launches that the counts are the sum of.
    pub counted_launches: u64,
    pub counted_threads: u64,
    /// This is present if some blocks were not counted. The counts are then scaled up to all blocks.
    pub sample: Option<Sample>,
    /// The grid, the block and the occupancy are those of the first launch that was counted, or else of the first
    /// launch.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub defined_at: Option<SourceLine>,
    pub occupancy: Option<Occupancy>,
    pub roofline: Option<Roofline>,
    #[serde(flatten)]
    pub counts: Counts,
    pub lines: Vec<LineCounts>,
    /// The instructions that ran.
    pub ptx: Vec<InstructionCounts>,
}

/// How many `blocks` were counted, `of` how many in all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub blocks: u64,
    pub of: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

#[derive(Serialize, Deserialize)]
pub struct LineCounts {
    #[serde(flatten)]
    pub place: SourceLine,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
pub struct InstructionCounts {
    pub function: String,
    /// The instruction's index within its function.
    pub index: u32,
    pub text: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(flatten)]
    pub counts: Counts,
}

/// How many warps an SM could hold.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Occupancy {
    pub fraction: f64,
    pub blocks_per_sm: u32,
    pub warps_per_sm: u32,
    pub limiter: OccupancyLimiter,
    /// This is `None` without machine code. Registers may then limit the occupancy further.
    pub registers: Option<u32>,
    pub shared_bytes: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OccupancyLimiter {
    Warps,
    Blocks,
    Registers,
    SharedMemory,
}

/// Counted work over measured time, for the counted launches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roofline {
    pub time_ns: u64,
    /// The precision in which the kernel does most of its operations: `fp32`, `fp64` or `other`.
    pub precision: String,
    pub flops: u64,
    /// The bytes of the global sectors, whether they came from a cache or from memory.
    pub bytes: u64,
    pub flops_per_s: f64,
    pub bytes_per_s: f64,
    pub peak_flops_per_s: Option<f64>,
    pub peak_bytes_per_s: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advice {
    pub kind: String,
    /// This is `None` for advice on the host's code.
    pub kernel: Option<String>,
    /// That kernel's [`KernelProfile::variant`].
    pub variant: Option<u32>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
    pub remedy: String,
    /// The share of the kernel's [`Counts::weight`] that following the advice might save, if the counts can tell.
    pub share: Option<f64>,
}

/// On the virtual GPU, the times are those of the emulation, and say nothing about a real GPU.
#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    pub duration_ns: u64,
    pub labels: Vec<SpanLabel>,
    pub tracks: Vec<Track>,
    /// These are sorted by kind, and then with the largest first.
    pub totals: Vec<TimelineTotal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SpanKind {
    Kernel,
    Copy,
    Range,
    Call,
    /// The time in which warpstep captured a launch.
    Capture,
}

#[derive(Serialize, Deserialize)]
pub struct SpanLabel {
    pub kind: SpanKind,
    pub name: String,
    pub detail: String,
}

/// A row of the timeline. Spans that overlap, such as nested ranges, take several rows of one name.
#[derive(Serialize, Deserialize)]
pub struct Track {
    pub name: String,
    /// The spans, in order of time.
    pub spans: Vec<TrackSpan>,
}

/// A bar on the timeline. A profile may have millions, so JSON holds each as an array of four numbers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "SpanFields", into = "SpanFields")]
pub struct TrackSpan {
    /// An index into [`Timeline::labels`].
    pub label: usize,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// A number that a call shares with the work that it submitted, or 0.
    pub link: u64,
}

type SpanFields = (usize, u64, u64, u64);

impl From<SpanFields> for TrackSpan {
    fn from((label, start_ns, duration_ns, link): SpanFields) -> TrackSpan {
        TrackSpan { label, start_ns, duration_ns, link }
    }
}

impl From<TrackSpan> for SpanFields {
    fn from(span: TrackSpan) -> SpanFields {
        (span.label, span.start_ns, span.duration_ns, span.link)
    }
}

#[derive(Serialize, Deserialize)]
pub struct TimelineTotal {
    pub kind: SpanKind,
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    /// The time is known only on a real GPU.
    pub time_ns: Option<u64>,
}

impl Profile {
    pub fn from_json(text: &[u8]) -> Result<Profile, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let unreadable = |error| format!("it is not what `warpstep profile --format json` writes ({error})");
        let Versioned { version } = serde_json::from_slice(text).map_err(unreadable)?;
        if version != VERSION {
            return Err(format!("it has version {version}, and this warpstep reads version {VERSION}"));
        }
        let profile: Profile = serde_json::from_slice(text).map_err(unreadable)?;
        let Timeline { labels, tracks, .. } = &profile.timeline;
        if tracks.iter().flat_map(|track| &track.spans).any(|span| span.label >= labels.len()) {
            return Err("a span of its timeline has no label".into());
        }
        Ok(profile)
    }
}

/// A kernel's name in reports.
pub fn title(name: &str, variant: Option<u32>) -> String {
    variant.map_or(name.into(), |number| format!("{name} #{number}"))
}

impl KernelProfile {
    pub fn title(&self) -> String {
        title(&self.name, self.variant)
    }

    /// Estimates the counts of all launches, by assuming that their threads are like the counted ones.
    pub fn projected(&self) -> Counts {
        self.counts.scaled(self.threads, self.counted_threads)
    }
}
