//! gdb's convenience variables: values that the user names with `$`, which belong to the debugger.

use crate::value::Object;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Clones share the variables, so a breakpoint's condition sees later assignments.
#[derive(Clone, Default)]
pub struct ConvenienceVariables(Arc<Mutex<BTreeMap<String, Object>>>);

impl ConvenienceVariables {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Object>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A name has no `$`.
    pub fn get(&self, name: &str) -> Option<Object> {
        self.lock().get(name).cloned()
    }

    pub fn set(&self, name: &str, value: Object) {
        self.lock().insert(name.into(), value);
    }

    pub fn remove(&self, name: &str) {
        self.lock().remove(name);
    }

    pub fn all(&self) -> Vec<(String, Object)> {
        self.lock().clone().into_iter().collect()
    }
}
