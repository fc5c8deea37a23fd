//! Finds the PTX and the machine code in a fat binary, a cubin, an object file or an archive.

use crate::{Error, MAX_PTX_BYTES};
pub use warpstep_fatbin::DEFAULT_ARCH;
use warpstep_fatbin::{Damaged, Entry, EntryKind, entries, field, split_first};

const FLAG_LZ4: u64 = 0x2000;
const FLAG_ZSTD: u64 = 0x8000;

const TRUNCATED: Error = Error::Damaged(warpstep_fatbin::TRUNCATED.0);

impl From<Damaged> for Error {
    fn from(Damaged(how): Damaged) -> Error {
        Error::Damaged(how)
    }
}

/// The fat binaries that lie one after another in an ELF section.
pub fn split_section(mut section: &[u8]) -> Result<Vec<&[u8]>, Error> {
    let mut found = Vec::new();
    while let Some(start) = section.iter().position(|&byte| byte != 0) {
        let (_, rest) = split_first(&section[start..])?;
        found.push(&section[start..section.len() - rest.len()]);
        section = rest;
    }
    Ok(found)
}

fn contents(entry: Entry<'_>) -> Result<Vec<u8>, Error> {
    let flags = field(entry.header, 40, 8)?;
    if flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
        return Ok(entry.payload.to_vec());
    }
    let packed = entry.payload.get(..field(entry.header, 16, 4)? as usize).ok_or(TRUNCATED)?;
    let size = field(entry.header, 56, 8)? as usize;
    if size > MAX_PTX_BYTES {
        return Err(Error::TooLarge);
    }
    let unpacked = match flags & FLAG_LZ4 {
        0 => zstd::bulk::decompress(packed, size).ok(),
        _ => lz4_flex::block::decompress(packed, size).ok(),
    };
    unpacked.ok_or(Error::Damaged("damaged (it does not decompress)"))
}

fn best_ptx(fatbin: &[u8]) -> Result<Entry<'_>, Error> {
    let entries = entries(fatbin)?;
    let arch = entries.first().map_or(DEFAULT_ARCH, |entry| entry.arch);
    warpstep_fatbin::best_ptx(&entries, DEFAULT_ARCH).ok_or(Error::NoPtx { arch })
}

/// Whether the fat binary has PTX of its own, with the lines and variables that a cubin's copy lacks.
pub fn has_ptx(fatbin: &[u8]) -> bool {
    best_ptx(fatbin).is_ok()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

/// The PTX that suits the virtual GPU best, from a fat binary, a cubin, an object file, an archive, or plain text.
pub fn ptx(image: &[u8]) -> Result<Vec<String>, Error> {
    if let Ok(archive) = object::read::archive::ArchiveFile::parse(image) {
        let members = archive.members().filter_map(|member| member.ok()?.data(image).ok());
        return Ok(members.filter_map(|member| embedded_ptx(member).ok()).flatten().collect());
    }
    if image.starts_with(&object::elf::ELFMAG) {
        return embedded_ptx(image);
    }
    if str::from_utf8(image).is_ok_and(|text| text.contains(".version")) {
        return Ok(vec![text(image)]);
    }
    match best_ptx(image) {
        Err(Error::NoPtx { arch }) => {
            cubin(image)?.and_then(|cubin| embedded_ptx(&cubin).ok()).ok_or(Error::NoPtx { arch })
        }
        entry => Ok(vec![text(&contents(entry?)?)]),
    }
}

/// An object file holds fat binaries. A cubin built with `-G` or `-lineinfo` holds its PTX, without the lines and
/// variables, and with NUL for newline.
fn embedded_ptx(cubin: &[u8]) -> Result<Vec<String>, Error> {
    use object::{Object, ObjectSection};
    let file = object::File::parse(cubin).map_err(|_| Error::Damaged("damaged (a cubin is not valid ELF)"))?;
    if let Some(section) = file.section_by_name("__nv_relfatbin") {
        let fatbins = split_section(section.data().map_err(|_| TRUNCATED)?)?;
        return fatbins.into_iter().map(|fatbin| Ok(text(&contents(best_ptx(fatbin)?)?))).collect();
    }
    let sections =
        file.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".nv_debug_ptx_txt")));
    let texts: Vec<_> = sections
        .filter_map(|section| Some(String::from_utf8_lossy(section.data().ok()?).replace('\0', "\n")))
        .collect();
    if texts.is_empty() { Err(Error::BareCubin) } else { Ok(texts) }
}

