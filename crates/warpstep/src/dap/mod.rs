//! `warpstep dap`, which connects the Debug Adapter Protocol server of the crate `warpstep-dap` to this process's
//! standard streams and to the sessions that this binary can open.

mod backend;
mod configuration;
mod report;
mod streams;

pub use report::report;

use crate::debug::CONSOLE_SERVICES;
use anyhow::Result;
use backend::SessionOpener;

pub fn serve() -> Result<u8> {
    let (input, connection) = streams::take_over()?;
    let signals = crate::target::debugger_interrupt_flags()?;
    let backend = Box::new(SessionOpener::new(signals.clone()));
    warpstep_dap::serve(input, connection, backend, CONSOLE_SERVICES, signals);
    Ok(0)
}
