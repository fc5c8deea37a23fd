//! Source lines, and the real and inlined functions that an instruction belongs to.

use crate::source;
use std::sync::Arc;
use warpstep_gpu_interface::Pc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub file: Arc<str>,
    pub number: u32,
}

/// A function, real or inlined, and where in it an instruction is.
#[derive(Debug, Clone)]
pub struct SourceFrame {
    pub function: Arc<str>,
    pub line: Option<Line>,
    /// Tells apart the copies that are inlined into one function; that function's own is 0.
    pub copy: u64,
}

/// An instruction, as seen from one of its source frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CodePlace {
    pub pc: Pc,
    /// How many inlined frames lie within that one.
    pub inner_frames: usize,
}

impl SourceFrame {
    /// False for code without lines, and for the toolkit's headers.
    pub fn is_user_code(&self) -> bool {
        self.line.as_ref().is_some_and(|line| !source::is_toolkit_header(&line.file))
    }
}
