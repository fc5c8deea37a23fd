//! Source files and their paths.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Larger files are not read.
const MAX_BYTES: u64 = 64 << 20;

/// Set on a machine that runs the program for another, which has the sources.
pub static LENDER: std::sync::OnceLock<Lender> = std::sync::OnceLock::new();
type Lender = fn(&Path) -> Option<Vec<String>>;

/// The lines of a text file, without a byte order mark. As for the compiler, LF, CRLF and a lone CR each end a line.
pub fn read_lines(path: &Path) -> std::io::Result<Vec<String>> {
    if let Some(lines) = LENDER.get().and_then(|borrow| borrow(path)) {
        return Ok(lines);
    }
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut std::io::Read::take(std::fs::File::open(path)?, MAX_BYTES + 1), &mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.trim_start_matches('\u{feff}').lines().map(String::from).collect())
}

/// The path on disk that is shown as `path`. They differ where a name is not UTF-8, as under a Latin-1 locale.
pub fn on_disk(path: &str) -> PathBuf {
    if !path.contains(char::REPLACEMENT_CHARACTER) {
        return path.into();
    }
    let mut found = PathBuf::new();
    for part in Path::new(path) {
        let entries = Path::new(".").join(&found).read_dir().into_iter().flatten().flatten();
        let name = entries.map(|entry| entry.file_name()).find(|name| *name.to_string_lossy() == *part);
        found.push(name.as_deref().unwrap_or(part));
    }
    found
}

/// Copies that stand for source files, by path.
static COPIES: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());

/// Has [`locate`] find a recording's own sources, whatever this machine has under their names.
pub fn redirect(copies: Vec<(String, PathBuf)>) {
    COPIES.lock().unwrap_or_else(PoisonError::into_inner).extend(copies);
}

/// Where a source file is now. A program that was built elsewhere finds it by the longest ending of its path that
/// exists in the current directory.
pub fn locate(path: &str) -> PathBuf {
    if let Some(copy) = COPIES.lock().unwrap_or_else(PoisonError::into_inner).get(path) {
        return copy.clone();
    }
    let endings = std::iter::once(path).chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
    endings.map(on_disk).find(|ending| ending.is_file()).unwrap_or_else(|| path.into())
}

/// Resolves `.` and `..` by the text alone, since the file may be on another machine.
pub fn tidy(path: &str) -> String {
    let mut tidy = PathBuf::new();
    for component in Path::new(path).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            _ => tidy.push(component),
        }
    }
    tidy.to_string_lossy().into_owned()
}

/// Whether `wanted`, as a user typed it, names the file at `path`.
pub(crate) fn is_named(path: &str, wanted: &str) -> bool {
    let real = |path| std::fs::canonicalize(locate(path)).ok();
    let is_lent_alike = |borrow: &fn(&Path) -> Option<Vec<String>>| {
        let path = Path::new(path);
        let wanted = Path::new(wanted);
        path.file_name() == wanted.file_name() && borrow(path).is_some_and(|lines| Some(lines) == borrow(wanted))
    };
    Path::new(path).ends_with(tidy(wanted))
        || (wanted.contains('/') && real(wanted).is_some() && real(wanted) == real(path))
        || LENDER.get().is_some_and(is_lent_alike)
}

/// Whether the file is one of the toolkit's headers, whose functions users think of as built in.
pub fn is_toolkit_header(path: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "sm_2",
        "sm_3",
        "sm_6",
        "device_atomic_",
        "device_double_",
        "device_functions",
        "vector_",
        "texture_",
        "surface_",
        "crt/",
        "cuda_fp",
        "cuda_bf16",
        "cuda_device_",
        "cooperative_groups",
        "cccl/",
        "cuda/",
        "c++/",
        "assert.h",
    ];
    path.rsplit_once("/include/").is_some_and(|(_, name)| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}
