//! Carries the launch at which a real GPU has stopped to the virtual one, and runs it to the same place.

use crate::data::{BreakpointChange, BreakpointRequest, Location, Message, Motion, Reason, Settings, SourceLine, Stop};
use crate::{Result, Session, refuse};
use std::collections::BTreeSet;
use warpstep_gpu_interface::{Dim3, Kind, Thread};

/// A captured launch, as a session on the virtual GPU that has not started.
pub struct Captured {
    pub session: Session,
    pub grid: Dim3,
    pub block: Dim3,
}

pub type Rewinder = Box<dyn FnMut() -> Result<Captured>>;

/// Names and values.
type Counters = BTreeSet<(String, i128)>;

fn is_thread(Thread { block, thread }: Thread) -> String {
    let coordinates = [("blockIdx", block), ("threadIdx", thread)].into_iter().flat_map(|(name, index)| {
        ["x", "y", "z"].into_iter().zip(index.0).map(move |(axis, value)| format!("{name}.{axis} == {value}"))
    });
    coordinates.collect::<Vec<_>>().join(" && ")
}

impl Session {
    pub fn allow_rewind(&mut self, rewinder: Rewinder) {
        self.rewinder = Some(rewinder);
    }

    /// The variables that are whole numbers. Addresses and rounding differ between the GPUs; these do not.
    fn counters(&self) -> Counters {
        let variables = [true, false].into_iter().flat_map(|parameters| self.variables(parameters)).flatten();
        variables.filter_map(|variable| Some((variable.name, variable.value.parse().ok()?))).collect()
    }

    pub fn rewind(&mut self) -> Result<Stop> {
        if self.target.kind == Kind::Virtual {
            return refuse("This is the virtual GPU already: `watch` and `reverse-next` work here.");
        }
        let launches = self.gpu()?.launches().to_vec();
        let focus = self.focus().ok();
        let has_faulted = self.has_faulted;
        let counters = self.counters();
        let line = self.frame().ok().and_then(|frame| frame.site.line).filter(|_| !self.is_on_host());
        let Some(rewinder) = &mut self.rewinder else {
            return refuse("Only a program that `warpstep debug` starts can be rewound.");
        };
        let Captured { session, grid, block } = rewinder()?;
        if launches.iter().any(|launch| (launch.grid, launch.block) != (grid, block)) {
            return refuse("The launch that is running is not the one that was captured.");
        }
        self.kill()?;
        self.builder = None;
        (self.target, self.code, self.host, self.rewinder) = (session.target, session.code, session.host, None);

        // The way there is found in silence, and with none of the user's breakpoints.
        let breakpoints = std::mem::take(&mut self.breakpoints);
        let settings = self.settings;
        let tell = std::mem::replace(&mut self.tell, Box::new(drop::<Message>));
        self.settings = Settings { history_limit: settings.history_limit, ..Settings::default() };
        let stop = self.find_way(focus.map(|focus| focus.thread).zip(line), has_faulted, &counters);
        self.breakpoints.delete_all();
        self.gpu.iter_mut().for_each(|gpu| gpu.set_breakpoints(&[]));
        (self.breakpoints, self.settings, self.tell) = (breakpoints, settings, tell);
        if !self.code.loaded.is_empty() {
            self.bind_breakpoints();
        }
        let (mut stop, remark) = stop?;
        self.notice(format!("the launch is now on the virtual GPU, and the program has ended; {remark}"));
        if let Reason::Breakpoints(_) = stop.reason {
            (stop.reason, self.last_reason) = (Reason::Step, Reason::Step);
        }
        Ok(Stop { new_focus: self.focus().ok(), is_in_new_function: true, narrows_breakpoints: false, ..stop })
    }

    /// Also says where it has got to.
    fn find_way(
        &mut self,
        place: Option<(Thread, SourceLine)>,
        has_faulted: bool,
        counters: &Counters,
    ) -> Result<(Stop, &'static str)> {
        if has_faulted && let stop @ Stop { reason: Reason::Fault(_), .. } = self.start(None)? {
            return Ok((stop, "it faults there too"));
        }
        if let Some((thread, line)) = place.filter(|_| !has_faulted)
            && let Some(found) = self.find_pass(thread, line, counters)?
        {
            return Ok(found);
        }
        self.breakpoints.delete_all();
        self.settings.breaks_on_launch = true;
        let remark = if has_faulted {
            "it does not fault there, so this is its start"
        } else {
            "the thread's line is not reached there, so this is its start"
        };
        Ok((self.start(None)?, remark))
    }

    /// A thread may pass a line many times. The pass that is wanted is the first at which its counters agree best.
    fn find_pass(
        &mut self,
        thread: Thread,
        line: SourceLine,
        counters: &Counters,
    ) -> Result<Option<(Stop, &'static str)>> {
        let location = Location::Line { file: Some(line.file), number: line.number };
        let request =
            BreakpointRequest { location, condition: Some(is_thread(thread)), is_temporary: false, log: None };
        let number = self.add_breakpoint(request)?.number;
        let mut stop = self.start(None)?;
        let mut misses = Vec::new();
        while let Reason::Breakpoints(_) = stop.reason {
            let is_known = |(name, _): &&(String, i128)| counters.iter().any(|(known, _)| known == name);
            match self.counters().difference(counters).filter(is_known).count() {
                0 => {
                    return Ok(Some((
                        stop,
                        "this is the same thread, at the first pass where its integers are the same",
                    )));
                }
                count => misses.push(count),
            }
            stop = self.proceed(Motion::Continue)?;
        }
        match (&stop.reason, (0..misses.len()).min_by_key(|&pass| misses[pass])) {
            (Reason::Interrupted, _) => Ok(Some((stop, "it was interrupted on its way"))),
            (Reason::Fault(_), None) => Ok(Some((stop, "it faults there before the thread gets as far"))),
            (_, None) => Ok(None),
            (_, Some(pass)) => {
                self.change_breakpoint(number, BreakpointChange::Ignore(pass as u64))?;
                Ok(Some((self.start(None)?, "this is the same thread, at the pass where its integers differ least")))
            }
        }
    }
}
