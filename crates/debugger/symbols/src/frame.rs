//! Source lines, and the real and inlined functions that an instruction belongs to.

use crate::source;
use std::sync::Arc;
use warpstep_gpu_interface::Pc;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileLine {
    pub file: Arc<str>,
    pub number: u32,
}

/// A real or inlined function, and the line in it that an instruction belongs to.
#[derive(Debug, Clone)]
pub struct SourceFrame {
    pub function: Arc<str>,
    pub line: Option<FileLine>,
    /// Tells apart the copies that are inlined into one real function. It is 0 for the real function itself.
    pub inlined_copy: u64,
}

/// An instruction, together with one of its source frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CodePlace {
    pub pc: Pc,
    /// How many inlined frames lie within the chosen frame.
    pub inner_frames: usize,
}

impl SourceFrame {
    /// Returns false for code that has no lines, and for code in the toolkit's headers.
    pub fn is_user_code(&self) -> bool {
        self.line.as_ref().is_some_and(|line| !source::is_toolkit_header(&line.file))
    }

    /// Whether the path of this frame's file, or of a directory above it, ends in `end`.
    pub fn is_in(&self, end: &str) -> bool {
        self.line
            .as_ref()
            .is_some_and(|line| std::path::Path::new(&*line.file).ancestors().any(|path| path.ends_with(end)))
    }

    /// Whether a name, as `break` takes it, means this frame's function.
    pub fn is_named(&self, name: &str) -> bool {
        crate::names::is_named(&self.function, name)
    }
}
