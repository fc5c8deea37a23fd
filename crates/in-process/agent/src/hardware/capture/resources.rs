//! Tracks the memory, modules and contexts that the program has on a real GPU, since the driver cannot list them.

use super::driver::DriverHandle;
use crate::cuda::image_sources;
use crate::cuda::images::{ModuleImage, read_image};
use crate::process::{UserPtr, file_at};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_agent_protocol::{Allocation, CudaError, MemoryKind};

/// What a call to the driver does to the program's resources.
pub enum ResourceChange {
    Allocate {
        address: u64,
        size: u64,
        kind: MemoryKind,
        is_mapping: bool,
    },
    Free {
        address: u64,
    },
    Unmap {
        address: u64,
        size: u64,
    },
    /// A module or library has been loaded.
    Load(DriverHandle, ModuleImages),
    Unload(DriverHandle),
    /// The program has got a library's module, or a kernel's function.
    Derive {
        child: DriverHandle,
        parent: DriverHandle,
    },
    AddToLink(DriverHandle, Vec<u8>),
    CompleteLink(DriverHandle, UserPtr<ModuleImage>),
    CreateContext(DriverHandle),
    DestroyContext(DriverHandle),
    BeginStreamCapture,
    EditGraph,
}

/// What a module was loaded from.
pub enum ModuleImages {
    /// An image inside a loaded file stays there, and libraries have hundreds of megabytes, so it is read on demand.
    InFile(UserPtr<ModuleImage>),
    Copied(Vec<Vec<u8>>),
}

impl ModuleImages {
    pub fn at(image: UserPtr<ModuleImage>) -> ModuleImages {
        match file_at(image.address()) {
            Some(_) => ModuleImages::InFile(image),
            None => ModuleImages::Copied(read_image(image).unwrap_or_default()),
        }
    }

    pub fn bytes(&self) -> Vec<Vec<u8>> {
        match self {
            ModuleImages::InFile(image) => read_image(*image).unwrap_or_default(),
            ModuleImages::Copied(images) => images.clone(),
        }
    }
}

pub struct TrackedModule {
    /// The driver reuses handles, so each load also gets a number, counted from 1.
    pub number: u64,
    pub images: ModuleImages,
    /// The hash of the images, once the timeline has needed it.
    pub digest: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct TrackedKernel {
    /// Whether its launches may be picked.
    pub is_match: bool,
    /// Whether they could be at first.
    pub was_match: bool,
    /// The hash of its module, if there is a timeline.
    pub digest: Option<u64>,
}

struct TrackedAllocation {
    allocation: Allocation,
    /// Whether `cuMemMap` made it. A program uses adjacent mappings as one allocation.
    is_mapping: bool,
}

#[derive(Default)]
pub struct Resources {
    allocations: BTreeMap<u64, TrackedAllocation>,
    have_allocations_changed: bool,
    /// The modules and libraries that are loaded.
    pub modules: HashMap<DriverHandle, TrackedModule>,
    load_count: u64,
    /// The library of each derived module, and the kernel of each derived function.
    pub parents: HashMap<DriverHandle, DriverHandle>,
    pub kernels: HashMap<DriverHandle, TrackedKernel>,
    /// The launches that have been picked, if repeats are skipped.
    pub picked_shapes: HashSet<(DriverHandle, LaunchShape)>,
    /// Whether the program has put a kernel in a graph without a stream capture.
    pub has_graph_by_hand: bool,
    /// The contexts that the program has created. The devices' primary contexts are not among them.
    pub contexts: BTreeSet<DriverHandle>,
    link_inputs: HashMap<DriverHandle, Vec<Vec<u8>>>,
    stream_captures: u32,
}

impl Resources {
    pub fn apply(&mut self, change: Option<ResourceChange>) {
        let Some(change) = change else { return };
        match change {
            ResourceChange::Allocate { size: 0, .. } => {}
            ResourceChange::Allocate { address, size, kind, is_mapping } => {
                // Allocations that ended with their context are only noticed when their addresses are reused.
                self.remove_allocations(address, size);
                let allocation = Allocation { size, kind, device: 0 };
                self.allocations.insert(address, TrackedAllocation { allocation, is_mapping });
            }
            ResourceChange::Free { address } => {
                if self.allocations.contains_key(&address) {
                    self.remove_allocations(address, 1);
                }
            }
            ResourceChange::Unmap { address, size } => self.remove_allocations(address, size),
            ResourceChange::Load(handle, images) => {
                self.load_count += 1;
                self.parents.remove(&handle);
                self.modules.insert(handle, TrackedModule { number: self.load_count, images, digest: None });
                // The new module's functions may have the handles of unloaded ones.
                self.kernels.clear();
            }
            ResourceChange::Unload(handle) => {
                self.modules.remove(&handle);
                // Its functions' handles may be used again.
                self.picked_shapes.clear();
            }
            ResourceChange::EditGraph => self.has_graph_by_hand = true,
            ResourceChange::Derive { child, parent } => _ = self.parents.insert(child, parent),
            ResourceChange::AddToLink(link, image) => {
                self.link_inputs.entry(link).or_default().extend(image_sources::sources_of(image));
            }
            ResourceChange::CompleteLink(link, output) => {
                if let Some(inputs) = self.link_inputs.remove(&link)
                    && let Some(image) = read_image(output).unwrap_or_default().first()
                {
                    image_sources::remember(image, inputs);
                }
            }
            ResourceChange::CreateContext(context) => _ = self.contexts.insert(context),
            ResourceChange::DestroyContext(context) => _ = self.contexts.remove(&context),
            ResourceChange::BeginStreamCapture => self.stream_captures += 1,
        }
    }

