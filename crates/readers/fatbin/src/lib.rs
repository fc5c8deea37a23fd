//! The fat binary, in which nvcc embeds a source file's machine code and PTX for several architectures. This crate reads
//! only its table of contents, so the agent can use it too.
//!
//! An architecture is a number: 90 for `sm_90`, or compute capability 9.0.
//!
//! Internal to warpstep: no interface here is stable.

const MAGIC: u64 = 0xBA55_ED50;
const HEADER: u16 = 16;
const MIN_ENTRY_HEADER: usize = 64;
/// The architecture that the virtual GPU follows most closely.
pub const DEFAULT_ARCH: u32 = 90;

/// What is wrong with a fat binary. The text completes "the fat binary is".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Damaged(pub &'static str);

pub const TRUNCATED: Damaged = Damaged("truncated");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryKind {
    Ptx,
    Cubin,
    Other,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub header: &'a [u8],
    /// The payload may be compressed.
    pub payload: &'a [u8],
    pub kind: EntryKind,
    pub arch: u32,
}

/// Reads a little-endian number of `size` bytes.
pub fn field(bytes: &[u8], offset: usize, size: usize) -> Result<u64, Damaged> {
    let field = bytes.get(offset..offset + size).ok_or(TRUNCATED)?;
    Ok(field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Splits off the entries of the first fat binary from what follows it.
pub fn split_first(bytes: &[u8]) -> Result<(&[u8], &[u8]), Damaged> {
    if field(bytes, 0, 4)? != MAGIC {
        return Err(Damaged("damaged (its magic number is wrong)"));
    }
    let after_header = bytes.get(field(bytes, 6, 2)?.max(HEADER.into()) as usize..).ok_or(TRUNCATED)?;
    after_header.split_at_checked(field(bytes, 8, 8)? as usize).ok_or(TRUNCATED)
}

pub fn entries(fatbin: &[u8]) -> Result<Vec<Entry<'_>>, Damaged> {
    let (mut rest, _) = split_first(fatbin)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_size = field(rest, 4, 4)? as usize;
        if header_size < MIN_ENTRY_HEADER {
            return Err(Damaged("damaged (an entry's header is too short)"));
        }
        let (header, after) = rest.split_at_checked(header_size).ok_or(TRUNCATED)?;
        let (payload, after) = after.split_at_checked(field(header, 8, 8)? as usize).ok_or(TRUNCATED)?;
        let kind = match field(header, 0, 2)? {
            1 => EntryKind::Ptx,
            2 => EntryKind::Cubin,
            _ => EntryKind::Other,
        };
        entries.push(Entry { header, payload, kind, arch: field(header, 28, 4)? as u32 });
        rest = after;
    }
    Ok(entries)
}

/// The architectures for which an image has code of one kind. The list is empty if the image is not a fat binary.
pub fn architectures(image: &[u8], kind: EntryKind) -> Vec<u32> {
    entries(image).into_iter().flatten().filter(|entry| entry.kind == kind).map(|entry| entry.arch).collect()
}

/// Sorts code by how well it suits a device: the newest that it can run comes first, and what is too new comes last.
pub fn distance(code: u32, device: u32) -> (bool, u32) {
    (code > device, code.abs_diff(device))
}

/// The PTX that suits a device best.
pub fn best_ptx<'a>(entries: &[Entry<'a>], device: u32) -> Option<Entry<'a>> {
    entries
        .iter()
        .filter(|entry| entry.kind == EntryKind::Ptx)
        .min_by_key(|entry| distance(entry.arch, device))
        .copied()
}

/// Builds a fat binary from these entries.
pub fn join<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<u8> {
    let body = entries.into_iter().flat_map(|entry| [entry.header, entry.payload]).collect::<Vec<_>>().concat();
    let version = 1u16.to_le_bytes();
    [&(MAGIC as u32).to_le_bytes()[..], &version, &HEADER.to_le_bytes(), &(body.len() as u64).to_le_bytes(), &body]
        .concat()
}

/// Drops all PTX but that for one device, so that every later reader, a replay too, finds the same code.
pub fn for_device(image: Vec<u8>, device: u32) -> Vec<u8> {
    let entries = entries(&image).unwrap_or_default();
    let best = best_ptx(&entries, device).map(|entry| entry.arch);
    let is_kept = |entry: &Entry<'_>| entry.kind != EntryKind::Ptx || Some(entry.arch) == best;
    if entries.iter().all(is_kept) { image } else { join(entries.into_iter().filter(is_kept)) }
}

/// Chooses the device for a program, given the architectures of each of its modules. Among the devices that can run
/// the most modules, it takes the one that the most modules were built for.
pub fn choose_device(modules: &[Vec<u32>]) -> Option<u32> {
    let cost = |&device: &u32| {
        let too_new = modules.iter().filter(|own| own.iter().all(|&arch| arch > device)).count();
        let others = modules.iter().filter(|own| !own.contains(&device)).count();
        (too_new, others, distance(device, DEFAULT_ARCH))
    };
    modules.iter().flatten().copied().collect::<std::collections::BTreeSet<_>>().into_iter().min_by_key(cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_device_runs_every_module_and_is_the_one_that_they_were_built_for() {
        let cases: [(&[&[u32]], u32); 6] = [
            (&[&[80]], 80),
            (&[&[120]], 120),
            (&[&[75, 80, 90, 120]], 90),
            (&[&[80], &[75, 80, 90]], 80),
            (&[&[80], &[80], &[120]], 120),
            (&[&[100, 120], &[]], 100),
        ];
        for (modules, device) in cases {
            assert_eq!(choose_device(&modules.iter().map(|own| own.to_vec()).collect::<Vec<_>>()), Some(device));
        }
        assert_eq!(choose_device(&[Vec::new()]), None);
    }
}
