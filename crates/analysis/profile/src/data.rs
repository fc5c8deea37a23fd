//! A profile, which is also its JSON form. Keys are only ever added.

use crate::Counts;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
pub use warpstep_agent_protocol::activity::Device;

pub const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub version: u32,
    pub command: Vec<String>,
    pub target: Target,
    /// `None` if the program was killed.
    pub exit_code: Option<i32>,
    /// Real GPUs.
    pub devices: Vec<Device>,
    /// The heaviest first.
    pub kernels: Vec<Kernel>,
    /// The most promising first.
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
pub enum Target {
    Gpu,
    Virtual,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub mangled_name: String,
    /// If several kernels have that name: its number among them, from 1, in the order of their first launches.
    pub variant: Option<u32>,
    pub launches: u64,
    pub threads: u64,
    /// Of all launches, on a real GPU.
    pub time_ns: Option<u64>,
    /// Those that the counts are the sum of.
    pub counted_launches: u64,
    pub counted_threads: u64,
    /// If some blocks were not counted. The counts are then scaled up to stand for all.
    pub sample: Option<Sample>,
    /// These, the occupancy and `defined_at` are of the first launch that was counted, or else of the first.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub defined_at: Option<Place>,
    pub occupancy: Option<Occupancy>,
    pub roofline: Option<Roofline>,
    #[serde(flatten)]
    pub counts: Counts,
    pub lines: Vec<Line>,
    /// Those that ran.
    pub ptx: Vec<Instruction>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub blocks: u64,
    pub of: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Line {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
pub struct Instruction {
    pub function: String,
    /// Within the function, from 0.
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
    pub limiter: Limiter,
    /// `None` without machine code; they may then limit it further.
    pub registers: Option<u32>,
    pub shared_bytes: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limiter {
    Warps,
    Blocks,
    Registers,
    SharedMemory,
}

/// Counted work over measured time, for the counted launches.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Roofline {
    pub time_ns: u64,
    /// `fp32`, `fp64` or `other`: the kind that it does most of.
    pub precision: String,
    pub flops: u64,
    /// Those of the global sectors, wherever they came from.
    pub bytes: u64,
    pub flops_per_s: f64,
    pub bytes_per_s: f64,
    pub peak_flops_per_s: Option<f64>,
    pub peak_bytes_per_s: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Advice {
    pub kind: String,
    /// `None` for advice on the host's code.
    pub kernel: Option<String>,
    /// That kernel's [`Kernel::variant`].
    pub variant: Option<u32>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
    pub remedy: String,
    /// The part of the kernel's [`Counts::weight`] that is at stake, where counts can tell.
    pub share: Option<f64>,
}

/// On the virtual GPU, its times are those of the emulation and say nothing of a GPU.
#[derive(Default, Serialize, Deserialize)]
pub struct Timeline {
    pub duration_ns: u64,
    pub labels: Vec<Label>,
    pub tracks: Vec<Track>,
    /// By kind, and then the largest first.
    pub totals: Vec<Total>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Kernel,
    Copy,
    Range,
    Call,
    /// warpstep's own.
    Capture,
}

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub kind: Kind,
    pub name: String,
    pub detail: String,
}

/// A row. Spans that overlap, such as nested ranges, take several rows of one name.
#[derive(Serialize, Deserialize)]
pub struct Track {
    pub name: String,
    /// In order of time.
    pub spans: Vec<Span>,
}

/// The index of its label, its start and duration in nanoseconds, and a number that a call shares with its work, or 0.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span(pub usize, pub u64, pub u64, pub u64);

#[derive(Serialize, Deserialize)]
pub struct Total {
    pub kind: Kind,
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    /// On a real GPU.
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
        if tracks.iter().flat_map(|track| &track.spans).any(|span| span.0 >= labels.len()) {
            return Err("a span of its timeline has no label".into());
        }
        Ok(profile)
    }
}

/// A kernel's name in reports.
pub fn title(name: &str, variant: Option<u32>) -> String {
    variant.map_or(name.into(), |number| format!("{name} #{number}"))
}

impl Kernel {
    pub fn title(&self) -> String {
        title(&self.name, self.variant)
    }

    /// What all launches would come to, if their threads were like those counted.
    pub fn projected(&self) -> Counts {
        self.counts.scaled(self.threads, self.counted_threads)
    }
}
