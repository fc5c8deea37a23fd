//! Finds the PTX behind a cubin that was compiled or linked at run time, since the virtual GPU cannot run machine code.

use crate::process::{CudaResult, UserString, lock};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::sync::Mutex;
use warpstep_agent_protocol::CudaError;

/// The inputs of each compilation or link, by the hash of its output.
static SOURCES: Mutex<BTreeMap<u64, Vec<Vec<u8>>>> = Mutex::new(BTreeMap::new());

/// Hashes an image without the zeros that pad its end.
pub fn hash(image: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(&image[..image.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]);
    hasher.finish()
}

pub fn remember(image: &[u8], sources: Vec<Vec<u8>>) {
    lock(&SOURCES).insert(hash(image), sources);
}

/// Returns the images that this one was made from, or else the image itself.
pub fn sources_of(image: Vec<u8>) -> Vec<Vec<u8>> {
    let sources = lock(&SOURCES);
    (!sources.is_empty()).then(|| sources.get(&hash(&image)).cloned()).flatten().unwrap_or_else(|| vec![image])
}

/// Like [`sources_of`], for the image in a file.
pub fn sources_of_file(path: UserString) -> CudaResult<Vec<Vec<u8>>> {
    let path = path.read()?;
    let error = if path.is_empty() { CudaError::InvalidValue } else { CudaError::FileNotFound };
    // In Triton's cache, the PTX beside a cubin has the lines that the cubin's own lacks.
    let path = PathBuf::from(path);
    let is_tritons =
        path.extension().is_some_and(|extension| extension == "cubin") && path.with_extension("ttir").exists();
    let ptx = is_tritons.then(|| std::fs::read(path.with_extension("ptx")).ok()).flatten();
    ptx.map_or_else(|| std::fs::read(path), Ok).map(sources_of).map_err(|_| error)
}

/// Finds a kernel's PTX in Triton's cache. Triton's cubins carry their PTX too, but without line information.
pub fn from_triton_cache(kernel: &str, cubin: &[u8]) -> Option<Vec<u8>> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let home = || Some(variable("TRITON_HOME").or_else(|| variable("HOME"))?.join(".triton/cache"));
    let cache = variable("TRITON_CACHE_DIR").or_else(home).filter(|_| cubin.starts_with(&object::elf::ELFMAG))?;
    let mut entries = cache.read_dir().ok()?.flatten().map(|entry| entry.path());
    let has_cubin = |entry: &PathBuf| {
        std::fs::read(entry.join(format!("{kernel}.cubin"))).is_ok_and(|cached| cached.starts_with(cubin))
    };
    std::fs::read(entries.find(has_cubin)?.join(format!("{kernel}.ptx"))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_recognised_with_any_padding_and_by_every_other_byte() {
        remember(b"linked 1\0", vec![b"a".into(), b"b".into()]);
        assert_eq!(sources_of(b"linked 1".into()), [b"a", b"b"]);
        assert_eq!(sources_of(b"linked 1\0\0\0".into()), [b"a", b"b"]);
        assert_eq!(sources_of(b"linked 2".into()), [b"linked 2"]);
    }
}
