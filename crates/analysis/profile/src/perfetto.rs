//! Writes the timeline in the Trace Event Format, which Perfetto and `chrome://tracing` open.

use crate::data::{Profile, ProfiledGpu, SpanKind, TrackSpan};
use rustc_hash::FxHashSet;
use serde_json::json;

impl Profile {
    pub fn to_perfetto(&self) -> String {
        let labels = &self.timeline.labels;
        let tracks = &self.timeline.tracks;
        let is_work =
            |span: &TrackSpan| matches!(labels[span.label].kind, SpanKind::Kernel | SpanKind::Copy) && span.link != 0;
        let linked: FxHashSet<_> =
            tracks.iter().flat_map(|track| &track.spans).filter(|span| is_work(span)).map(|span| span.link).collect();
        let caveat = if self.target == ProfiledGpu::Virtual { " (virtual GPU: times are the emulator's)" } else { "" };
        let title = format!("{}{caveat}", self.command.join(" "));
        let mut text = format!(
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}",
            json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": title}})
        );
        let mut add = |event: serde_json::Value| text += &format!(",\n{event}");
        // Perfetto takes a thread with the process's number for the main one.
        for (track, row) in tracks.iter().zip(2..) {
            add(json!({"ph": "M", "pid": 1, "tid": row, "name": "thread_name", "args": {"name": track.name}}));
            add(json!({"ph": "M", "pid": 1, "tid": row, "name": "thread_sort_index", "args": {"sort_index": row}}));
            for span @ &TrackSpan { label, start_ns, duration_ns, link } in &track.spans {
                let label = &labels[label];
                let [start, duration] = [start_ns, duration_ns].map(|time| time as f64 / 1e3);
                let mut event = json!({"ph": "X", "pid": 1, "tid": row, "ts": start, "dur": duration, "name": label.name, "cat": label.kind});
                if !label.detail.is_empty() {
                    event["args"] = json!({"detail": label.detail});
                }
                if label.kind != SpanKind::Capture && linked.contains(&link) {
                    event["bind_id"] = format!("{link:#x}").into();
                    event[if is_work(span) { "flow_in" } else { "flow_out" }] = true.into();
                }
                add(event);
            }
        }
        text + "\n]}\n"
    }
}
