//! Finds the file that a process has mapped at an address.

use std::path::PathBuf;

/// Returns the executable or library that an address belongs to. A file's zeroed data has no name in the map, but it
/// follows the file's other parts.
pub fn mapped_file(pid: u32, address: u64) -> Option<PathBuf> {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).ok()?;
    let mut file = None;
    for line in maps.split(|&byte| byte == b'\n') {
        let start = line.split(|&byte| byte == b'-').next().and_then(|digits| str::from_utf8(digits).ok());
        if start.and_then(|digits| u64::from_str_radix(digits, 16).ok()).is_none_or(|start| start > address) {
            break;
        }
        file = line.iter().position(|&byte| byte == b'/').map(|at| &line[at..]).or(file);
    }
    file.map(|path| warpstep_system::files::text_from_bytes(path).into())
}
