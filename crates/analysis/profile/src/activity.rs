//! Reads the activity log, to which each of the program's processes appends batches of calls, ranges and GPU work, and
//! merges them into one list of spans.

use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use warpstep_agent_protocol::activity::{
    ActivityBatch, ActivityLabel, ActivityRecord, ActivitySpan, ActivityTrack, DeviceActivity,
};
use warpstep_agent_protocol::wire;

/// A span of a process. Its label is an index into [`Activity::labels`].
#[derive(Clone, Copy)]
pub(crate) struct ProcessSpan {
    pub process: u32,
    pub span: ActivitySpan,
}

#[derive(Default)]
pub struct Activity {
    pub(crate) labels: Vec<ActivityLabel>,
    pub(crate) events: Vec<ProcessSpan>,
    /// CUPTI gives no times for work that had not ended, and after a fault for some that had.
    pub(crate) untimed: Vec<ProcessSpan>,
    pub(crate) devices: BTreeMap<u32, DeviceActivity>,
    pub(crate) problems: BTreeSet<String>,
    pub(crate) notes: Vec<String>,
    /// On a real GPU, the digest of the module whose kernel each call launched. The keys are from
    /// [`ProcessSpan::link`].
    pub(crate) launched: FxHashMap<(u32, u32), u64>,
    /// On a real GPU, the digests of the modules from which the program has used each kernel, by its mangled name.
    pub(crate) modules: FxHashMap<String, BTreeSet<u64>>,
    /// The index of each label in `labels`.
    numbers: FxHashMap<ActivityLabel, u32>,
    /// The NVTX ranges that have not been closed, by their process and id.
    open: BTreeMap<(u32, u64), ActivitySpan>,
    /// The processes that may still have had records in a buffer.
    unflushed: BTreeSet<u32>,
}

impl ProcessSpan {
    pub fn is_timed(&self) -> bool {
        (1..=self.span.end).contains(&self.span.start)
    }

    pub fn duration(&self) -> u64 {
        self.span.end - self.span.start
    }

    /// The number that links a call to its work, together with the process, since each process has its own numbers.
    pub fn link(&self) -> Option<(u32, u32)> {
        (self.span.link != 0).then_some((self.process, self.span.link))
    }
}

impl Activity {
    /// Reads the log up to its end, or up to a batch that was cut off.
    pub fn read(mut file: impl BufRead) -> Activity {
        let mut activity = Activity::default();
        while file.fill_buf().is_ok_and(|rest| !rest.is_empty()) {
            let Ok(batch) = wire::read(&mut file) else {
                activity.problems.insert("the end of the timeline was not written".into());
                break;
            };
            activity.add(batch);
        }
        activity
    }

    fn add(&mut self, ActivityBatch { process, labels, records }: ActivityBatch) {
        let mut number = |label: ActivityLabel| {
            *self.numbers.entry(label).or_insert_with_key(|label| {
                self.labels.push(label.clone());
                self.labels.len() as u32 - 1
            })
        };
        let numbers: FxHashMap<_, _> =
            labels.into_iter().map(|(label, number_in_batch)| (number_in_batch, number(label))).collect();
        let renumbered = |span: ActivitySpan| Some(ActivitySpan { label: *numbers.get(&span.label)?, ..span });
        for record in records {
            match record {
                ActivityRecord::Span(span) if !(ProcessSpan { process, span }).is_timed() => {
                    self.untimed.extend(renumbered(span).map(|span| ProcessSpan { process, span }));
                    self.problems.insert(
                        "some of the GPU's work has no time, since it had not ended or a kernel faulted".into(),
                    );
                }
                ActivityRecord::Span(span) => {
                    self.events.extend(renumbered(span).map(|span| ProcessSpan { process, span }))
                }
                ActivityRecord::Opened { range, span } => {
                    self.open.extend(renumbered(span).map(|span| ((process, range), span)))
                }
                ActivityRecord::Closed { range, end } => {
                    let opened = self.open.remove(&(process, range));
                    self.events.extend(
                        opened.map(|span| ProcessSpan {
                            process,
                            span: ActivitySpan { end: end.max(span.start), ..span },
                        }),
                    );
                }
                ActivityRecord::Device(device) => _ = self.devices.entry(device.id).or_insert(device),
                ActivityRecord::Buffering => _ = self.unflushed.insert(process),
                ActivityRecord::Flushed => _ = self.unflushed.remove(&process),
                ActivityRecord::Problem(problem) => _ = self.problems.insert(problem),
                ActivityRecord::Kernel { mangled_name, module } => {
                    self.modules.entry(mangled_name).or_default().insert(module);
                }
                ActivityRecord::Launched { link, module } => _ = self.launched.insert((process, link), module),
            }
        }
    }

