//! Finds races between launches of shaders that Vulkan does not order: the fragments of a draw that overlap, and draws
//! and dispatches with no barrier between them.
//!
//! The layer waits for each launch, so to the other checks they are in order. It names the memory that several of them
//! may share, which is called *exposed*. Only that has a shadow here.

use crate::access_record::{AccessKind, AccessRecord};
use crate::findings::pixels::LaunchPixels;
use crate::launch::LaunchState;
use crate::order::streams::StreamOperation;
use crate::report::FindingKind;
use crate::shadow::words_of;
use crate::violation::{SecondSide, ThreadAction, Violation};
use rustc_hash::FxHashMap;
use warpstep_agent_protocol::vulkan::{ExposedRange, FrameEvent};
use warpstep_gpu_interface::{Mask, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite};

const PAGE_WORDS: usize = 256;
/// The time of an access in an interlocked section. Any other has 0.
const INTERLOCKED: u32 = 1;
/// Only a damaged recording has places above this.
const MAX_PLACE: u64 = 1 << 62;

pub struct ShaderLaunch {
    pub operation: StreamOperation,
    pub pixels: LaunchPixels,
}

/// The launches since the last barrier that have exposed memory, and their accesses to it.
#[derive(Default)]
pub struct UnorderedLaunches {
    group: u64,
    /// The exposed memory of the running pass or dispatch, by its address.
    exposed: Vec<ExposedRange>,
    /// The first actor of the running draw or dispatch.
    command_start: Option<u64>,
    launches: Vec<ShaderLaunch>,
    /// Each page has as many layers as its busiest word needs. An access is left out if an earlier one stands for it.
    pages: FxHashMap<usize, Vec<Box<[AccessRecord; PAGE_WORDS]>>>,
}

fn launch_of(launches: &[ShaderLaunch], actor: u64) -> Option<&ShaderLaunch> {
    let after = launches.partition_point(|launch| launch.operation.first_actor <= actor);
    launches[..after].last().filter(|launch| launch.operation.has_actor(actor))
}

impl UnorderedLaunches {
    pub fn follow(&mut self, event: &FrameEvent) {
        match event {
            FrameEvent::Begin(_) => self.command_start = None,
            FrameEvent::Exposed { group, ranges } => {
                if *group != self.group {
                    *self = UnorderedLaunches { group: *group, ..UnorderedLaunches::default() };
                }
                self.exposed.clone_from(ranges);
                self.exposed.sort_by_key(|range| range.address);
            }
            _ => {}
        }
    }

    /// Whether the running launch has exposed memory.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        !self.exposed.is_empty()
    }

    pub fn add_launch(&mut self, operation: &StreamOperation, pixels: &LaunchPixels) {
        if self.is_active() {
            self.command_start.get_or_insert(operation.first_actor);
            self.launches.push(ShaderLaunch { operation: operation.clone(), pixels: pixels.clone() });
        }
    }

    /// The launch of an actor, unless that is the running one.
    pub fn earlier_launch(&self, actor: u64) -> Option<&ShaderLaunch> {
        launch_of(self.launches.split_last().filter(|_| self.is_active())?.1, actor)
    }

    fn place_of(&self, address: u64) -> Option<usize> {
        let range = self.exposed[..self.exposed.partition_point(|range| range.address <= address)].last()?;
        (address - range.address < range.size)
            .then(|| range.place.saturating_add(address - range.address).min(MAX_PLACE) as usize)
    }

    /// Returns an access of an earlier launch that a new one races with.
    fn check_and_record(&mut self, word: usize, new: AccessRecord) -> Option<AccessRecord> {
        let own = self.launches.last()?;
        let command_start = self.command_start?;
        // The fragments of a draw come after its vertices.
        let is_own_vertex = |old: &AccessRecord| {
            (command_start..own.operation.first_actor).contains(&old.actor())
                && !own.pixels.is_empty()
                && launch_of(&self.launches, old.actor()).is_some_and(|launch| launch.pixels.is_empty())
        };
        let pixel_of = |record: &AccessRecord| {
            let launch = launch_of(&self.launches, record.actor()).filter(|_| record.time() == INTERLOCKED)?;
            launch.pixels.pixel(record.actor() - launch.operation.first_actor)
        };
        let layers = self.pages.entry(word / PAGE_WORDS).or_default();
        let known = layers.iter().map(|layer| layer[word % PAGE_WORDS]).take_while(|old| old.bytes() != 0);
        let mut others = known.clone().filter(|old| !is_own_vertex(old));
        let race = others.clone().find(|old| {
            old.actor() < own.operation.first_actor
                && old.bytes() & new.bytes() != 0
                && (old.kind().writes() || new.kind().writes())
                && !(old.kind().is_strong() && new.kind().is_strong())
                && pixel_of(old).is_none_or(|pixel| Some(pixel) != pixel_of(&new))
        });
        if !others.any(|old| old.kind() == new.kind() && old.time() <= new.time() && new.bytes() & !old.bytes() == 0) {
            let free = known.count();
            layers.resize_with(layers.len().max(free + 1), || Box::new([AccessRecord::default(); _]));
            layers[free][word % PAGE_WORDS] = new;
        }
        race
    }
}

impl LaunchState {
    #[cold]
    pub fn check_against_unordered(
        &mut self,
        kind: AccessKind,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        unordered: &mut UnorderedLaunches,
    ) {
        let first_thread = self.first_thread(site);
        let interlocked = self.warp(site).interlocked;
        for lane in lanes(mask) {
            let Some(place) = unordered.place_of(access.address(lane)) else { continue };
            let time = if interlocked >> lane & 1 == 1 { INTERLOCKED } else { 0 };
            let record = AccessRecord::new(first_thread.actor, time, kind, first_thread.site);
            let races = words_of(place..place + access.size as usize)
                .map(|(word, bytes)| unordered.check_and_record(word, record.for_lane(lane, bytes)));
            let Some(old) = races.reduce(Option::or).flatten() else { continue };
            let kind = if old.kind().writes() && access.is_redundant_store(site.lanes, lane) {
                FindingKind::SameValue
            } else if unordered.command_start.is_some_and(|start| old.actor() >= start) {
                FindingKind::Race
            } else {
                FindingKind::StreamRace
            };
            self.violations.push_back(Violation {
                kind,
                thread: first_thread.lane(lane),
                action: ThreadAction::access(access, lane, None),
                second_side: Some(SecondSide::ConflictingAccess(old)),
            });
        }
    }
}
