//! Why a stop costs one round trip: an answer that changes the session brings along what a front end asks next. That
//! is what all of them ask, and what this one asked at its last stops, such as its watches.

use crate::debugger::{Call, Debugger, dispatch};
use serde_bytes::ByteBuf;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// An answer that is as it was the last time is left out.
pub type Foreseen = Vec<(Call, Option<ByteBuf>)>;

/// The calls that may be made again unasked: they are cheap, and change nothing.
const HABITS: &str =
    "backtrace evaluate inspect inspect_variables kernels location_names parts register_names variable_names variables";
const MAX_HABITS: usize = 256;
/// Guessing ends when it has held up the answer for this long.
const BUDGET: Duration = Duration::from_millis(40);
/// How many frames editors ask for at first.
const FIRST_FRAMES: usize = 20;

fn is_habit(call: &Call) -> bool {
    HABITS.split(' ').any(|name| name == call.0)
}

/// The front end's side.
#[derive(Default)]
pub struct Memory {
    pub answers: HashMap<Call, ByteBuf>,
    /// What was asked at this stop, and at the one before.
    asked: [Vec<Call>; 2],
}

impl Memory {
    pub fn recall(&mut self, call: &Call) -> Option<ByteBuf> {
        let asked = &mut self.asked[0];
        if is_habit(call) && asked.len() < MAX_HABITS && !asked.contains(call) {
            asked.push(call.clone());
        }
        self.answers.get(call).cloned()
    }

    pub fn habits(&mut self, next: &Call) -> Vec<Call> {
        let habits = self.asked.concat();
        if next.0 == "proceed" {
            self.asked = [Vec::new(), std::mem::take(&mut self.asked[0])];
        }
        habits
    }

    pub fn replace(&mut self, foreseen: Foreseen) {
        let mut old = std::mem::take(&mut self.answers);
        let whole =
            |(call, answer): (Call, Option<ByteBuf>)| Some((call.clone(), answer.or_else(|| old.remove(&call))?));
        self.answers = foreseen.into_iter().filter_map(whole).collect();
    }
}

/// The session's side: what the front end has.
#[derive(Default)]
pub struct Seer(HashMap<Call, ByteBuf>);

impl Seer {
    pub fn foresee(&mut self, session: &mut dyn Debugger, habits: Vec<Call>) -> Foreseen {
        let began = Instant::now();
        let plain = |name: &str| Call::new(name, &());
        let mut calls = Vec::from(["kind", "is_running", "settings", "breakpoints", "focus", "frame"].map(plain));
        let certain = calls.len();
        // Selecting what is selected changes nothing.
        calls.extend(session.frame().ok().map(|frame| Call::new("select_frame", &frame.index)));
        calls.push(Call::new("host_threads", &false));
        let is_on_host = session.host_threads(false).is_ok_and(|threads| threads.iter().any(|one| one.is_selected));
        calls.extend((!is_on_host).then(|| Call::new("select_thread", &None::<u32>)));
        calls.extend(["frame_count", "launch_stack"].map(plain));
        // On the host, an expression can call a function.
        let is_harmless = |call: &Call| !is_on_host || !["evaluate", "inspect", "parts"].contains(&call.0.as_str());
        calls.extend(habits.into_iter().filter(|call| is_habit(call) && is_harmless(call)));
        calls.extend([
            Call::new("variables", &false),
            plain("inspect_variables"),
            Call::new("backtrace", &(0..FIRST_FRAMES)),
            Call::new("variables", &true),
        ]);

        let old = std::mem::take(&mut self.0);
        let mut foreseen = Foreseen::new();
        for (index, call) in calls.into_iter().enumerate() {
            if (index < certain || began.elapsed() < BUDGET)
                && !self.0.contains_key(&call)
                && let Ok(answer) = dispatch(session, &call)
            {
                foreseen.push((call.clone(), (old.get(&call) != Some(&answer)).then(|| answer.clone())));
                self.0.insert(call, answer);
            }
        }
        foreseen
    }
}
