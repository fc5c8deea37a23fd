//! The records of a profile's timeline. Each process of the program appends [`ActivityBatch`]es to one file.
//!
//! Times are in nanoseconds, on the clock of [`now`].

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
pub use warpstep_system::processes::now;

/// This variable names the file.
pub const ACTIVITY_VARIABLE: &str = "WARPSTEP_ACTIVITY";

/// Hashes the images that a module was loaded from. The hash identifies the module in all processes of one run.
pub fn module_digest(images: &[impl AsRef<[u8]>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    images.iter().for_each(|image| image.as_ref().hash(&mut hasher));
    hasher.finish()
}

#[derive(Default, Serialize, Deserialize)]
pub struct ActivityBatch {
    pub process: u32,
    /// Each label with the number by which spans refer to it.
    pub labels: HashMap<ActivityLabel, u32>,
    pub records: Vec<ActivityRecord>,
}

/// What happened during a span.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ActivityLabel {
    Call(String),
    Range(String),
    Kernel(KernelActivity),
    Copy {
        from: CopyMemoryKind,
        to: CopyMemoryKind,
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
    /// warpstep paused the program to copy a launch's inputs.
    Capture,
    /// A served operation, by its name.
    Operation(String),
}

/// A kernel, with the dimensions and resources of a launch of it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KernelActivity {
    pub mangled_name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The sum of static and dynamic shared memory.
    pub shared_bytes: u32,
    pub registers: Option<u32>,
    /// The [`module_digest`]. CUPTI does not report it, but an [`ActivityRecord::Launched`] may supply it.
    pub module: Option<u64>,
}

/// The kind of memory at one end of a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CopyMemoryKind {
    Pageable,
    Pinned,
    Device,
    Managed,
    Unknown,
}

/// The row of the timeline that a span belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ActivityTrack {
    Thread(u32),
    Stream { device: u32, stream: u32 },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ActivitySpan {
    pub label: u32,
    pub place: ActivityTrack,
    pub start: u64,
    pub end: u64,
    /// A correlation id, which a call shares with the GPU work that it caused. It is 0 if there is none.
    pub link: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ActivityRecord {
    Span(ActivitySpan),
    /// An NVTX range has begun. Its span has no end yet.
    Opened {
        range: u64,
        span: ActivitySpan,
    },
    Closed {
        range: u64,
        end: u64,
    },
    Device(DeviceActivity),
    /// From here until `Flushed`, CUPTI may hold records that a crash would lose.
    Buffering,
    Flushed,
    Problem(String),
    /// The program has launched this kernel, or put a launch of it in a graph. `module` is the [`module_digest`].
    Kernel {
        mangled_name: String,
        module: u64,
    },
    /// The call with this correlation id has launched a kernel of that module.
    Launched {
        link: u32,
        module: u64,
    },
}

/// The properties of a real GPU, as CUPTI reports them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceActivity {
    pub id: u32,
    pub name: String,
    pub capability: [u32; 2],
    pub sms: u32,
    pub clock_khz: u32,
    pub memory_bytes_per_s: u64,
    pub warps_per_sm: u32,
    pub blocks_per_sm: u32,
    pub registers_per_sm: u32,
    pub shared_bytes_per_sm: u32,
}

impl ActivityBatch {
    /// Makes a span whose label is numbered in this batch, without adding the span.
    pub fn span(
        &mut self,
        label: ActivityLabel,
        place: ActivityTrack,
        [start, end]: [u64; 2],
        link: u32,
    ) -> ActivitySpan {
        let next = self.labels.len() as u32;
        ActivitySpan { label: *self.labels.entry(label).or_insert(next), place, start, end, link }
    }

    pub fn add(&mut self, label: ActivityLabel, place: ActivityTrack, times: [u64; 2], link: u32) {
        let span = self.span(label, place, times, link);
        self.records.push(ActivityRecord::Span(span));
    }
}
