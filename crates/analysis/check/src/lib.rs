//! Finds memory errors, races and faulty synchronisation in one run of a program, by observing the virtual GPU.
//!
//! - `observer` receives the GPU's events, and passes each to the checks that need it.
//! - `checks` has a file or folder for each check: bounds, races, barriers, initialisation, NaNs and the host's calls.
//! - `checker` and `launch` hold the checks' state for a process and for its running launch. That state is made of
//!   `order` (what happens before what), `shadow` (facts about each word of memory), `labels` (facts about each value in
//!   a register), `code` (facts about a kernel's code) and `allocations`.
//! - A check raises a `violation` for each thread. `findings` puts the violations into words, and `report` lists them.
//!
//! Internal to warpstep: no interface here is stable.

mod access_record;
mod allocations;
mod checker;
mod checks;
mod code;
mod findings;
mod labels;
mod launch;
mod masks;
mod observer;
mod order;
mod report;
mod sample;
mod screen;
mod shadow;
mod violation;

pub use checker::Checker;
pub use checks::drops_result;
pub use report::{CheckOptions, CheckProgress, CheckReport, FindingKind, StopAtFindings, Suppressions};
