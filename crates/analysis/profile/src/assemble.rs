//! Assembles a profile from the virtual GPU's counts and the program's activity log.

use crate::activity::{Activity, ProcessSpan};
use crate::counter::KernelCounter;
use crate::counts::Counts;
use crate::data::{InstructionCounts, KernelProfile, LineCounts, Profile, ProfiledGpu, SpanKind, VERSION};
use crate::format::{duration, name_list};
use crate::launches::{self, KernelIdentity, KernelLaunches};
use crate::store::{CountStore, KernelCounts, thread_count};
use crate::{advice, occupancy, roofline, timeline};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::activity::{ActivityLabel, ActivityTrack, CopyMemoryKind, KernelActivity};
use warpstep_symbols::demangle;

fn add_counts(kernel: &mut KernelProfile, entry: &KernelCounts, counter: &KernelCounter) {
    let mut rows: Vec<_> = counter.rows.iter().filter(|row| row.counts.instructions > 0).collect();
    rows.sort_by_key(|row| (row.instruction, counter.place(row)));
    let mut lines = BTreeMap::<_, Counts>::new();
    for row in rows {
        let instruction = &counter.code.instructions[row.instruction];
        let place = counter.place(row);
        place.into_iter().for_each(|place| *lines.entry(place).or_default() += row.counts);
        kernel.counts += row.counts;
        kernel.ptx.push(InstructionCounts {
            function: demangle(counter.code.function_name(instruction)),
            index: instruction.index,
            text: counter.code.text(instruction),
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line),
            counts: row.counts,
        });
    }
    kernel.lines = lines.into_iter().map(|(place, counts)| LineCounts { place: place.clone(), counts }).collect();
    kernel.defined_at = counter.code.instructions.iter().find_map(|instruction| instruction.place.clone());
    kernel.counted_launches = entry.counted_launches;
    kernel.counted_threads = entry.counted_threads;
    kernel.sample = Some(counter.blocks).filter(|sample| sample.blocks < sample.of);
}

/// The total time of some launches, or `None` if one of them has no time.
fn time_of(launches: &[(&ProcessSpan, &KernelActivity)]) -> Option<u64> {
    launches.iter().map(|(event, _)| event.is_timed().then(|| event.duration())).sum()
}

fn time_of_pageable_copies(activity: &Activity) -> u64 {
    let is_pageable = |event: &&ProcessSpan| {
        matches!(
            activity.label(event),
            ActivityLabel::Copy { from: CopyMemoryKind::Pageable, .. }
                | ActivityLabel::Copy { to: CopyMemoryKind::Pageable, .. }
        )
    };
    activity.events.iter().filter(is_pageable).map(ProcessSpan::duration).sum()
}

/// Returns `None` unless a launch of the kernel has been counted.
fn with_counter(entry: &KernelCounts) -> Option<(&KernelCounts, &KernelCounter)> {
    Some((entry, entry.counter.as_deref().filter(|_| entry.counted_launches > 0)?))
}

/// The notes that say what the counts cannot show.
fn caveats(counted: &[(&KernelCounts, &KernelCounter)], target: ProfiledGpu) -> Vec<String> {
    let note = |applies: &dyn Fn(&KernelCounts, &KernelCounter) -> bool, text: &str| {
        let kernels = counted.iter().filter(|(entry, counter)| applies(entry, counter));
        let names: Vec<_> = kernels.map(|(entry, _)| &*entry.name).collect();
        (!names.is_empty()).then(|| text.replace("{}", &name_list(names)))
    };
    let lacks_lines = |counter: &KernelCounter| counter.code.instructions.iter().all(|it| it.place.is_none());
    let mut notes = vec![
        note(
            &|_, counter| lacks_lines(counter) && counter.code.is_shader(),
            "There are no source lines for {}, so counts are by SPIR-V instruction. Compile with -g.",
        ),
        note(
            &|_, counter| lacks_lines(counter) && !counter.code.is_shader(),
            "There are no source lines for {}, so counts are by PTX instruction. Build with -lineinfo, and \
             with an -arch that keeps the PTX, such as sm_90 and unlike native.",
        ),
        note(
            &|_, counter| counter.code.is_unoptimised(),
            "The code of {} is not optimised, because of -G. Build with -lineinfo instead, to count what you ship.",
        ),
    ];
    if !counted.is_empty() && counted.iter().all(|(_, counter)| counter.code.is_shader()) {
        notes.push(Some("The virtual GPU counts SPIR-V instructions, which a driver would optimise further.".into()));
    } else if target == ProfiledGpu::Virtual {
        let archs: BTreeSet<_> = counted.iter().filter_map(|(entry, _)| Some(format!("sm_{}", entry.arch?))).collect();
        let archs = archs.into_iter().collect::<Vec<_>>().join(" and ");
        let registers =
            if archs.is_empty() { archs } else { format!(", with the registers of the machine code for {archs}") };
        notes.push(Some(format!("The virtual GPU gives counts, not times. Occupancy is that of an H100{registers}.")));
    }
    notes.into_iter().flatten().collect()
}