/// The machine code for the newest architecture, if there is any.
pub fn cubin(fatbin: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    nearest_cubin(fatbin, u32::MAX)
}

pub fn nearest_cubin(fatbin: &[u8], arch: u32) -> Result<Option<Vec<u8>>, Error> {
    let cubins = entries(fatbin)?.into_iter().filter(|entry| entry.kind == EntryKind::Cubin);
    cubins.max_by_key(|entry| std::cmp::Reverse(entry.arch.abs_diff(arch))).map(contents).transpose()
}

/// Builds a fat binary with only this text, to be compiled with the options of the PTX that it replaces. Returns
/// `None` if the original has code for several architectures, since their PTX may differ.
pub fn with_ptx(fatbin: &[u8], text: &str) -> Option<Vec<u8>> {
    let original = best_ptx(fatbin).ok()?;
    if entries(fatbin).ok()?.iter().any(|entry| entry.arch != original.arch) {
        return None;
    }
    let mut header = original.header.to_vec();
    let size = (text.len() + 1).next_multiple_of(8);
    let flags = field(&header, 40, 8).ok()? & !(FLAG_LZ4 | FLAG_ZSTD);
    header[8..16].copy_from_slice(&size.to_le_bytes());
    header[16..20].fill(0);
    header[40..48].copy_from_slice(&flags.to_le_bytes());
    header[56..64].fill(0);
    let mut payload = text.as_bytes().to_vec();
    payload.resize(size, 0);
    Some(warpstep_fatbin::join([Entry { header: &header, payload: &payload, ..original }]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fatbin(entries: &[(u16, u32, &str)]) -> Vec<u8> {
        let mut body = Vec::new();
        for (kind, arch, payload) in entries {
            let mut header = [0; 64];
            header[..2].copy_from_slice(&kind.to_le_bytes());
            header[4] = 64;
            header[8] = payload.len() as u8;
            header[28..32].copy_from_slice(&arch.to_le_bytes());
            body.extend(header.iter().chain(payload.as_bytes()));
        }
        [&[0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0], &(body.len() as u64).to_le_bytes()[..], &body].concat()
    }

    #[test]
    fn takes_the_newest_ptx_up_to_sm_90() {
        let all = [(1, 100, "newer\0"), (1, 75, "old\0"), (2, 90, "cubin"), (1, 80, "best\0\0")];
        assert_eq!(ptx(&fatbin(&all)).unwrap(), ["best"]);
        assert_eq!(ptx(&fatbin(&all[..1])).unwrap(), ["newer"]);
        assert_eq!(ptx(&fatbin(&all[2..3])), Err(Error::NoPtx { arch: 90 }));
    }

    #[test]
    fn a_fat_binary_cut_down_for_a_device_gives_that_devices_ptx() {
        let whole = fatbin(&[(1, 120, "120"), (1, 75, "75"), (2, 90, "cubin"), (1, 90, "90")]);
        for (device, wanted) in [(121, "120"), (100, "90"), (89, "75"), (70, "75")] {
            let cut = warpstep_fatbin::for_device(whole.clone(), device);
            assert_eq!(ptx(&cut).unwrap(), [wanted]);
            assert_eq!(cubin(&cut).unwrap().unwrap(), b"cubin");
        }
    }

    #[test]
    fn every_truncation_is_an_error() {
        let whole = fatbin(&[(2, 75, "cubin"), (1, 75, "text")]);
        for length in 0..whole.len() {
            assert_eq!(ptx(&whole[..length]), Err(TRUNCATED));
        }
    }
}
