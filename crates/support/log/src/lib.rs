//! The log that `WARPSTEP_LOG` turns on, in warpstep's own processes and in the agent.
//!
//! The variable holds a `tracing` filter, such as `debug` or `warpstep_agent=debug,warpstep_engine=trace`. While it is
//! unset there is no subscriber, so a log statement costs one load and one branch, and formats nothing.
//!
//! Internal to warpstep: no interface here is stable.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

pub const FILTER_VARIABLE: &str = "WARPSTEP_LOG";

/// Sends this process's log to standard error. Calls after the first change nothing. The error is for the user.
pub fn init() -> Result<(), String> {
    let Some(filter) = std::env::var_os(FILTER_VARIABLE).filter(|filter| !filter.is_empty()) else { return Ok(()) };
    let filter = filter.to_string_lossy();
    let targets: Targets = filter.parse().map_err(|error| {
        format!("{FILTER_VARIABLE}={filter} is not a filter ({error}); try `debug` or `warpstep_agent=debug`")
    })?;
    let lines = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(targets));
    Ok(())
}
