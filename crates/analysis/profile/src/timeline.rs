//! Lays the program's activity out in the rows of a timeline, and adds up its totals.

use crate::activity::{Activity, ProcessSpan};
use crate::data::{SpanKind, SpanLabel, Timeline, TimelineTotal, Track, TrackSpan};
use crate::format;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use warpstep_agent_protocol::activity::{ActivityLabel, ActivityTrack, CopyMemoryKind};
use warpstep_symbols::demangle;

/// The most spans that one thread or stream shows at one moment.
const MAX_ROWS: usize = 32;

fn memory_name(end: CopyMemoryKind) -> &'static str {
    match end {
        CopyMemoryKind::Pageable => "pageable host",
        CopyMemoryKind::Pinned => "pinned host",
        CopyMemoryKind::Device => "device",
        CopyMemoryKind::Managed => "managed",
        CopyMemoryKind::Unknown => "unknown",
    }
}

fn describe(label: &ActivityLabel) -> SpanLabel {
    let size = |bytes: u64| format::counted(bytes, "byte", "bytes");
    let (kind, name, detail) = match *label {
        ActivityLabel::Call(ref name) => (SpanKind::Call, name.clone(), String::new()),
        ActivityLabel::Range(ref name) => (SpanKind::Range, name.clone(), String::new()),
        ActivityLabel::Kernel(ref shape) => {
            (SpanKind::Kernel, demangle(&shape.mangled_name), format::configuration(shape.grid, shape.block))
        }
        ActivityLabel::Copy { from, to, bytes } => {
            (SpanKind::Copy, format!("{} to {}", memory_name(from), memory_name(to)), size(bytes))
        }
        ActivityLabel::Fill { bytes } => (SpanKind::Copy, "memset".into(), size(bytes)),
        ActivityLabel::Operation(ref name) => (SpanKind::Kernel, name.clone(), "computed on the CPU".into()),
        ActivityLabel::Capture => (SpanKind::Capture, "warpstep captures the launch".into(), String::new()),
    };
    SpanLabel { kind, name, detail }
}

/// Projects each NVTX range onto the streams that its calls gave work to. The new span runs from the start of that
/// work to its end.
fn ranges_on_streams(activity: &Activity) -> Vec<ProcessSpan> {
    let mut calls = FxHashMap::<_, Vec<&ProcessSpan>>::default();
    let mut work = FxHashMap::<_, Vec<&ProcessSpan>>::default();
    let ranges: Vec<_> =
        activity.events.iter().filter(|event| matches!(activity.label(event), ActivityLabel::Range(_))).collect();
    for event in activity.events.iter().filter(|event| !ranges.is_empty() && event.link().is_some()) {
        match event.span.place {
            ActivityTrack::Thread(_) => calls.entry((event.process, event.span.place)).or_default().push(event),
            ActivityTrack::Stream { .. } => work.entry(event.link()).or_default().push(event),
        }
    }
    let mut projected = Vec::new();
    for range in ranges {
        let calls = calls.get(&(range.process, range.span.place)).map_or(&[][..], Vec::as_slice);
        let from = calls.partition_point(|call| call.span.start < range.span.start);
        let within = calls[from..].iter().take_while(|call| call.span.start < range.span.end);
        let mut streams = BTreeMap::new();
        for &&ProcessSpan { span, .. } in within.filter_map(|call| work.get(&call.link())).flatten() {
            let [start, end] = streams.entry(span.place).or_insert([span.start, span.end]);
            (*start, *end) = (span.start.min(*start), span.end.max(*end));
        }
        projected.extend(streams.into_iter().map(|(place, [start, end])| ProcessSpan {
            span: warpstep_agent_protocol::activity::ActivitySpan { place, start, end, ..range.span },
            ..*range
        }));
    }
    projected.sort_by_key(|event| (event.span.start, std::cmp::Reverse(event.span.end)));
    projected
}

fn totals(activity: &Activity, labels: &[SpanLabel], is_timed: bool) -> Vec<TimelineTotal> {
    let mut capture_times = FxHashMap::<_, u64>::default();
    for event in activity.events.iter().filter(|event| *activity.label(event) == ActivityLabel::Capture) {
        *capture_times.entry(event.link()).or_default() += event.duration();
    }
    let mut sums = BTreeMap::<_, [u64; 3]>::new();
    for event in &activity.events {
        let label = &labels[event.span.label as usize];
        let [count, total_bytes, time] = sums.entry((label.kind, &label.name)).or_default();
        let capture_time = capture_times.get(&event.link()).filter(|_| label.kind == SpanKind::Call);
        *count += 1;
        *time += event.duration().saturating_sub(capture_time.copied().unwrap_or(0));
        if let ActivityLabel::Copy { bytes, .. } | ActivityLabel::Fill { bytes } = activity.label(event) {
            *total_bytes += bytes;
        }
    }
    let total = |((kind, name), [count, bytes, time]): ((SpanKind, &String), [u64; 3])| TimelineTotal {
        kind,
        name: name.clone(),
        count,
        bytes,
        time_ns: is_timed.then_some(time),
    };
    let mut totals: Vec<_> = sums.into_iter().map(total).collect();
    totals.sort_by_key(|total| (total.kind, std::cmp::Reverse((total.time_ns, total.bytes, total.count))));
    totals
}

/// [`Activity::finish`] must have been called.
pub fn lay_out(activity: &Activity, is_timed: bool, notes: &mut Vec<String>) -> Timeline {
    let labels: Vec<_> = activity.labels.iter().map(describe).collect();
    let origin = activity.events.first().map_or(0, |event| event.span.start);
    let mut groups = BTreeMap::<_, Vec<Vec<TrackSpan>>>::new();
    let mut links = FxHashMap::default();
    let mut left_out = 0;
    for event in activity.events.iter().chain(&ranges_on_streams(activity)) {
        let label = event.span.label as usize;
        let start = event.span.start - origin;
        let next = links.len() as u64 + 1;
        let link = event.link().map_or(0, |link| *links.entry(link).or_insert(next));
        let span = TrackSpan { label, start_ns: start, duration_ns: event.duration(), link };
        let rows = groups.entry((event.process, event.span.place, labels[label].kind != SpanKind::Range)).or_default();
        match rows.iter().position(|row| row.last().is_some_and(|last| last.start_ns + last.duration_ns <= start)) {
            Some(row) => rows[row].push(span),
            None if rows.len() < MAX_ROWS => rows.push(vec![span]),
            None => left_out += 1,
        }
    }
    if left_out > 0 {
        notes.push(format!("The timeline leaves out {left_out} spans that overlap {MAX_ROWS} others."));
    }
    let has_several_processes = groups.keys().map(|key| key.0).collect::<BTreeSet<_>>().len() > 1;
    let mut tracks = Vec::new();
    for ((process, place, is_work), rows) in groups {
        let process = if has_several_processes { format!("process {process}, ") } else { String::new() };
        let place = match place {
            ActivityTrack::Thread(thread) => format!("thread {thread}"),
            ActivityTrack::Stream { device, stream } => format!("GPU {device}, stream {stream}"),
        };
        let name = format!("{process}{place}{}", if is_work { "" } else { ", NVTX" });
        tracks.extend(rows.into_iter().map(|spans| Track { name: name.clone(), spans }));
    }
    let duration_ns = activity.events.iter().map(|event| event.span.end - origin).max().unwrap_or(0);
    Timeline { duration_ns, totals: totals(activity, &labels, is_timed), labels, tracks }
}
