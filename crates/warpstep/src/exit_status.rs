//! warpstep's own exit status.

use crate::render;
use warpstep_protocol::ProgramExit;

/// warpstep itself could not do its job.
pub const FAILURE: u8 = 2;

/// The status that a shell would give for the program's end. If a signal killed the program, this tells the user.
pub fn after(exit: ProgramExit) -> u8 {
    match exit {
        ProgramExit::Code(code) => code as u8,
        ProgramExit::Signal(signal) => {
            render::notice(format_args!("the program was killed by {}", render::signal(signal)));
            128 + signal as u8
        }
        ProgramExit::Unknown => FAILURE,
    }
}