impl Profile {
    /// The caller fills in the command, its exit code and the sources.
    pub fn new(target: ProfiledGpu, mut activity: Activity, store: &mut CountStore) -> Profile {
        if target == ProfiledGpu::Virtual {
            activity.add_virtual_gpu_work(std::mem::take(&mut store.work));
        }
        activity.finish();
        let counted: Vec<_> = store.entries.iter().filter_map(with_counter).collect();
        let captures = activity.events.iter().filter(|event| *activity.label(event) == ActivityLabel::Capture);
        let captured: FxHashSet<_> = captures.filter_map(ProcessSpan::link).collect();
        let is_timed = target == ProfiledGpu::Gpu;
        let virtual_gpu = occupancy::virtual_gpu();

        let mut kernels = Vec::new();
        let mut advised = Vec::new();
        let mut unidentified = Vec::new();
        for KernelLaunches { identity, variant, all: launches } in launches::by_kernel(&activity, store) {
            let picked: Vec<_> = launches
                .iter()
                .filter(|(event, _)| event.link().is_some_and(|link| captured.contains(&link)))
                .copied()
                .collect();
            let (event, mut shape) = *picked.first().unwrap_or(&launches[0]);
            let counts =
                if let KernelIdentity::Counted(index) = identity { with_counter(&store.entries[index]) } else { None };
            let device = match event.span.place {
                ActivityTrack::Stream { device, .. } if is_timed => activity.devices.get(&device),
                _ => Some(&virtual_gpu),
            };
            // Occupancy and advice are about CUDA on NVIDIA's GPUs.
            let is_shader = counts.is_some_and(|(_, counter)| counter.code.is_shader());
            let device = device.filter(|_| !is_shader);
            if let (Some((entry, _)), false) = (counts, is_timed) {
                shape = &entry.shape;
            }
            let mut kernel = KernelProfile {
                name: demangle(&shape.mangled_name),
                mangled_name: shape.mangled_name.clone(),
                variant,
                launches: launches.len() as u64,
                threads: launches.iter().map(|(_, shape)| thread_count(shape)).fold(0, u64::saturating_add),
                time_ns: time_of(&launches).filter(|_| is_timed),
                grid: shape.grid,
                block: shape.block,
                occupancy: device.map(|device| occupancy::compute(shape, device)),
                ..KernelProfile::default()
            };
            if matches!(identity, KernelIdentity::Registers(_)) && variant.is_some() {
                unidentified.push(kernel.title());
            }
            counts.into_iter().for_each(|(entry, counter)| add_counts(&mut kernel, entry, counter));
            // Counts and times must be of the very same launches.
            if !picked.is_empty() && picked.len() as u64 == kernel.counted_launches {
                kernel.roofline =
                    time_of(&picked).zip(device).map(|(time, device)| roofline::compute(&kernel.counts, time, device));
            }
            let weight = kernel.time_ns.map_or_else(|| kernel.projected().weight(), |time| time as f64);
            let on_lines = counts.map(|(_, counter)| advice::on_lines(&kernel, counter));
            let all = on_lines.into_iter().flatten().chain(advice::on_launches(&kernel, device.filter(|_| is_timed)));
            advised.extend(
                all.filter(|_| !is_shader).map(|advice| ((advice.share.unwrap_or(0.0) * weight, weight), advice)),
            );
            kernels.push((weight, kernel));
        }
        kernels.sort_by(|a, b| b.0.total_cmp(&a.0));
        advised.sort_by(|(a, _), (b, _)| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));

        let mut notes = caveats(&counted, target);
        notes.extend((!store.too_new.is_empty()).then(|| {
            format!(
                "The PTX of {} is for a newer GPU, so it is not the code that ran.",
                name_list(store.too_new.iter().map(String::as_str))
            )
        }));
        notes.extend((!unidentified.is_empty()).then(|| {
            format!(
                "Only the name and the number of registers are known of {}, so each may stand for several kernels.",
                name_list(unidentified.iter().map(String::as_str))
            )
        }));
        notes.extend(store.notes.iter().chain(&activity.notes).cloned());
        let timeline = timeline::lay_out(&activity, is_timed, &mut notes);
        let capture_time =
            timeline.totals.iter().find(|total| total.kind == SpanKind::Capture).and_then(|total| total.time_ns);
        notes.extend(capture_time.map(duration).map(|time| {
            format!(
                "Capturing launches held the program up for {time}, which ranges include. --timeline-only avoids it."
            )
        }));
        let pageable_copies_ns = if is_timed { time_of_pageable_copies(&activity) } else { 0 };
        Profile {
            version: VERSION,
            command: Vec::new(),
            target,
            exit_code: None,
            kernels: kernels.into_iter().map(|(_, kernel)| kernel).collect(),
            advice: advised
                .into_iter()
                .map(|(_, advice)| advice)
                .chain(advice::on_host(&timeline, pageable_copies_ns))
                .collect(),
            notes,
            sources: BTreeMap::new(),
            timeline,
            devices: activity.devices.into_values().collect(),
            problems: activity.problems.into_iter().collect(),
        }
    }
}
