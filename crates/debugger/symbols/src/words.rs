//! Describes memory accesses, allocations and call stacks in the words that the debugger and the reports share.

use crate::debug_info::DebugInfo;
use crate::frame::SourceFrame;
use crate::names::demangle;
use warpstep_gpu_interface::{AccessDirection, BadAccess, Extent, FindingFrame, Owner, Pc, Space};

/// Formats a count with its noun, as in "1 byte" and "2 bytes".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn describe_access(access: &BadAccess) -> String {
    let verb = match access.direction {
        AccessDirection::Read => "read of",
        AccessDirection::Write => "write to",
        AccessDirection::Atomic => "atomic on",
    };
    format!("{}-byte {verb} {} memory at address {:#x}", access.size, access.space, access.address)
}

/// Says where a bad access is, relative to the nearest allocation.
pub fn describe_position(access: &BadAccess) -> String {
    let Some(extent @ Extent { start, size, .. }) = &access.nearest else {
        return match (access.space, access.address) {
            (Space::Shared, _) => "the kernel has no shared memory".into(),
            (_, ..0x10_0000) => "no allocation is near: this looks like a null pointer".into(),
            _ => "no allocation is near: this may be a host pointer, or a wild one".into(),
        };
    };
    let address = if access.space == Space::Shared && access.address >> 32 == 0 {
        (access.address as i32).into()
    } else {
        access.address as i64
    };
    let offset = address.wrapping_sub(*start as i64);
    let position = match u64::try_from(offset) {
        Err(_) => format!("{} before the start of", counted(offset.unsigned_abs(), "byte")),
        Ok(offset) if offset == *size => "just past the end of".into(),
        Ok(offset) if offset > *size => format!("{} past the end of", counted(offset - size, "byte")),
        Ok(offset) => format!("{} into", counted(offset, "byte")),
    };
    format!("that is {position} {} at {start:#x}", describe_extent(extent))
}

/// Returns a variable's name without its namespace or function.
pub fn short_name(mangled: &str) -> String {
    demangle(mangled).rsplit("::").next().unwrap_or_default().into()
}

pub fn describe_extent(Extent { size, owner, .. }: &Extent) -> String {
    match owner {
        Owner::Variable(name) => format!("the {size}-byte variable `{}`", short_name(name)),
        Owner::Unnamed(what) => format!("the {size}-byte {what}"),
    }
}

/// Returns the source frames of a call stack, starting with the innermost that is in the user's own code.
pub fn source_stack(modules: &[Box<dyn DebugInfo>], stack: &[Pc]) -> Vec<FindingFrame> {
    let frames: Vec<_> =
        stack.iter().flat_map(|&pc| modules.iter().flat_map(move |module| module.frames(pc))).collect();
    let place = |SourceFrame { function, line, .. }: &SourceFrame| FindingFrame {
        function: function.to_string(),
        file: line.as_ref().map(|line| line.file.to_string()),
        line: line.as_ref().map(|line| line.number),
    };
    frames[frames.iter().position(SourceFrame::is_user_code).unwrap_or(0)..].iter().map(place).collect()
}