    pub fn is_allocated(&self, address: u64) -> bool {
        self.allocations
            .range(..=address)
            .next_back()
            .is_some_and(|(start, found)| address - start < found.allocation.size)
    }

    /// Removes every allocation that overlaps the range.
    fn remove_allocations(&mut self, address: u64, size: u64) {
        while let Some((&start, last)) = self.allocations.range(..address.saturating_add(size)).next_back()
            && start + last.allocation.size > address
        {
            self.allocations.remove(&start);
        }
        self.have_allocations_changed = true;
    }

    /// Whether any stream is being captured into a graph. Waiting for a whole context would invalidate that capture.
    pub fn has_stream_capture(&self) -> bool {
        self.stream_captures > 0
    }

    pub fn after_begin_stream_capture(&mut self, code: u32) {
        self.stream_captures = self.stream_captures.saturating_sub((code != 0).into());
    }

    pub fn after_end_stream_capture(&mut self, code: u32) {
        let ending_codes = [0, CudaError::StreamCaptureInvalidated as u32, CudaError::StreamCaptureUnjoined as u32];
        self.stream_captures = self.stream_captures.saturating_sub(ending_codes.contains(&code).into());
    }

    /// Returns all allocations, with adjacent mappings merged, or `None` if none has changed since the last call.
    pub fn allocations_if_changed(&mut self) -> Option<Vec<(u64, Allocation)>> {
        std::mem::take(&mut self.have_allocations_changed).then_some(())?;
        let mut all = Vec::<(u64, Allocation)>::new();
        let mut follows_mapping = false;
        for (&address, &TrackedAllocation { allocation, is_mapping }) in &self.allocations {
            match all.last_mut() {
                Some((start, last)) if is_mapping && follows_mapping && *start + last.size == address => {
                    last.size += allocation.size
                }
                _ => all.push((address, allocation)),
            }
            follows_mapping = is_mapping;
        }
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_allocations(allocations: &[(u64, u64, bool)]) -> Resources {
        let mut resources = Resources::default();
        for &(address, size, is_mapping) in allocations {
            resources.apply(Some(ResourceChange::Allocate { address, size, kind: MemoryKind::Device, is_mapping }));
        }
        resources
    }

    fn ranges(resources: &mut Resources) -> Option<Vec<(u64, u64)>> {
        Some(resources.allocations_if_changed()?.into_iter().map(|(start, found)| (start, found.size)).collect())
    }

    #[test]
    fn only_adjacent_mappings_are_merged() {
        let mut resources = with_allocations(&[(0, 10, false), (10, 10, true), (20, 10, true), (40, 10, true)]);
        assert_eq!(ranges(&mut resources), Some(vec![(0, 10), (10, 20), (40, 10)]));
        resources.apply(Some(ResourceChange::Unmap { address: 20, size: 30 }));
        assert_eq!(ranges(&mut resources), Some(vec![(0, 10), (10, 10)]));
    }

    #[test]
    fn a_reused_address_replaces_the_allocations_that_it_overlaps() {
        let mut resources = with_allocations(&[(0, 10, false), (10, 10, false), (20, 10, false), (15, 10, false)]);
        assert_eq!(ranges(&mut resources), Some(vec![(0, 10), (15, 10)]));
    }

    #[test]
    fn freeing_the_middle_of_an_allocation_changes_nothing() {
        let mut resources = with_allocations(&[(100, 10, false)]);
        ranges(&mut resources);
        resources.apply(Some(ResourceChange::Free { address: 104 }));
        assert_eq!(ranges(&mut resources), None);
        resources.apply(Some(ResourceChange::Free { address: 100 }));
        assert_eq!(ranges(&mut resources), Some(vec![]));
    }

    #[test]
    fn a_stream_capture_lasts_until_it_ends_or_is_found_invalid() {
        let mut resources = Resources::default();
        for (begin, end, is_capturing) in [(900, 401, false), (0, 0, false), (0, 901, false), (0, 903, true)] {
            resources.apply(Some(ResourceChange::BeginStreamCapture));
            resources.after_begin_stream_capture(begin);
            resources.after_end_stream_capture(end);
            assert_eq!(resources.has_stream_capture(), is_capturing, "{begin} {end}");
        }
    }
}
