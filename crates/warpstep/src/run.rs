//! `warpstep run`.

use crate::arguments::Launch;
use crate::render::{self, Sources};
use anyhow::Result;
use warpstep_engine::data::{Exit, Motion, Reason};

/// How many frames a fault's report shows.
const FRAMES_SHOWN: usize = 12;

pub fn run(launch: &Launch) -> Result<u8> {
    let mut session = crate::program::session(launch, None)?;
    let mut stop = session.start(None)?;
    loop {
        match stop.reason {
            Reason::Fault(report) => {
                let mut text = render::fault(&report);
                let first = stop.frame.as_ref().map_or(0, |frame| frame.index);
                for frame in session.backtrace(first..first + FRAMES_SHOWN)? {
                    text += &format!("\n  in {}", frame.site);
                    if let Some(line) = frame.site.line.filter(|_| frame.index == first) {
                        text += &format!("\n{}", Sources::default().line(&session, &line));
                    }
                }
                render::complain(text);
            }
            Reason::Exited { exit: Exit::Code(0), ran_all_kernels: false } => return Ok(crate::FAILURE),
            Reason::Exited { exit: Exit::Code(code), .. } => return Ok(code as u8),
            Reason::Exited { exit: Exit::Signal(signal), .. } => {
                render::complain(format_args!("the program was killed by {}", render::signal(signal)));
                return Ok(128 + signal as u8);
            }
            _ => {}
        }
        stop = session.proceed(Motion::Continue)?;
    }
}
