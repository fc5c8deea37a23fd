//! Turns the violations of a kernel's threads into findings. The first violation of each sort is put into words, and
//! the others only add to its count of threads.

use super::{STREAM_RACE_ADVICE, STREAM_RACE_TITLE};
use crate::access_record::AccessKind;
use crate::checker::Checker;
use crate::order::block::WeakOrder;
use crate::order::streams::{LaunchInfo, StreamOperation};
use crate::report::{DraftFinding, FindingKind};
use crate::violation::{SecondSide, ThreadAction, ThreadAtSite, Violation};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use warpstep_gpu_interface::{AccessDirection, BadAccess, Extent, FindingSide, Lane, Space, ThreadCoordinates};
use warpstep_interpreter::{Memory, window};
use warpstep_symbols::words::{describe_position, source_stack};

const LIBRARY_NAMESPACES: [&str; 3] = ["cub::", "thrust::", "cooperative_groups::"];
const CHILD_RACE_ADVICE: &str = "a launch from a kernel follows only what the launching thread had waited for: \
    synchronise before the launch, or use cudaStreamTailLaunch";

/// The words for what the thread of a violation did.
struct ActionWords {
    title: String,
    description: String,
    /// Where the accessed address lies, and the start of the nearest allocation or variable.
    position: Option<String>,
    nearest_start: Option<u64>,
}

fn access_words(finding: FindingKind, kind: AccessKind, access: &BadAccess, shows_position: bool) -> ActionWords {
    let noun = kind.noun();
    let space = access.space;
    let title = match finding {
        FindingKind::OutOfBounds => format!("{noun} out of bounds in {space} memory"),
        FindingKind::Misaligned => format!("misaligned {noun} in {space} memory"),
        FindingKind::UseAfterFree => format!("{noun} in freed memory"),
        FindingKind::WildPointer => format!("{noun} through a pointer that is not to device memory"),
        FindingKind::Uninitialised => format!("{noun} of uninitialised {space} memory"),
        FindingKind::Race => format!("race in {space} memory"),
        FindingKind::StreamRace => STREAM_RACE_TITLE.into(),
        FindingKind::ProxyFence => format!("asynchronous read of {space} memory without a proxy fence"),
        FindingKind::StaleRead => "non-coherent read of what the kernel has written".into(),
        FindingKind::WeakOrder => format!("read in {space} memory that only today's hardware orders after its write"),
        FindingKind::SameValue => format!("threads store the same value in {space} memory, in no order"),
        _ => format!("{noun} that {space} memory does not allow"),
    };
    ActionWords {
        title,
        description: format!("{}-byte {noun}", access.size),
        position: shows_position
            .then(|| format!("{space} memory at {:#x}: {}", access.address, describe_position(access))),
        nearest_start: access.nearest.as_ref().map(|extent| extent.start),
    }
}

fn describe_second_side(side: SecondSide) -> String {
    match side {
        SecondSide::ConflictingAccess(record)
        | SecondSide::WeaklyOrdered(record, _)
        | SecondSide::UnfencedWrite(record, _) => {
            format!("earlier {}", record.kind().noun())
        }
        SecondSide::AsyncAccess(record) => format!("asynchronous {} begun", record.kind().noun()),
        SecondSide::Use(_) => "used".into(),
        SecondSide::OtherBarrier(_) => "waits at this other barrier".into(),
        SecondSide::SkippedSync(_) => "went around it, and worked on".into(),
    }
}

/// Says which synchronisation two threads of one launch lack.
fn race_advice(actor: u64, other: u64, thread_bits: u32) -> &'static str {
    match actor ^ other {
        ..32 => "they are lanes of one warp, with no __syncwarp() or __syncthreads() between",
        distance if distance >> thread_bits == 0 => {
            "they are in different warps of one block, with no __syncthreads() between"
        }
        _ => "they are in different blocks: use atomics, a __threadfence() before a flag, or another launch",
    }
}

