//! How another thread or a signal handler interrupts a session while the program runs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// The flags that a running session polls. Clones share them.
#[derive(Clone, Default)]
pub struct InterruptFlags {
    /// Setting this stops the program. The session clears it when it has done so.
    pub interrupt: Arc<AtomicBool>,
    /// If this is set before `interrupt`, the stop changes nothing, not even the focus, so `continue` goes on as if
    /// there had been no stop. An editor uses it to set a breakpoint while the program runs.
    pub transparent: Arc<AtomicBool>,
    /// This is set before `interrupt` when the program has crashed and waits for gdb.
    pub crash: Arc<AtomicBool>,
}