    /// The architecture of the newest real GPU, such as 90.
    pub fn arch(&self) -> Option<u32> {
        self.devices.values().map(|device| 10 * device.capability[0] + device.capability[1]).max()
    }

    pub(crate) fn label(&self, event: &ProcessSpan) -> &ActivityLabel {
        &self.labels[event.span.label as usize]
    }

    /// Adds the work that the virtual GPU has done. It is linked to the calls only if there is just one process.
    pub(crate) fn add_virtual_gpu_work(&mut self, work: Vec<ActivityBatch>) {
        let callers = self.events.iter().filter(|event| matches!(self.label(event), ActivityLabel::Call(_)));
        let callers: BTreeSet<_> = callers.map(|event| event.process).collect();
        let only = callers.first().filter(|_| callers.len() == 1 && work.len() == 1);
        for (batch, number) in work.into_iter().zip(0..) {
            self.add(ActivityBatch { process: only.copied().unwrap_or(number), ..batch });
        }
    }

    /// Closes the ranges that are still open, and sorts the spans by their start.
    pub(crate) fn finish(&mut self) {
        let last = self.events.iter().map(|event| event.span.end).max().unwrap_or(0);
        for ((process, _), span) in std::mem::take(&mut self.open) {
            self.events.push(ProcessSpan { process, span: ActivitySpan { end: last.max(span.start), ..span } });
        }
        self.events.sort_by_key(|event| (event.span.start, std::cmp::Reverse(event.span.end)));
        self.notes.extend(self.unflushed.iter().map(|process| {
            format!("Process {process} ended without its exit handlers, so its last second may be missing.")
        }));
        self.hide_own_calls();
    }

    /// Leaves out the calls and copies that warpstep made itself.
    fn hide_own_calls(&mut self) {
        let captures: Vec<ProcessSpan> =
            self.events.iter().filter(|event| *self.label(event) == ActivityLabel::Capture).copied().collect();
        let capture_around = |event: &ProcessSpan| {
            let before = &captures[..captures.partition_point(|capture| capture.span.start <= event.span.start)];
            before
                .last()
                .filter(|capture| capture.process == event.process && event.span.end <= capture.span.end)
                .copied()
        };
        let mut events = std::mem::take(&mut self.events);
        events.retain(|event| {
            !(matches!(self.label(event), ActivityLabel::Call(_))
                && capture_around(event).is_some_and(|capture| capture.span.place == event.span.place))
        });
        let may_copy = |event: &&ProcessSpan| matches!(self.label(event), ActivityLabel::Call(name) if name.contains("Mem") || name.contains("Graph"));
        let programs_copies: FxHashSet<_> = events.iter().filter(may_copy).filter_map(ProcessSpan::link).collect();
        events.retain(|event| {
            let is_copy = matches!(
                (self.label(event), event.span.place),
                (ActivityLabel::Copy { .. }, ActivityTrack::Stream { .. })
            );
            !is_copy
                || capture_around(event).is_none()
                || event.link().is_some_and(|link| programs_copies.contains(&link))
        });
        self.events = events;
    }
}
