//! Turns counts and times into advice: what to change in the program, and the evidence for it.

use crate::access_cost::SECTOR;
use crate::counter::{CountedInstruction, KernelCounter, MAX_ADDRESSES};
use crate::counts::Counts;
use crate::data::{Advice, DeviceActivity, KernelProfile, OccupancyLimiter, SourceLine, SpanKind, Timeline};
use crate::format::{counted, duration, grouped, percent, ratio};
use std::collections::BTreeMap;
use warpstep_gpu_interface::{AccessDirection, Dim3};

/// Advice that could save less than this share of a kernel's weight is left out.
const MIN_SHARE: f64 = 0.04;
/// A warp that runs fewer instructions than this between barriers mostly waits.
const SHORT_PHASE: u64 = 16;
const LOW_OCCUPANCY: f64 = 0.3;
/// A launch costs the host about this long.
const SHORT_LAUNCH_NS: u64 = 5_000;
const MANY_LAUNCHES: u64 = 1000;
/// The host's costs get no advice unless they come to this much.
const NOTABLE_NS: u64 = 1_000_000;

/// The instructions of one source line, or a single instruction that has no line.
struct CodeLine<'a> {
    rows: Vec<&'a CountedInstruction>,
    counts: Counts,
    /// The counts of the whole kernel.
    kernel: &'a Counts,
    counter: &'a KernelCounter,
}

struct Waste {
    kind: &'static str,
    /// The weight that following the advice might save.
    saving: f64,
    /// The rest of a sentence whose subject is the line.
    evidence: String,
    remedy: String,
}

impl<'a> CodeLine<'a> {
    /// Returns the sum over the accesses in one direction that have an excess, and the access with the greatest
    /// excess.
    fn wasteful(
        &self,
        direction: AccessDirection,
        excess: fn(&Counts) -> u64,
    ) -> Option<(Counts, &'a CountedInstruction)> {
        let rows = self.rows.iter().filter(|row| row.direction == Some(direction) && excess(&row.counts) > 0);
        Some((rows.clone().map(|row| row.counts).sum(), rows.max_by_key(|row| excess(&row.counts))?))
    }

    fn has_instruction(&self, matches: impl Fn(&str) -> bool) -> bool {
        let code = &self.counter.code;
        self.rows.iter().any(|row| matches(&code.text(&code.instructions[row.instruction])))
    }

    fn uncoalesced(&self, direction: AccessDirection) -> Option<Waste> {
        let (counts, row) = self.wasteful(direction, |counts| counts.global_sectors - counts.ideal_sectors)?;
        let worst = row.worst.as_ref()?;
        let Counts { global_requests, global_sectors, ideal_sectors, .. } = counts;
        let (pattern, remedy) = match worst.stride.map(i64::unsigned_abs) {
            Some(stride) if stride == u64::from(worst.size) && worst.sector_offset != 0 => (
                format!("from {} past a sector's start", counted(worst.sector_offset, "byte", "bytes")),
                "Start each warp's elements at a multiple of 32 bytes: pad the rows, as cudaMallocPitch does.",
            ),
            Some(stride) if stride > worst.size.into() => (
                format!("with a stride of {} bytes", grouped(stride)),
                if stride <= 2 * SECTOR {
                    "Keep each field in an array of its own, or access the whole element as one aligned vector."
                } else {
                    "Let threadIdx.x run along the fastest index, or pass the data through a tile in shared memory."
                },
            ),
            _ => (
                "at scattered addresses".into(),
                "Order the data or the work so that neighbouring threads use neighbouring elements.",
            ),
        };
        let [actual, ideal] = [global_sectors, ideal_sectors].map(|sectors| ratio(sectors, global_requests));
        Some(Waste {
            kind: "uncoalesced",
            saving: (global_sectors - ideal_sectors) as f64,
            evidence: format!("{} {pattern}: {actual} sectors a request where {ideal} would do", verb(direction)),
            remedy: remedy.into(),
        })
    }

