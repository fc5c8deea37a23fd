//! Breakpoints, which include watchpoints and `dprintf` log points.

use super::{CodeSite, LocationSpec};
use serde::{Deserialize, Serialize};

/// A breakpoint as the user asked for it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BreakpointRequest {
    pub location: LocationSpec,
    pub condition: Option<String>,
    pub hit_condition: Option<HitCondition>,
    /// Whether the breakpoint is deleted at its first stop.
    pub is_temporary: bool,
    /// A C format string and its comma-separated expressions. With them, the breakpoint prints instead of stopping.
    pub log: Option<(String, String)>,
}

impl BreakpointRequest {
    /// A breakpoint that stops at every hit.
    pub fn at(location: LocationSpec) -> BreakpointRequest {
        BreakpointRequest { location, condition: None, hit_condition: None, is_temporary: false, log: None }
    }
}

/// Which hits of a breakpoint stop the program. Each run counts from its own start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HitCondition {
    /// How many hits come before the first stop.
    pub skipped_hits: u64,
    /// Whether the hits after that stop are skipped too.
    pub stops_once: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Breakpoint {
    pub number: u32,
    pub request: BreakpointRequest,
    pub is_enabled: bool,
    pub hits: u64,
    /// How many of the next hits will not stop the program.
    pub ignored_hits: u64,
    /// The places in device code that match the location. There are none until that code is known.
    pub sites: Vec<CodeSite>,
    pub host_sites: Vec<CodeSite>,
    /// If there is no site on the device or on the host, this says why, and what the user can do about it.
    pub why_pending: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BreakpointChange {
    Delete,
    Enable(bool),
    Condition(Option<String>),
    /// Sets [`Breakpoint::ignored_hits`].
    Ignore(u64),
}
