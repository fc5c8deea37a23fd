//! Finds and reads source files, and matches their paths against the names that users type.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// Larger files are not read.
const MAX_BYTES: u64 = 64 << 20;

/// When the program runs here for a user on another machine, this reads source files from that machine.
pub static REMOTE_READER: std::sync::OnceLock<RemoteReader> = std::sync::OnceLock::new();
type RemoteReader = fn(&Path) -> Option<Vec<String>>;

/// Returns the lines of a text file, without a byte order mark. As in the compiler, LF, CRLF and a lone CR each end a
/// line.
pub fn read_lines(path: &Path) -> std::io::Result<Vec<String>> {
    if let Some(lines) = REMOTE_READER.get().and_then(|read_remote| read_remote(path)) {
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

/// Returns the path on disk that is shown as `path`. The two differ where a name is not UTF-8, as under a Latin-1
/// locale.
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

/// This directory gets the source text that shaders carry, so that editors can open it too.
pub static EMBEDDED_SOURCES: std::sync::OnceLock<PathBuf> = std::sync::OnceLock::new();

/// Saves such a text under its file's name, and returns the path.
pub(crate) fn keep_embedded(path: &str, text: &str) -> Option<String> {
    let directory = EMBEDDED_SOURCES.get()?.join(format!("{:016x}", rustc_hash::FxBuildHasher.hash_one(text)));
    let copy = directory.join(Path::new(path).file_name().unwrap_or("shader".as_ref()));
    std::fs::create_dir_all(&directory).ok()?;
    if !copy.exists() {
        warpstep_user_files::OutputFile::new(copy.clone()).ok()?.write(text.as_bytes()).ok()?;
    }
    Some(copy.to_string_lossy().into())
}

/// The copies that stand for source files, by the path of the original.
static REDIRECTIONS: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());

/// Makes [`locate`] find a recording's own sources, whatever files this machine has under their names.
pub fn redirect(copies: Vec<(String, PathBuf)>) {
    REDIRECTIONS.lock().unwrap_or_else(PoisonError::into_inner).extend(copies);
}

/// Returns where a source file is on this machine. For a program that was built elsewhere, that is the longest ending
/// of its path that exists in the current directory.
pub fn locate(path: &str) -> PathBuf {
    if let Some(copy) = REDIRECTIONS.lock().unwrap_or_else(PoisonError::into_inner).get(path) {
        return copy.clone();
    }
    let endings = std::iter::once(path).chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
    endings.map(on_disk).find(|ending| ending.is_file()).unwrap_or_else(|| path.into())
}

/// Resolves `.` and `..` by the text alone, since the file may be on another machine.
pub fn normalize(path: &str) -> String {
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
    let has_same_remote_text = |read_remote: &fn(&Path) -> Option<Vec<String>>| {
        let path = Path::new(path);
        let wanted = Path::new(wanted);
        path.file_name() == wanted.file_name()
            && read_remote(path).is_some_and(|lines| Some(lines) == read_remote(wanted))
    };
    Path::new(path).ends_with(normalize(wanted))
        || (wanted.contains('/') && real(wanted).is_some() && real(wanted) == real(path))
        || REMOTE_READER.get().is_some_and(has_same_remote_text)
}

/// Whether the file is one of the toolkit's headers or of Triton's or Warp's library, whose functions users think of as built in.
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
        "cuda_pipeline",
        "cuda_awbarrier",
        "cooperative_groups",
        "cccl/",
        "cuda/",
        "cub/",
        "thrust/",
        "nv/",
        "mma.h",
        "c++/",
        "assert.h",
    ];
    ["/triton/language/", "/warp/native/"].iter().any(|folder| path.contains(folder))
        || path.rsplit_once("/include/").is_some_and(|(_, name)| PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
}