    fn conflicts(&self, direction: AccessDirection) -> Option<Waste> {
        let (counts, row) = self.wasteful(direction, |counts| counts.shared_conflicts)?;
        let worst = row.worst.as_ref()?;
        let Counts { shared_requests, shared_wavefronts, shared_conflicts, .. } = counts;
        let what = worst.variable.as_ref().map_or("shared memory".into(), |name| format!("shared `{name}`"));
        let stride = worst.stride.map(i64::unsigned_abs).filter(|&stride| stride > worst.size.into());
        let [actual, ideal] =
            [shared_wavefronts, shared_wavefronts - shared_conflicts].map(|all| ratio(all, shared_requests));
        // A stride that changes, as in a tree, does not come from the length of a row.
        let is_steady = row.counts.shared_conflicts >= worst.excess * row.counts.shared_requests * 9 / 10;
        let pattern = stride.map(|stride| {
            format!(" at a stride of {}{} bytes", if is_steady { "" } else { "up to " }, grouped(stride))
        });
        Some(Waste {
            kind: "bank-conflicts",
            saving: shared_conflicts as f64,
            evidence: format!(
                "{} {what} with bank conflicts{}: {actual} wavefronts a request where {ideal} would do",
                verb(direction),
                pattern.unwrap_or_default()
            ),
            remedy: match stride {
                Some(SECTOR..) if is_steady => format!("Pad each row of {what} by one element, or swizzle its index."),
                _ => "Index it so that neighbouring threads use neighbouring words.".into(),
            },
        })
    }

    fn divergence(&self) -> Option<Waste> {
        let Counts { divergent_branches, idle_lanes, .. } = self.counts;
        let taken: u64 =
            self.rows.iter().filter(|row| row.counts.divergent_branches > 0).map(|row| row.counts.instructions).sum();
        // Idle lanes waste their part of an instruction, and of the wavefront that it may need.
        let each = 0.25 + 2.0 * self.kernel.shared_requests as f64 / self.kernel.instructions as f64;
        let part = idle_lanes as f64 / (32.0 * self.kernel.instructions as f64);
        (idle_lanes > 0).then(|| Waste {
            kind: "divergence",
            saving: idle_lanes as f64 / 32.0 * each,
            evidence: format!(
                "diverges {} of {} times, which leaves {} of the kernel's lanes idle",
                grouped(divergent_branches),
                grouped(taken),
                percent(part)
            ),
            remedy: "Give the work to neighbouring threads, so that whole warps take one side of the branch.".into(),
        })
    }

    fn contention(&self) -> Option<Waste> {
        let (counts, row) = self.wasteful(AccessDirection::Atomic, |counts| counts.atomic_conflicts)?;
        let Counts { atomic_operations, atomic_conflicts, .. } = counts;
        let addresses = Some(row.atomic_addresses.len()).filter(|&count| count < MAX_ADDRESSES);
        let addresses = addresses.map(|count| format!(" on {}", counted(count as u64, "address", "addresses")));
        Some(Waste {
            kind: "atomic-contention",
            saving: 2.0 * atomic_conflicts as f64,
            evidence: format!(
                "makes {} atomic updates{}: {} lanes of a warp contend for each",
                grouped(atomic_operations),
                addresses.unwrap_or_default(),
                ratio(atomic_operations, atomic_operations - atomic_conflicts)
            ),
            remedy: "Combine the values within the warp or block first, and let one thread make the update.".into(),
        })
    }

    fn local_memory(&self) -> Option<Waste> {
        let Counts { local_requests, local_bytes, .. } = self.counts;
        (local_bytes > 0).then(|| Waste {
            kind: "local-memory",
            saving: local_bytes as f64 / 32.0,
            evidence: format!(
                "moves {} bytes through local memory, in {} requests",
                grouped(local_bytes),
                grouped(local_requests)
            ),
            remedy: "Index a thread's array only by constants, as in an unrolled loop, so that it stays in registers."
                .into(),
        })
    }

