//! What happened when, for a profile's timeline. Each process of the program appends [`Batch`]es to one file.
//!
//! Times are nanoseconds of [`now`].

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Names the file.
pub const ACTIVITY_VARIABLE: &str = "WARPSTEP_ACTIVITY";

/// A clock that all processes share.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Tells modules apart by what they were loaded from, in all processes of one run.
pub fn digest(images: &[impl AsRef<[u8]>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    images.iter().for_each(|image| image.as_ref().hash(&mut hasher));
    hasher.finish()
}

#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    pub process: u32,
    /// Records refer to these by number.
    pub labels: HashMap<Label, u32>,
    pub records: Vec<Record>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Label {
    Call(String),
    Range(String),
    Kernel(Shape),
    Copy {
        from: End,
        to: End,
        bytes: u64,
    },
    Fill {
        bytes: u64,
    },
    /// warpstep held the program up, to copy a launch's inputs.
    Capture,
}

/// A kernel, and what a launch of it asks of the GPU.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    pub mangled_name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Static and dynamic.
    pub shared_bytes: u32,
    pub registers: Option<u32>,
    /// The [`digest`] of its module. CUPTI does not tell it; [`Record::Launched`] may.
    pub module: Option<u64>,
}

/// The memory at one end of a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum End {
    Pageable,
    Pinned,
    Device,
    Managed,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    Thread(u32),
    Stream { device: u32, stream: u32 },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    pub label: u32,
    pub place: Place,
    pub start: u64,
    pub end: u64,
    /// The same for a call and the GPU's work that it asked for, or else 0.
    pub link: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Record {
    Span(Span),
    /// A range, which has no end yet.
    Opened {
        range: u64,
        span: Span,
    },
    Closed {
        range: u64,
        end: u64,
    },
    Device(Device),
    /// From here until [`Record::Flushed`], CUPTI may hold records that a crash would lose.
    Buffering,
    Flushed,
    Problem(String),
    /// The program has launched this kernel of the module with this [`digest`], or has put a launch of it in a graph.
    Kernel {
        mangled_name: String,
        module: u64,
    },
    /// The call with this link has launched a kernel of that module.
    Launched {
        link: u32,
        module: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Device {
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

impl Batch {
    pub fn span(&mut self, label: Label, place: Place, [start, end]: [u64; 2], link: u32) -> Span {
        let next = self.labels.len() as u32;
        Span { label: *self.labels.entry(label).or_insert(next), place, start, end, link }
    }

    pub fn add(&mut self, label: Label, place: Place, times: [u64; 2], link: u32) {
        let span = self.span(label, place, times, link);
        self.records.push(Record::Span(span));
    }
}
