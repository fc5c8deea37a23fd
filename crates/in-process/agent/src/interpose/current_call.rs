//! Tracks which API function each thread has called. One function of the agent may serve several names, so the
//! trampoline that leads to it stores the name here.

use crate::process::lock;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The symbol name of an API function, such as `cudaMemcpy_ptds`.
pub struct CallName(pub &'static str);

thread_local! {
    static NAME: Cell<&'static CallName> = const { Cell::new(&CallName("")) };
    static IS_REPORTED: Cell<bool> = const { Cell::new(false) };
}

/// Removes the suffix that marks a function's variant for the per-thread default stream.
pub fn without_stream_suffix(name: &str) -> &str {
    name.trim_end_matches("_ptds").trim_end_matches("_ptsz")
}

impl CallName {
    /// Returns a copy that lasts. A static refers to it, since LeakSanitizer does not see pointers in trampolines.
    pub fn intern(name: &str) -> &'static CallName {
        static NAMES: Mutex<BTreeMap<&str, &CallName>> = Mutex::new(BTreeMap::new());
        let mut names = lock(&NAMES);
        if let Some(known) = names.get(name) {
            return known;
        }
        let new = Box::leak(Box::new(CallName(name.to_owned().leak())));
        names.insert(new.0, new);
        new
    }

    /// Returns the name as the program's source spells it.
    pub fn source_name(&self) -> &'static str {
        without_stream_suffix(self.0.trim_start_matches('_'))
    }

    /// Whether the null stream means the per-thread default stream in this call.
    pub fn has_per_thread_stream(&self) -> bool {
        without_stream_suffix(self.0).len() < self.0.len()
    }
}

pub extern "C" fn enter(name: &'static CallName) {
    NAME.set(name);
    IS_REPORTED.set(false);
}

pub fn name() -> &'static CallName {
    NAME.get()
}

/// Returns true only the first time in each call, so that warpstep is told of a call once.
pub fn mark_reported() -> bool {
    !IS_REPORTED.replace(true)
}