    fn barriers(&self) -> Option<Waste> {
        let Counts { instructions, barriers, .. } = *self.kernel;
        (2 * self.counts.barriers > barriers && instructions < SHORT_PHASE * barriers).then(|| Waste {
            kind: "barriers",
            saving: self.counts.barriers as f64,
            evidence: format!(
                "makes warps wait at a barrier {} times: the kernel has one for every {} instructions",
                grouped(self.counts.barriers),
                ratio(instructions, barriers)
            ),
            remedy: "Give each thread more elements between barriers, and combine within a warp by __shfl_down_sync."
                .into(),
        })
    }

    fn shared_operands(&self) -> Option<Waste> {
        let Counts { shared_requests, fp32_flops, fp64_flops, instructions, active_lanes, .. } = self.counts;
        let multiply_adds =
            ((fp32_flops + fp64_flops) as f64 / 2.0 * instructions as f64 / active_lanes.max(1) as f64) as u64;
        let is_bound =
            2 * shared_requests > self.kernel.shared_requests && (1..=shared_requests).contains(&multiply_adds);
        (is_bound && self.has_instruction(|text| text.starts_with("fma."))).then(|| Waste {
            kind: "shared-operands",
            saving: shared_requests as f64 / 2.0,
            evidence: format!(
                "makes {} accesses to shared memory for each multiply-add",
                ratio(shared_requests, multiply_adds)
            ),
            remedy: "Let each thread compute several results, so that it reuses what it loads from registers.".into(),
        })
    }

    fn doubles(&self) -> Option<Waste> {
        let converts = |pair: &str| self.has_instruction(|text| text.starts_with("cvt.") && text.contains(pair));
        (self.counts.fp64_flops > 0 && converts(".f64.f32") && converts(".f32.f64")).then(|| Waste {
            kind: "double-precision",
            saving: self.counts.fp64_flops as f64 / 32.0,
            evidence: format!("turns floats into doubles and back, for {} operations", grouped(self.counts.fp64_flops)),
            remedy: "Write constants as 0.5f, and call sqrtf, expf and the like.".into(),
        })
    }

    fn all_waste(&self) -> impl Iterator<Item = Waste> {
        let directions = [AccessDirection::Read, AccessDirection::Write, AccessDirection::Atomic].into_iter();
        let of_accesses = directions.flat_map(|direction| [self.uncoalesced(direction), self.conflicts(direction)]);
        let others = [
            self.divergence(),
            self.contention(),
            self.local_memory(),
            self.barriers(),
            self.shared_operands(),
            self.doubles(),
        ];
        of_accesses.chain(others).flatten()
    }
}

fn verb(direction: AccessDirection) -> &'static str {
    match direction {
        AccessDirection::Read => "loads",
        AccessDirection::Write => "stores",
        AccessDirection::Atomic => "updates",
    }
}

fn advice(
    kind: &str,
    kernel: Option<&KernelProfile>,
    place: Option<&SourceLine>,
    message: String,
    remedy: &str,
) -> Advice {
    Advice {
        kind: kind.into(),
        kernel: kernel.map(|kernel| kernel.name.clone()),
        variant: kernel.and_then(|kernel| kernel.variant),
        file: place.map(|place| place.file.clone()),
        line: place.map(|place| place.line),
        message,
        remedy: remedy.into(),
        share: None,
    }
}

