//! Copies the images of modules out of the program's memory. CUDA passes them without a size, so each is measured from
//! its own header.
//!
//! Invariant: a [`UserPtr`] to one of this module's types points to the start of a whole image, as CUDA requires.
#![allow(unsafe_code)]

use super::image_sources::sources_of;
use crate::process::{CudaResult, LoadedFile, UserPtr, UserString, loaded_files};
use warpstep_fatbin::EntryKind;

/// A fat binary wrapper, a fat binary, a cubin, or PTX text that ends in a NUL.
pub enum ModuleImage {}

/// `__fatBinC_Wrapper_t`, with which nvcc registers a module. It stays valid while its file is loaded.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FatbinWrapper {
    magic: u32,
    version: u32,
    linked: UserPtr<FatbinHeader>,
    /// With separate compilation, this is a null-terminated list of the objects' fat binaries.
    objects: UserPtr<UserPtr<FatbinHeader>>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FatbinHeader {
    magic: u32,
    version: u16,
    header_size: u16,
    body_size: u64,
}

impl FatbinHeader {
    fn total_size(self) -> u64 {
        self.body_size.saturating_add(self.header_size.into())
    }
}

/// `Elf64_Ehdr`.
#[repr(C)]
#[derive(Clone, Copy)]
struct ElfHeader {
    identity_and_entry: [u64; 4],
    segment_table: u64,
    section_table: u64,
    flags: u32,
    header_size: u16,
    segment_size: u16,
    segment_count: u16,
    section_size: u16,
    section_count: u16,
    names_section: u16,
}

impl ElfHeader {
    /// In a cubin, the tables of segments and sections come last.
    fn total_size(self) -> u64 {
        let segments_end = self.segment_table + u64::from(self.segment_size) * u64::from(self.segment_count);
        segments_end.max(self.section_table + u64::from(self.section_size) * u64::from(self.section_count))
    }
}

/// Calls `look` with a fat binary's bytes. A damaged header does not make it read beyond the loaded file's segment.
fn view_fatbin<T>(fatbin: UserPtr<FatbinHeader>, files: &[LoadedFile], look: impl FnOnce(&[u8]) -> T) -> T {
    let Ok(header) = fatbin.read() else { return look(&[]) };
    let address = fatbin.address();
    let segment = files.iter().flat_map(|file| &file.segments).find(|segment| segment.contains(&address));
    let size = header.total_size().min(segment.map_or(u64::MAX, |segment| segment.end - address));
    // SAFETY: the module's invariant. Programs do not write to their fat binaries.
    look(unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) })
}

impl FatbinWrapper {
    fn objects(self) -> Vec<UserPtr<FatbinHeader>> {
        const SEPARATELY_COMPILED: u32 = 2;
        if self.version != SEPARATELY_COMPILED {
            return Vec::new();
        }
        // SAFETY: in this version the list ends in a null pointer.
        unsafe { self.objects.read_until(|object| object.is_null()) }
    }

    /// Copies the fat binaries that hold the module's PTX: its objects' if it has any, and otherwise its own.
    pub fn fatbins(self) -> Vec<Vec<u8>> {
        let files = loaded_files();
        let objects = self.objects();
        let fatbins = if objects.is_empty() { vec![self.linked] } else { objects };
        fatbins.into_iter().map(|fatbin| view_fatbin(fatbin, &files, <[u8]>::to_vec)).collect()
    }

    /// Returns the architectures of the module's PTX, and those of its machine code.
    pub fn architectures(self, files: &[LoadedFile]) -> (Vec<u32>, Vec<u32>) {
        let [ptx, cubins] = view_fatbin(self.linked, files, |image| {
            [EntryKind::Ptx, EntryKind::Cubin].map(|kind| warpstep_fatbin::architectures(image, kind))
        });
        // The device linker keeps only machine code, but that says what the objects were linked for.
        (if self.objects().is_empty() { ptx } else { cubins.clone() }, cubins)
    }
}

/// Copies an image, or the images that it was compiled or linked from if those are known.
pub fn read_image(image: UserPtr<ModuleImage>) -> CudaResult<Vec<Vec<u8>>> {
    const WRAPPER: u32 = 0x4662_43B1;
    const FATBIN: u32 = 0xBA55_ED50;
    const ELF: u32 = u32::from_le_bytes(object::elf::ELFMAG);
    // SAFETY: the module's invariant. The first four bytes tell which kind of image it is.
    let bytes = unsafe {
        match image.field(0).read()? {
            WRAPPER => return Ok(image.field::<FatbinWrapper>(0).read()?.fatbins()),
            FATBIN => image.field(0).read_array(image.field::<FatbinHeader>(0).read()?.total_size())?,
            ELF => image.field(0).read_array(image.field::<ElfHeader>(0).read()?.total_size())?,
            _ => UserString::from_address(image.address()).read()?.into(),
        }
    };
    Ok(sources_of(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T>(start: *const T) -> Vec<Vec<u8>> {
        // SAFETY: each test passes a whole image.
        read_image(unsafe { UserPtr::from_address(start as u64) }).unwrap()
    }

    fn fatbin(body: &[u8]) -> Vec<u8> {
        [&[0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0], &(body.len() as u64).to_le_bytes(), body].concat()
    }

    #[test]
    fn each_kind_of_image_is_measured_from_its_contents() {
        assert_eq!(read(b".version 8.0\0more".as_ptr()), [b".version 8.0"]);
        assert_eq!(read([fatbin(b"body"), b"more".into()].concat().as_ptr()), [fatbin(b"body")]);
        // The section table is at 100, and has two entries of 64 bytes.
        let mut cubin = vec![0; 300];
        cubin[..4].copy_from_slice(b"\x7FELF");
        cubin[40] = 100;
        cubin[58] = 64;
        cubin[60] = 2;
        assert_eq!(read(cubin.as_ptr()), [&cubin[..228]]);
    }

    #[test]
    fn a_separately_compiled_module_gives_its_objects() {
        let [linked, first, second] = [b"linked", b"first ", b"second"].map(|body| fatbin(body));
        let list = [first.as_ptr() as u64, second.as_ptr() as u64, 0];
        let wrapper = |version: u64| [version << 32 | 0x4662_43B1, linked.as_ptr() as u64, list.as_ptr() as u64];
        assert_eq!(read(&wrapper(1)), [&linked[..]]);
        assert_eq!(read(&wrapper(2)), [first, second]);
    }
}
