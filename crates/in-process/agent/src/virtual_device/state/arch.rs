//! Chooses the compute capability that the device reports. Host code selects kernels by it, and a kernel's body is
//! often empty in the PTX for any other architecture, so it must be the one that the program's code was built for.
//!
//! The choice becomes final when the program first asks for it. Until then, each module that is loaded may change it.

use super::{CudaState, registry};
use crate::process::CudaResult;
use std::collections::BTreeSet;
use warpstep_agent_protocol::{AgentRequest, CudaError};
use warpstep_fatbin::{self as fatbin, EntryKind};

pub struct ArchChoice {
    fixed: Option<u32>,
    /// The architectures of the code that has been loaded.
    loaded: BTreeSet<u32>,
}

impl ArchChoice {
    /// `wanted` is the user's `--arch`.
    pub fn new(wanted: Option<u32>) -> ArchChoice {
        ArchChoice { fixed: wanted, loaded: BTreeSet::new() }
    }

    fn current(&self) -> u32 {
        self.with_image(&[])
    }

    /// Returns what the choice would be if the program also had this image.
    fn with_image(&self, image: &[u8]) -> u32 {
        self.fixed.unwrap_or_else(|| {
            let (mut ptx, cubins) = registry::built_in_architectures();
            ptx.push(fatbin::architectures(image, EntryKind::Ptx));
            ptx.extend(self.loaded.iter().map(|&arch| vec![arch]));
            // Machine code that was built for one GPU may carry its PTX within it.
            let only_cubin = cubins.first().copied().filter(|_| cubins.len() == 1);
            fatbin::choose_device(&ptx).or(only_cubin).unwrap_or(fatbin::DEFAULT_ARCH)
        })
    }
}

impl CudaState {
    /// Returns the architecture to tell the program, and makes it final.
    pub fn reported_arch(&mut self) -> u32 {
        let arch = self.arch.current();
        if self.arch.fixed.replace(arch).is_none() {
            self.transport.send(AgentRequest::Arch(arch));
        }
        arch
    }

    /// Reduces each of a module's images to the PTX that this device would use.
    pub(super) fn select_code(&mut self, images: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
        let first = images.first().map_or(&[][..], Vec::as_slice);
        let device = self.arch.with_image(first);
        let ptx = fatbin::best_ptx(&fatbin::entries(first).unwrap_or_default(), device).map(|entry| entry.arch);
        let native = fatbin::architectures(first, EntryKind::Cubin).into_iter().find(|&arch| arch == device);
        if let Some((ptx, native)) = ptx.zip(native).filter(|(ptx, native)| ptx / 10 < native / 10) {
            let text = format!(
                "a module's PTX is for sm_{ptx}, so it runs other code than a GPU would take for sm_{native}; \
                 build it with -arch=sm_{native}, or use --arch sm_{ptx}"
            );
            self.show_once(AgentRequest::Notice, text);
        }
        self.transport.send(AgentRequest::Arch(device));
        images.into_iter().map(|image| fatbin::for_device(image, device)).collect()
    }

    /// Notes the architecture of loaded code. Like a real driver, it refuses code that is newer than the device.
    pub(super) fn accept_arch(&mut self, arch: u32) -> CudaResult {
        if let Some(device) = self.arch.fixed.filter(|&device| device < arch) {
            self.cannot_run(format!(
                "code for sm_{arch} cannot run on a device that reports compute capability {}.{}; \
                 use --arch sm_{arch}, or build it for sm_{device}",
                device / 10,
                device % 10
            ));
            return Err(CudaError::NoKernelImageForDevice);
        }
        if arch > 0 && self.arch.loaded.insert(arch) {
            self.transport.send(AgentRequest::Arch(self.arch.current()));
        }
        Ok(())
    }
}
