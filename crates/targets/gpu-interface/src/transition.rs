//! Keeps the old interfaces compiling until their users have moved. To be deleted.
#![allow(clippy::should_implement_trait)]

use crate::{GivenValue, HostAction, Module, RegionKind};
use std::sync::Arc;

/// Becomes `Arc<dyn Any + Send + Sync>`.
pub type MachineCode = Arc<warpstep_cubin::Cubin>;

/// Becomes `Arc<Module>`.
#[derive(Debug, Clone)]
pub struct EventModule(pub Arc<Module>);

impl EventModule {
    pub fn clone(&self) -> Arc<warpstep_ptx::Module> {
        self.0.source().expect("a PTX module")
    }
}

impl std::ops::Deref for EventModule {
    type Target = Arc<Module>;

    fn deref(&self) -> &Arc<Module> {
        &self.0
    }
}

impl From<&str> for RegionKind {
    fn from(text: &str) -> Self {
        RegionKind::Text(text.into())
    }
}

impl RegionKind {
    pub fn starts_with(&self, text: &str) -> bool {
        self.to_string().starts_with(text)
    }

    pub fn contains(&self, text: &str) -> bool {
        self.to_string().contains(text)
    }
}

impl GivenValue {
    pub fn clone(&self) -> String {
        self.to_string()
    }

    pub fn starts_with(&self, text: &str) -> bool {
        self.to_string().starts_with(text)
    }
}

impl From<HostAction> for String {
    fn from(action: HostAction) -> String {
        action.to_string()
    }
}
