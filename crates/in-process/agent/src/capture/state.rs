//! What the program has allocated and loaded.

use super::calls::Call;
use crate::driver::module::{image_at, read};
use crate::wrap::Arguments;
use crate::{compilers, cupti, foreign};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use warpstep_agent_protocol::{Allocation, MemoryKind};

/// The errors with which a capture that has been spoilt ends: `CUDA_ERROR_STREAM_CAPTURE_INVALIDATED` and `_UNJOINED`.
const SPOILT_CAPTURE: [u32; 2] = [901, 904];

pub enum Images {
    /// Libraries load hundreds of megabytes, which stay where they are.
    InFile(u64),
    Copied(Vec<Vec<u8>>),
}

#[derive(Clone, Copy)]
pub struct Kernel {
    /// Whether its launches may be picked.
    pub is_match: bool,
    /// For a timeline: that of its module.
    pub digest: Option<u64>,
}

#[derive(Default)]
pub struct State {
    /// Each with whether it is a mapping, which continues the one before.
    allocations: BTreeMap<u64, (Allocation, bool)>,
    has_changed: bool,
    /// By handle of a module or library, which the driver uses again; so each has a number too.
    pub modules: HashMap<u64, (u64, Images)>,
    loads: u64,
    /// The library of a module.
    pub parents: HashMap<u64, u64>,
    /// By handle of a function.
    pub kernels: HashMap<u64, Kernel>,
    /// By the number of a module.
    pub digests: HashMap<u64, u64>,
    /// Those that the program has made itself, unlike the devices' primary ones.
    pub contexts: BTreeSet<u64>,
    links: HashMap<u64, Vec<Vec<u8>>>,
    /// How many streams are making graphs. Waiting for a whole context would spoil them.
    pub graphs_begun: u32,
}

impl Images {
    pub fn bytes(&self) -> Vec<Vec<u8>> {
        match self {
            Images::InFile(address) => image_at(*address).unwrap_or_default(),
            Images::Copied(images) => images.clone(),
        }
    }
}

impl State {
    /// Also drops what a context took with it when it was destroyed.
    fn remove(&mut self, address: u64, size: u64) {
        let below = self.allocations.range(..address.saturating_add(size)).rev();
        let gone: Vec<_> =
            below.take_while(|(start, (old, _))| *start + old.size > address).map(|old| *old.0).collect();
        gone.iter().for_each(|start| _ = self.allocations.remove(start));
        self.has_changed = true;
    }

    fn add(&mut self, address: u64, size: u64, kind: MemoryKind, is_mapping: bool) {
        if size > 0 {
            self.remove(address, size);
            self.allocations.insert(address, (Allocation { size, kind, device: 0 }, is_mapping));
        }
    }

    fn load(&mut self, handle: u64, images: Images) {
        self.loads += 1;
        self.parents.remove(&handle);
        self.modules.insert(handle, (self.loads, images));
        self.kernels.clear();
    }

    /// Call before the driver has it: afterwards another thread may be given the same address or handle.
    pub fn will_call(&mut self, call: Call, &[first, second, ..]: &Arguments) {
        match call {
            Call::Free if self.allocations.contains_key(&first) => self.remove(first, 1),
            Call::Unmap => self.remove(first, second),
            Call::Unload => _ = self.modules.remove(&first),
            Call::DestroyContext => _ = self.contexts.remove(&first),
            Call::BeginGraph => self.graphs_begun += 1,
            _ => {}
        }
    }

    pub fn has_called_on_graph(&mut self, call: Call, code: u32) {
        let is_over = if call == Call::BeginGraph { code != 0 } else { code == 0 || SPOILT_CAPTURE.contains(&code) };
        self.graphs_begun = self.graphs_begun.saturating_sub(is_over.into());
    }

    /// Call when it has succeeded.
    pub fn has_called(&mut self, call: Call, &[first, second, third, fourth, ..]: &Arguments) {
        let result = || foreign::read::<u64>(first);
        match call {
            Call::Allocate(kind) => self.add(result(), second, kind, false),
            Call::AllocatePitched => {
                self.add(result(), foreign::read::<u64>(second) * fourth, MemoryKind::Device, false)
            }
            Call::Map(kind) => self.add(first, second, kind, kind == MemoryKind::Device),
            Call::Load if cupti::file_at(second).is_some() => self.load(result(), Images::InFile(second)),
            Call::Load => self.load(result(), Images::Copied(image_at(second).unwrap_or_default())),
            Call::LoadFile => {
                self.load(result(), Images::Copied(read(second).map_or(Vec::new(), compilers::sources_of)))
            }
            Call::Derive => _ = self.parents.insert(result(), second),
            Call::AddToLink => {
                self.links.entry(first).or_default().extend(compilers::sources_of(foreign::bytes(third, fourth)))
            }
            Call::CompleteLink if let Some(inputs) = self.links.remove(&first) => {
                let linked = image_at(foreign::read(second)).unwrap_or_default();
                linked.first().into_iter().for_each(|image| compilers::remember(image, inputs.clone()));
            }
            Call::MakeContext => _ = self.contexts.insert(result()),
            _ => {}
        }
    }

    /// `None` if they are as they were at the last call.
    pub fn changed_allocations(&mut self) -> Option<Vec<(u64, Allocation)>> {
        std::mem::take(&mut self.has_changed).then_some(())?;
        let mut all = Vec::<(u64, Allocation)>::new();
        let mut follows_mapping = false;
        for (&address, &(allocation, is_mapping)) in &self.allocations {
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