/// Advises on each source line of a kernel.
pub fn on_lines(kernel: &KernelProfile, counter: &KernelCounter) -> Vec<Advice> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for row in counter.rows.iter().filter(|row| row.counts.instructions > 0) {
        lines.entry(counter.place(row).ok_or(row.instruction)).or_default().push(row);
    }
    let mut all = Vec::new();
    for (key, rows) in lines {
        let name = key.map_or_else(
            |index| format!("`{}`", counter.code.text(&counter.code.instructions[index])),
            SourceLine::to_string,
        );
        let line = CodeLine { counts: rows.iter().map(|row| row.counts).sum(), rows, kernel: &kernel.counts, counter };
        for Waste { kind, saving, evidence, remedy } in line.all_waste() {
            let share = Some((saving / kernel.counts.weight()).min(1.0)).filter(|&share| share >= MIN_SHARE);
            all.extend(share.map(|_| Advice {
                share,
                ..advice(kind, Some(kernel), key.ok(), format!("{name} {evidence}"), &remedy)
            }));
        }
    }
    all
}

/// Advises on the shape of a kernel's launches. `device` is the real GPU that ran them.
pub fn on_launches(kernel: &KernelProfile, device: Option<&DeviceActivity>) -> Option<Advice> {
    let name = kernel.title();
    let blocks = Dim3(kernel.grid).count();
    let occupancy = kernel.occupancy.as_ref()?;
    let advise = |kind, message, remedy| Some(advice(kind, Some(kernel), kernel.defined_at.as_ref(), message, remedy));
    let sms = device.map_or(1, |device| device.sms.into());
    if kernel.counted_launches == 0 {
        return None;
    }
    if 2 * blocks <= sms && kernel.time_ns? / kernel.launches > 4 * SHORT_LAUNCH_NS {
        let message = format!("{name} has {} for {sms} SMs", counted(blocks, "block", "blocks"));
        return advise(
            "small-grid",
            message,
            "Split the work into more blocks, or run other kernels beside it in other streams.",
        );
    }
    if occupancy.fraction >= LOW_OCCUPANCY || blocks <= sms * u64::from(occupancy.blocks_per_sm) {
        return None;
    }
    let (cause, remedy) = match occupancy.limiter {
        OccupancyLimiter::Registers => (
            format!("{} registers a thread", occupancy.registers?),
            "If it waits for memory, cap its registers with __launch_bounds__, or split it.",
        ),
        OccupancyLimiter::SharedMemory => (
            format!("{} bytes of shared memory a block", grouped(occupancy.shared_bytes.into())),
            "If it waits for memory, use smaller tiles or more threads in a block.",
        ),
        OccupancyLimiter::Warps | OccupancyLimiter::Blocks => return None,
    };
    advise(
        "occupancy",
        format!("{name} can fill only {} of an SM's warps, with {cause}", percent(occupancy.fraction)),
        remedy,
    )
}

/// Advises on the host's code. This needs the times from a real GPU.
pub fn on_host(timeline: &Timeline, pageable_copies_ns: u64) -> Vec<Advice> {
    let sum = |kind, part: &str| {
        let totals = timeline.totals.iter().filter(|total| total.kind == kind && total.name.contains(part));
        totals.fold((0, 0), |sum, total| (sum.0 + total.count, sum.1 + total.time_ns.unwrap_or(0)))
    };
    let (launches, running) = sum(SpanKind::Kernel, "");
    let (calls, launching) = sum(SpanKind::Call, "LaunchKernel");
    let mut all = Vec::new();
    if calls >= MANY_LAUNCHES && running < SHORT_LAUNCH_NS * launches && launching > NOTABLE_NS {
        let [each, call] = [running / launches, launching / calls].map(duration);
        let message = format!("{} launches run for {each} each, and each takes the host {call}", grouped(launches));
        all.push(advice("short-launches", None, None, message, "Fuse the kernels, or launch them as a CUDA graph."));
    }
    if pageable_copies_ns > running.max(NOTABLE_NS) {
        let message = format!(
            "Copies of pageable memory take {}, and the kernels {}",
            duration(pageable_copies_ns),
            duration(running)
        );
        let remedy =
            "Keep the data on the GPU, or allocate the host's buffers with cudaMallocHost and overlap the copies.";
        all.push(advice("pageable-copies", None, None, message, remedy));
    }
    all
}
