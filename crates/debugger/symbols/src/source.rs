//! Finds and reads source files, and matches their paths against the names that users type.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use warpstep_system::files::IGNORES_CASE;

/// Larger files are not read.
const MAX_BYTES: u64 = 64 << 20;

/// When the program runs here for a user on another machine, this reads source files from that machine.
pub static REMOTE_READER: std::sync::OnceLock<RemoteReader> = std::sync::OnceLock::new();
type RemoteReader = fn(&Path) -> Option<Vec<String>>;

/// Returns the lines of a text, without a byte order mark. As in the compiler, LF, CRLF and a lone CR each end a line.
pub(crate) fn split_lines(text: &str) -> Vec<String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.trim_start_matches('\u{feff}').lines().map(String::from).collect()
}

/// Reads a file, and splits it as [`split_lines`] does.
pub fn read_lines(path: &Path) -> std::io::Result<Vec<String>> {
    if let Some(lines) = REMOTE_READER.get().and_then(|read_remote| read_remote(path)) {
        return Ok(lines);
    }
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut std::io::Read::take(std::fs::File::open(path)?, MAX_BYTES + 1), &mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(split_lines(&String::from_utf8_lossy(&bytes)))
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

/// Makes [`locate`] find a recording's or a shader's own sources, whatever files this machine has under their names.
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

/// Whether a path begins as `C:/` or `C:\` does.
pub fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

/// Resolves `.` and `..` by the text alone, since the file may be on another machine. A compiler on Linux takes a path
/// with a drive for a relative one, so the folder that it has put before that is dropped.
pub fn normalize(path: &str) -> String {
    let endings = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
    let path = endings.chain([path]).find(|ending| has_drive(ending)).unwrap_or(path);
    let mut parts = Vec::new();
    for part in path.split(|it| it == '/' || (it == '\\' && has_drive(path))) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|&last| last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// Whether `wanted`, as a user typed it, names the file at `path`.
pub fn is_named(path: &str, wanted: &str) -> bool {
    let real = |path| std::fs::canonicalize(locate(path)).ok();
    let ends_with = |wanted: &str| match IGNORES_CASE || has_drive(path) {
        true => Path::new(&path.to_lowercase()).ends_with(normalize(&wanted.to_lowercase())),
        false => Path::new(path).ends_with(normalize(wanted)),
    };
    let with_slashes = wanted.replace('\\', "/");
    // Only the host knows whether its files have other names in another letter case.
    let has_same_remote_text = |read_remote: &fn(&Path) -> Option<Vec<String>>| {
        let name = |path: &str| path.rsplit('/').next().map(str::to_lowercase);
        name(path) == name(&with_slashes)
            && read_remote(path.as_ref()).is_some_and(|lines| Some(lines) == read_remote(wanted.as_ref()))
    };
    ends_with(wanted)
        || ends_with(&with_slashes)
        || (with_slashes.contains('/') && real(wanted).is_some() && real(wanted) == real(path))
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

#[test]
fn windows_paths_match_in_any_spelling() {
    assert_eq!(normalize("/job/7/C:/My Work/./a/../k.cu"), "C:/My Work/k.cu");
    assert_eq!(
        [r"c:\a\..\k.cu", "../a//./b/../k.cu", r"/a\b/k.cu"].map(normalize),
        ["c:/k.cu", "../a/k.cu", r"/a\b/k.cu"]
    );
    for wanted in [r"c:\my work\K.CU", r"My Work\k.cu", r".\k.cu"] {
        assert!(is_named("C:/My Work/k.cu", wanted), "{wanted}");
    }
    assert!(is_named("/home/ann/src/k.cu", r"src\k.cu"));
    assert!(!is_named("C:/My Work/k.cu", r"D:\My Work\k.cu") && !is_named("C:/My Work/k.cu", r"Work\k.cu"));
    assert_eq!(is_named("/home/ann/k.cu", "K.cu"), IGNORES_CASE);
}
