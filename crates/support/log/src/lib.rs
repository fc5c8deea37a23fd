//! The log that `WARPSTEP_LOG` turns on, in warpstep's own processes and in the agent.
//!
//! The variable holds a `tracing` filter, such as `debug` or `warpstep_agent=debug,warpstep_engine=trace`. While it is
//! unset there is no subscriber, so a log statement costs one load and one branch, and formats nothing.
//!
//! The subscriber also runs inside the user's program: after a `fork`, in exit handlers, and on threads that are
//! exiting. So it takes no lock and has no thread-local state, which rules out `tracing-subscriber`. It shows events
//! and ignores spans.
//!
//! Internal to warpstep: no interface here is stable.

mod filter;
#[cfg_attr(not(target_os = "linux"), path = "plain_stderr.rs")]
mod stderr;

use filter::LogFilter;
use std::fmt::{self, Write};
use std::time::{Duration, UNIX_EPOCH};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Metadata, Subscriber, span};

pub const FILTER_VARIABLE: &str = "WARPSTEP_LOG";

/// Sends this process's log to standard error. Calls after the first change nothing. The error is for the user.
pub fn init() -> Result<(), String> {
    let Some(text) = std::env::var_os(FILTER_VARIABLE).filter(|text| !text.is_empty()) else { return Ok(()) };
    let text = text.to_string_lossy();
    let filter = LogFilter::parse(&text).map_err(|error| {
        format!("{FILTER_VARIABLE}={text} is not a filter ({error}); try `debug` or `warpstep_agent=debug`")
    })?;
    let _ = tracing::subscriber::set_global_default(LineLogger { filter, write: stderr::write });
    Ok(())
}

/// Writes one line for each event that passes the filter.
struct LineLogger {
    filter: LogFilter,
    write: fn(&str),
}

impl Subscriber for LineLogger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= self.filter.level_for(metadata.target())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.filter.max_level())
    }

    fn event(&self, event: &Event<'_>) {
        let metadata = event.metadata();
        let time = time_of_day(UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut line = format!("{time} {} [{}] {}:", metadata.level(), std::process::id(), metadata.target());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        line.push('\n');
        (self.write)(&line);
    }

    // `enabled` refuses every span, so `tracing` calls none of these.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Formats a Unix time as the time of day in UTC, so that the lines of several processes can be compared.
fn time_of_day(time: Duration) -> String {
    let seconds = time.as_secs();
    format!("{:02}:{:02}:{:02}.{:06}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, time.subsec_micros())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;

    #[test]
    fn an_event_that_passes_the_filter_is_one_line_with_its_fields() {
        static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let filter = LogFilter::parse("warpstep_log=debug").unwrap();
        let logger = LineLogger { filter, write: |line| LINES.lock().unwrap().push(line.into()) };
        tracing::subscriber::with_default(logger, || {
            tracing::debug!(bytes = 4, "copied {}", "twice");
            tracing::trace!("too detailed");
            tracing::error!(target: "warpstep_engine", "another crate");
        });
        let lines = LINES.lock().unwrap();
        let without_time: Vec<_> = lines.iter().map(|line| line.split_once(' ').unwrap().1).collect();
        let expected = format!("DEBUG [{}] warpstep_log::tests: copied twice bytes=4\n", std::process::id());
        assert_eq!(without_time, [expected]);
    }

    #[test]
    fn times_are_utc() {
        // One billion seconds after the epoch was 2001-09-09 01:46:40 UTC.
        assert_eq!(time_of_day(Duration::new(1_000_000_000, 42_000)), "01:46:40.000042");
    }
}
