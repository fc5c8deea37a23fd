//! The compute capability that the device reports. Host code picks kernels by it, and a kernel's body is often empty in
//! the PTX for any other architecture, so it must be the one that the program's code was built for.
//!
//! It is settled when the program first asks for it. Until then, each module that is loaded may change it.

use crate::registry;
use crate::runtime::{Result, Runtime};
use std::collections::BTreeSet;
use warpstep_agent_protocol::{Request, Status};
use warpstep_fatbin::{self as fatbin, Kind};

pub struct Choice {
    settled: Option<u32>,
    /// The architectures of the code that has been loaded.
    loaded: BTreeSet<u32>,
}

impl Choice {
    /// `wanted` is the user's `--arch`.
    pub fn new(wanted: Option<u32>) -> Choice {
        Choice { settled: wanted, loaded: BTreeSet::new() }
    }

    /// What the program would be told now, if it also had this image.
    fn with(&self, image: &[u8]) -> u32 {
        self.settled.unwrap_or_else(|| {
            let (mut ptx, cubins) = registry::architectures();
            ptx.push(fatbin::architectures(image, Kind::Ptx));
            ptx.extend(self.loaded.iter().map(|&arch| vec![arch]));
            // Machine code that was built for one GPU may carry its PTX within it.
            let only_cubin = cubins.first().copied().filter(|_| cubins.len() == 1);
            fatbin::choose_device(&ptx).or(only_cubin).unwrap_or(fatbin::DEFAULT_ARCH)
        })
    }
}

fn capability(arch: u32) -> String {
    format!("{}.{}", arch / 10, arch % 10)
}

impl Runtime {
    /// For the program, which may rely on it from now on.
    pub fn reported_arch(&mut self) -> u32 {
        if self.arch.settled.is_none() {
            self.arch.settled = Some(self.arch.with(&[]));
            self.send(Request::Arch(self.arch.with(&[])));
        }
        self.arch.with(&[])
    }

    /// Keeps in each of a module's images the PTX that this device takes.
    pub fn select_code(&mut self, images: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let first = images.first().map_or(&[][..], Vec::as_slice);
        let device = self.arch.with(first);
        let ptx = fatbin::best_ptx(&fatbin::entries(first).unwrap_or_default(), device).map(|entry| entry.arch);
        let native = fatbin::architectures(first, Kind::Cubin).into_iter().find(|&arch| arch == device);
        if let Some((ptx, native)) = ptx.zip(native).filter(|(ptx, native)| ptx / 10 < native / 10) {
            self.tell(format!(
                "a module's PTX is for sm_{ptx}, so it runs other code than a GPU would take for sm_{native}; \
                 build it with -arch=sm_{native}, or use --arch sm_{ptx}"
            ));
        }
        self.send(Request::Arch(device));
        images.into_iter().map(|image| fatbin::for_device(image, device)).collect()
    }

    /// As a real driver does, refuses code that is newer than the device.
    pub fn admit_code(&mut self, arch: u32) -> Result {
        if let Some(device) = self.arch.settled.filter(|&device| device < arch) {
            self.cannot_run(format!(
                "code for sm_{arch} cannot run on a device that reports compute capability {}; use --arch sm_{arch}, \
                 or build it for sm_{device}",
                capability(device)
            ));
            return Err(Status::NoKernelImageForDevice);
        }
        if arch > 0 && self.arch.loaded.insert(arch) {
            self.send(Request::Arch(self.arch.with(&[])));
        }
        Ok(())
    }
}