fn special_advice(kind: FindingKind, second: SecondSide) -> Option<&'static str> {
    Some(match (kind, second) {
        (_, SecondSide::AsyncAccess(_)) => {
            "that operation may still be going on: wait for its group or for its mbarrier's phase, \
             and after a wait for a group synchronise with the other threads"
        }
        (_, SecondSide::WeaklyOrdered(_, WeakOrder::NoAcquire)) => {
            "the reading block has seen a flag, but has no acquire load or __threadfence() after that"
        }
        (_, SecondSide::WeaklyOrdered(_, WeakOrder::NoWarpBarrier)) => {
            "only a shuffle or a vote lies between them, and those do not order memory: add __syncwarp()"
        }
        (FindingKind::Race, SecondSide::UnfencedWrite(_, storage)) => storage.advice(),
        (FindingKind::ProxyFence, _) => "put fence.proxy.async after the write, and before the barrier that follows it",
        (FindingKind::StaleRead, _) => "that cache may keep the old value until the kernel ends: use an ordinary load",
        _ => return None,
    })
}

impl Checker {
    /// Adds the violations that the last event raised to the report. `lane_of` gives the lane in which a debugger is to
    /// stop for a thread's violation.
    #[cold]
    pub(crate) fn report_violations(&mut self, memory: Option<&Memory>, lane_of: impl Fn(u64) -> Option<Lane>) {
        while let Some(violation) = self.launch.as_mut().and_then(|launch| launch.violations.pop_front()) {
            let Some(launch) = &mut self.launch else { return };
            let Some(violation) = launch.unless_of_replica(violation) else { continue };
            let Some(launch) = &self.launch else { return };
            let other = violation.second_side.map(SecondSide::thread);
            let other_operation = other.and_then(|other| self.other_operation_of(other.actor));
            let key = (
                violation.kind,
                violation.thread.site,
                other.map(|other| other.site),
                other_operation.map(|operation| operation.first_actor),
            );
            let index = match launch.finding_indexes.get(&key) {
                Some(&index) => index,
                None => {
                    let operation = launch.operation.clone();
                    let draft = self.draft_finding(&violation, &operation, memory);
                    draft.and_then(|draft| self.add_finding(draft, lane_of(violation.thread.actor)))
                }
            };
            let Some(launch) = &mut self.launch else { return };
            launch.finding_indexes.insert(key, index);
            if let Some(index) = index.filter(|&index| launch.count_thread(index, violation.thread.actor)) {
                self.report.borrow_mut().findings[index].count += 1;
            }
        }
    }

    fn is_shader(&self, pc: warpstep_gpu_interface::Pc) -> bool {
        self.modules.iter().any(|module| module.contains(pc) && module.shader_stage().is_some())
    }

    /// The earlier launch or copy that an actor belongs to, if that may run alongside the current launch.
    fn other_operation_of(&self, actor: u64) -> Option<&StreamOperation> {
        let of_shader = self.unordered.earlier_launch(actor).map(|launch| &launch.operation);
        of_shader.or_else(|| self.streams.ancestor_of(actor)).or_else(|| self.streams.concurrent_operation(actor))
    }

    /// Describes a thread of a launch, or the call that made a copy. It also returns the side's position id: see
    /// [`DraftFinding::position_ids`].
    pub(crate) fn side_of(
        &mut self,
        operation: &StreamOperation,
        thread: ThreadAtSite,
        what: String,
    ) -> (FindingSide, u64) {
        let Some(launch) = &operation.launch else {
            return (self.side_done_by(operation.call, &what), operation.call.map_or(0, u64::from));
        };
        let stack = launch.code.call_stack(thread.site);
        let number = thread.actor - operation.first_actor;
        let coordinates = ThreadCoordinates {
            block: launch.kernel.block_at(number >> launch.thread_bits),
            thread: launch.kernel.launch.block.index(number % (1 << launch.thread_bits)),
        };
        let pixels = self.unordered.earlier_launch(thread.actor).map_or(&self.pixels, |launch| &launch.pixels);
        let side = FindingSide {
            what: what + &pixels.describe(number),
            launch: Some(launch.kernel.launch.number),
            thread: Some(coordinates),
            stack: source_stack(&self.modules, &stack),
        };
        (side, FxBuildHasher.hash_one(stack))
    }

    /// NVIDIA's libraries read the unwritten part of a partial tile, and discard the result too late for the checks to
    /// see. They also store equal values from many threads on purpose.
    fn is_intended_by_library(&self, violation: &Violation, launch: &LaunchInfo) -> bool {
        let is_usual = match violation.action {
            ThreadAction::Access { space, .. } => {
                matches!(violation.kind, FindingKind::SameValue | FindingKind::WeakOrder)
                    || (violation.kind == FindingKind::Uninitialised && space != Space::Global)
            }
            _ => violation.kind == FindingKind::SyncMask && matches!(violation.second_side, Some(SecondSide::Use(_))),
        };
        let Some(&pc) = launch.code.call_stack(violation.thread.site).first().filter(|_| is_usual) else {
            return false;
        };
        let mut frames = self.modules.iter().flat_map(|symbols| symbols.frames(pc));
        frames.any(|frame| LIBRARY_NAMESPACES.iter().any(|namespace| frame.function.starts_with(namespace)))
    }

