//! The `rewind` command: moves the launch at which a real GPU has stopped to the virtual GPU, and runs it to the same
//! thread and line there, so that the user can go backwards from it.

use super::Session;
use crate::error::{Result, refuse};
use crate::listener::FrontEndListener;
use std::collections::BTreeSet;
use std::mem::{replace, take};
use warpstep_gpu_interface::{Dim3, GpuKind, ThreadCoordinates};
use warpstep_protocol::{BreakpointChange, BreakpointRequest, LocationSpec, Motion, SourceLine, Stop, StopReason};

/// A launch that was captured on a real GPU, as a session on the virtual GPU that has not started.
pub struct CapturedLaunch {
    pub session: Session,
    pub grid: Dim3,
    pub block: Dim3,
}

/// Returns the latest launch that was captured.
pub type Rewinder = Box<dyn FnMut() -> Result<CapturedLaunch>>;

/// The names and values of a frame's integer variables. Addresses and rounding differ between the GPUs; these do not.
type IntegerVariables = BTreeSet<(String, i128)>;

/// A stop on the virtual GPU, and a remark that says how it relates to the stop on the real one.
type FoundStop = (Stop, &'static str);

/// Returns a breakpoint condition that holds for one thread.
fn condition_for(ThreadCoordinates { block, thread }: ThreadCoordinates) -> String {
    let coordinates = [("blockIdx", block), ("threadIdx", thread)].into_iter().flat_map(|(name, index)| {
        ["x", "y", "z"].into_iter().zip(index.0).map(move |(axis, value)| format!("{name}.{axis} == {value}"))
    });
    coordinates.collect::<Vec<_>>().join(" && ")
}

/// Counts the variables that have a value on both GPUs, and not the same one.
fn count_differences(on_virtual: &IntegerVariables, on_real: &IntegerVariables) -> usize {
    on_virtual.difference(on_real).filter(|(name, _)| on_real.iter().any(|(known, _)| known == name)).count()
}

impl Session {
    pub fn rewind(&mut self) -> Result<Stop> {
        if self.kind() == GpuKind::Virtual {
            return refuse("This is the virtual GPU already: `watch` and `reverse-next` work here.");
        }
        let launches = self.inferior.gpu.get()?.launches().to_vec();
        let thread = self.focus().ok().map(|focus| focus.thread);
        let has_faulted = self.inferior.gpu.has_faulted;
        let integers = self.integer_variables();
        let line = self.frame().ok().and_then(|frame| frame.site.line).filter(|_| self.selection.host.is_none());
        let Some(rewinder) = &mut self.rewinder else {
            return refuse("Only a program that `warpstep debug` starts can be rewound.");
        };
        let CapturedLaunch { session, grid, block } = rewinder()?;
        if launches.iter().any(|launch| (launch.grid, launch.block) != (grid, block)) {
            return refuse("The launch that is running is not the one that was captured.");
        }
        self.kill()?;
        self.rewinder = None;
        let bindings = replace(&mut self.inferior, session.inferior).breakpoints;

        // The search runs without messages, and without the user's breakpoints and settings.
        let table = take(&mut self.breakpoints);
        let listener = replace(&mut self.listener, FrontEndListener::silent());
        let settings = take(&mut self.settings);
        self.settings.history_limit = settings.history_limit;
        let found = self.find_same_stop(thread.zip(line), has_faulted, &integers);
        self.inferior.gpu.connection.iter_mut().for_each(|gpu| gpu.set_breakpoints(&[]));
        self.inferior.breakpoints = bindings;
        self.breakpoints = table;
        self.listener = listener;
        self.settings = settings;
        self.controller().bind_newest_module();

        let (mut stop, remark) = found?;
        self.listener.notice(format!("the launch is now on the virtual GPU, and the program has ended; {remark}"));
        if let StopReason::Breakpoints(_) = stop.reason {
            stop.reason = StopReason::Step;
            self.inferior.history.present_reason = StopReason::Step;
        }
        Ok(Stop { new_focus: self.focus().ok(), is_in_new_function: true, narrows_breakpoints: false, ..stop })
    }

    fn integer_variables(&self) -> IntegerVariables {
        let variables = [true, false].into_iter().flat_map(|parameters| self.variables(parameters)).flatten();
        variables.filter_map(|variable| Some((variable.name, variable.value.parse().ok()?))).collect()
    }

    /// Runs the launch to its fault or to the thread's line. If it gets to neither, it stops at its start.
    fn find_same_stop(
        &mut self,
        place: Option<(ThreadCoordinates, SourceLine)>,
        has_faulted: bool,
        integers: &IntegerVariables,
    ) -> Result<FoundStop> {
        if has_faulted && let stop @ Stop { reason: StopReason::Fault(_), .. } = self.start(None)? {
            return Ok((stop, "it faults there too"));
        }
        if let Some((thread, line)) = place.filter(|_| !has_faulted)
            && let Some(found) = self.find_pass(thread, line, integers)?
        {
            return Ok(found);
        }
        self.delete_all_breakpoints();
        self.settings.breaks_on_launch = true;
        let remark = if has_faulted {
            "it does not fault there, so this is its start"
        } else {
            "the thread's line is not reached there, so this is its start"
        };
        Ok((self.start(None)?, remark))
    }

    /// A thread may pass a line many times. This finds the first pass at which its integers agree best.
    fn find_pass(
        &mut self,
        thread: ThreadCoordinates,
        line: SourceLine,
        integers: &IntegerVariables,
    ) -> Result<Option<FoundStop>> {
        let location = LocationSpec::Line { file: Some(line.file), number: line.number };
        let request = BreakpointRequest { condition: Some(condition_for(thread)), ..BreakpointRequest::at(location) };
        let number = self.add_breakpoint(request)?.number;
        let mut stop = self.start(None)?;
        let mut differences = Vec::new();
        while let StopReason::Breakpoints(_) = stop.reason {
            let count = count_differences(&self.integer_variables(), integers);
            if count == 0 {
                return Ok(Some((stop, "this is the same thread, at the first pass where its integers are the same")));
            }
            differences.push(count);
            stop = self.proceed(Motion::Continue)?;
        }
        match (&stop.reason, (0..differences.len()).min_by_key(|&pass| differences[pass])) {
            (StopReason::Interrupted, _) => Ok(Some((stop, "it was interrupted on its way"))),
            (StopReason::Fault(_), None) => Ok(Some((stop, "it faults there before the thread gets as far"))),
            (_, None) => Ok(None),
            (_, Some(pass)) => {
                self.change_breakpoint(number, BreakpointChange::Ignore(pass as u64))?;
                Ok(Some((self.start(None)?, "this is the same thread, at the pass where its integers differ least")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_one_gpu_cannot_read_is_no_difference() {
        let set = |pairs: &[(&str, i128)]| pairs.iter().map(|&(name, value)| (name.into(), value)).collect();
        let on_real = set(&[("i", 3), ("n", 8)]);
        assert_eq!(count_differences(&set(&[("i", 3), ("k", 1)]), &on_real), 0);
        assert_eq!(count_differences(&set(&[("i", 2), ("n", 8)]), &on_real), 1);
    }
}
