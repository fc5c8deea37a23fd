//! The functions that warpstep's Python package calls. `agent.py` has their other side.
#![allow(unsafe_code)]

use crate::cuda::image_sources;
use crate::hardware::capture;
use crate::interpose::current_call::CallName;
use crate::process::{CudaResult, Out, UserPtr, UserString, lock};
use crate::python;
use crate::virtual_device::state::host_events::{CALL_LABEL, CURRENT_TEST};
use crate::virtual_device::state::operation::Computation;
use crate::virtual_device::state::thread::HAS_TURN;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{is_connected, with_device, with_state};
use std::sync::Arc;
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, CHECK_VARIABLE, DEBUG_VARIABLE, HARDWARE_VARIABLE, Operand, OperandUse, ServedOperation,
    arena,
};

// SAFETY: in each row, the package passes an array together with its length.
entry_points! {
    warpstepModuleSource(name: UserString) -> u64 =>
        name.read().ok().and_then(|name| python::module_source(&name)).map_or(0, |source| source as u64),
    // It gives the arena's first address and size, where that is mapped, and whether anyone observes.
    warpstepDescribe(out: Out<[u64; 4]>) => with_state(|state| {
        state.memory.keeps_captured = std::env::var_os(CHECK_VARIABLE).is_some();
        let size = arena::ALL.end - arena::ALL.start;
        let mapping = state.arena.pointer(arena::ALL.start, size) as u64;
        out.write([arena::ALL.start, size, mapping, state.wants_host_events().into()])
    }),
    warpstepIsChecked() -> u64 => std::env::var_os(CHECK_VARIABLE).is_some().into(),
    warpstepIsOnHardware() -> u64 => std::env::var_os(HARDWARE_VARIABLE).is_some().into(),
    warpstepIsDebugged() -> u64 => std::env::var_os(DEBUG_VARIABLE).is_some().into(),
    warpstepLabelCalls(label: UserString) -> () => CALL_LABEL.set(label.read().ok().map(|label| CallName::intern(&label).0)),
    warpstepUnsupported(feature: UserString) => with_state(|state| Err(state.unsupported(&feature.read()?))),
    warpstepCannotRun(text: UserString) => with_state(|state| text.read().map(|text| state.cannot_run(text))),
    warpstepLeaveUnchecked(text: UserString) => text.read().and_then(|text| {
        if capture::is_enabled() {
            capture::notify(&text);
            return Ok(());
        }
        with_state(|state| {
            state.show_once(AgentRequest::Unsupported, text);
            Ok(())
        })
    }),
    warpstepRememberSource(image: UserPtr<u8>, size: u64, source: UserString) =>
        unsafe { image.read_array(size) }.and_then(|image| source.read().map(|source| image_sources::remember(&image, vec![source.into()]))),

    warpstepBeginOperation(name: UserString, stream: u64, words: UserPtr<u64>, count: u64, is_continuation: bool) -> u64 => {
        let operands = unsafe { words.read_array(count) }.map(|words| read_operands(&words));
        match operands.and_then(|operands| begin(name, stream, ServedOperation { operands, is_continuation })) {
            Ok(outcome) => outcome as u64,
            Err(error) => error as u64,
        }
    },
    warpstepEndOperation() => with_state(|state| {
        state.end_operation();
        Ok(())
    }),
    warpstepCaptureOperation(name: UserString, stream: u64, words: UserPtr<u64>, count: u64, run: extern "C" fn(u64) -> bool, key: u64) => {
        let operation = ServedOperation { operands: read_operands(&unsafe { words.read_array(count) }?), is_continuation: false };
        let compute = Arc::new(move |_: &_| if run(key) { Ok(()) } else { Err("it raised an exception".into()) });
        let name = CallName::intern(&name.read()?).0;
        with_device(|state| state.submit(stream, Work::Compute(Computation { name, operation, compute })))
    },

    warpstepSetTest(name: UserString) -> () => *lock(&CURRENT_TEST) = name.read().ok(),
    // A process that has not used CUDA must not start to, or its forks could not.
    warpstepTakeTestErrors(take: extern "C" fn(*const u8, u64)) -> () => {
        let ask = || with_state(|state| Ok(state.transport.query::<Vec<String>>(AgentQuery::TestErrors))).ok();
        is_connected().then(ask).flatten().iter().flatten().for_each(|error| take(error.as_ptr(), error.len() as u64));
    },
}

/// How an operation may go on. The values are apart from CUDA's error codes.
enum Beginning {
    Free = 0,
    /// `warpstepEndOperation` must follow.
    InTurn = 1001,
    /// The stream is being captured, so it must not run now.
    Captured = 1002,
}

fn begin(name: UserString, stream: u64, operation: ServedOperation) -> CudaResult<Beginning> {
    let outer = CALL_LABEL.replace(name.read().ok().map(|name| CallName::intern(&name).0));
    let result = with_device(|state| {
        let stream = state.stream_id(stream)?;
        if state.captures.is_capturing(stream.handle) {
            return Ok(Beginning::Captured);
        }
        state.captures.forbid_legacy(stream)?;
        state.begin_operation(stream, operation)?;
        Ok(if HAS_TURN.get() { Beginning::InTurn } else { Beginning::Free })
    });
    CALL_LABEL.set(outer);
    result
}

/// Each operand is its use, address, element size and rank, and then its extents and its strides in elements.
fn read_operands(mut words: &[u64]) -> Vec<Operand> {
    let mut operands = Vec::new();
    while let [usage, address, element, rank, ref rest @ ..] = *words
        && let Some((axes, rest)) = rest.split_at_checked(2 * rank as usize)
    {
        let usage = [OperandUse::Read, OperandUse::Move, OperandUse::Write][usage as usize % 3];
        let (counts, strides) = axes.split_at(rank as usize);
        let axes: Vec<_> = counts.iter().zip(strides).map(|(&count, &stride)| (count, stride * element)).collect();
        operands.extend(Operand::strided(usage, address, element, &axes));
        words = rest;
    }
    operands
}