    fn nearest_extent(
        &self,
        space: Space,
        address: u64,
        launch: &LaunchInfo,
        memory: Option<&Memory>,
    ) -> Option<Extent> {
        match space {
            Space::Shared => launch.kernel.nearest_shared(address),
            Space::Local => None,
            _ => memory.and_then(|memory| memory.nearest(address, !0)).or_else(|| self.allocations.extent(address)),
        }
    }

    fn action_words(&self, violation: &Violation, launch: &LaunchInfo, memory: Option<&Memory>) -> ActionWords {
        match violation.action {
            ThreadAction::Access { kind, space, address, size, ref meant_for } => {
                let address = address - window(space);
                let nearest =
                    meant_for.as_deref().cloned().or_else(|| self.nearest_extent(space, address, launch, memory));
                let access = BadAccess { direction: AccessDirection::Read, space, address, size, nearest };
                access_words(violation.kind, kind, &access, access.nearest.is_some())
            }
            ThreadAction::FaultingAccess(ref access) => {
                access_words(violation.kind, access.direction.into(), access, true)
            }
            ThreadAction::Other { title, ref description } => ActionWords {
                title: title.into(),
                description: description.clone(),
                position: None,
                nearest_start: None,
            },
        }
    }

    /// Returns `None` for a violation that is not to be reported.
    fn draft_finding(
        &mut self,
        violation: &Violation,
        operation: &StreamOperation,
        memory: Option<&Memory>,
    ) -> Option<DraftFinding> {
        let launch = operation.launch.as_ref().filter(|launch| !self.is_intended_by_library(violation, launch))?;
        let ActionWords { mut title, description, position, nearest_start } =
            self.action_words(violation, launch, memory);
        let (side, position_id) = self.side_of(operation, violation.thread, description);
        let mut sides = vec![side];
        let mut position_ids = vec![position_id];
        let mut details = Vec::from_iter(position);
        let mut host_sides = nearest_start.map(|start| self.allocation_sides(start)).unwrap_or_default();
        if let Some(second) = violation.second_side {
            let other = second.thread();
            let other_operation = self.other_operation_of(other.actor).cloned();
            let (side, position_id) =
                self.side_of(other_operation.as_ref().unwrap_or(operation), other, describe_second_side(second));
            sides.push(side);
            // One bad value is one finding, wherever it is used.
            if !matches!(second, SecondSide::Use(_)) {
                position_ids.push(position_id);
            }
            match (violation.kind, other_operation) {
                (FindingKind::StreamRace, Some(other_operation)) if self.unordered.is_active() => {
                    host_sides = self.launch_sides([operation, &other_operation]);
                    title = "race between Vulkan's commands".into();
                    details.push("no barrier lies between them: add vkCmdPipelineBarrier, or use atomics".into());
                }
                (FindingKind::StreamRace, Some(other_operation)) => {
                    host_sides = self.launch_sides([operation, &other_operation]);
                    details.push(STREAM_RACE_ADVICE.into());
                }
                _ if let Some(advice) = special_advice(violation.kind, second) => details.push(advice.into()),
                (FindingKind::Race, _) if !self.pixels.is_empty() => {
                    details.push("nothing orders the fragments of a draw: use atomics".into())
                }
                (FindingKind::Race, _) if self.is_shader(launch.kernel.launch.entry) => {
                    details.push("within a workgroup, barrier() orders them; between workgroups, use atomics".into())
                }
                (FindingKind::Race, Some(_)) => details.push(CHILD_RACE_ADVICE.into()),
                (FindingKind::Race, None) => {
                    details.push(race_advice(violation.thread.actor, other.actor, launch.thread_bits).into())
                }
                _ => {}
            }
        }
        sides.append(&mut host_sides);
        Some(DraftFinding {
            kind: violation.kind,
            title,
            kernel: Some(launch.name.clone()),
            sides,
            details,
            position_ids,
        })
    }
}
