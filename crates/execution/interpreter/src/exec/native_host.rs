//! Serves compiled code: it gives out windows on memory, and runs the instructions that have no native form.
//!
//! Invariants: nothing here resizes a warp's storage, a block's shared memory or a worker's tables, and the arenas stay
//! mapped for as long as the memory lasts.
#![allow(unsafe_code)]

use super::access::MAX_REACH;
use super::block::BlockMemory;
use super::execute::{Executed, FrameState};
use super::inner_loop::{CurrentInstr, RunningGroup};
use super::observe::ObserverNotifier;
use super::warp::TurnEnd;
use super::{Env, ResumePoint};
use crate::memory::space_of;
use crate::plan::Handler;
use crate::storage::{LaneRow, WarpStorage};
use std::ops::Range;
use warpstep_agent_protocol::arena;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_compiler::{CallContext, Host, Outcome, State, WarpRows, Window, WindowRequest, activity};
use warpstep_ir::{Op, Space, window};

pub struct NativeHost<'a, 'e, 'w> {
    /// The group, with the frames that it had when it entered the code.
    pub running: RunningGroup<'a>,
    pub storage: &'a mut WarpStorage,
    pub skipped_faults: &'a mut u32,
    pub env: &'a mut Env<'e, 'w>,
    pub block: &'a mut BlockMemory,
    /// See [`ResumePoint::start`].
    pub start: u32,
    /// This is set if an instruction has ended the warp's turn.
    pub end: Option<Box<TurnEnd>>,
}

/// The part of a window that lies within some addresses.
fn narrowed(whole: Window, addresses: Range<u64>) -> Window {
    let end = whole.start + whole.length;
    let start = addresses.start.clamp(whole.start, end);
    Window {
        start,
        length: addresses.end.clamp(start, end) - start,
        host: whole.host + (start - whole.start) as usize,
        ..whole
    }
}

impl NativeHost<'_, '_, '_> {
    fn global_window(
        &mut self,
        WindowRequest { address, length, writes, is_constant, .. }: WindowRequest,
    ) -> Option<Window> {
        let memory = self.env.context.memory;
        let is_allowed = match space_of(address) {
            Space::Global => !is_constant,
            Space::Constant => !writes,
            _ => false,
        };
        // A mirror must be kept in step with the program's memory, which only the interpreter does.
        if !is_allowed || (memory.has_mirror(address) && (writes || self.env.worker.shares_with_host)) {
            return None;
        }
        let (first, size) = self.env.worker.allocation_at(address, memory, self.env.kernel.devices)?;
        memory.map_ahead(address, (first, size));
        let start = first.max(address.saturating_sub(MAX_REACH) & !0xFFF);
        let reach = (first + size - start).min(2 * MAX_REACH);
        let bit = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
        let whole = Window {
            start,
            length: reach,
            host: memory.backing(start).pointer(start, reach).expose_provenance(),
            activity: activity::USED_GLOBAL_MEMORY
                | bit(writes, activity::WROTE)
                | bit(arena::HOST_VISIBLE.contains(&first), activity::USED_HOST_MEMORY),
        };
        match writes && self.env.kernel.is_traced {
            true if length <= start + reach - address => {
                Some(narrowed(whole, memory.open_for_stores(address, length)?))
            }
            true => None,
            false => Some(whole),
        }
    }

    #[inline(always)]
    fn execute_as<const OBSERVED: bool>(&mut self, context: &CallContext, at: u32, state: &mut State) -> Outcome {
        let running = RunningGroup { frame: &context.frame, callers: &context.callers, ..self.running };
        let instr = &running.kernel.program.code[at as usize];
        let planned = &running.kernel.plan.code[at as usize];
        let mut frame = FrameState::new(self.storage, &context.frame, self.skipped_faults);
        let mask = frame.guarded(planned.guard, running.lanes);
        let current = CurrentInstr { op: &instr.op, planned, marks: planned.marks(), at, mask, clock: state.clock };
        let mut notifier = ObserverNotifier::<OBSERVED>::new(&running, at, state.clock, self.env);
        if OBSERVED && let Err(notified) = notifier.before(current, &running, None, &mut frame, self.env, self.block) {
            self.env.worker.resume_point = Some(ResumePoint { start: self.start, notified, ..ResumePoint::default() });
            self.end = Some(Box::new(TurnEnd::Halted));
            return Outcome::LeaveBefore;
        }
        let outcome = match frame.execute::<OBSERVED, OBSERVED>(current, &running, &mut notifier, self.env, self.block)
        {
            Executed::Done if notifier.needs_interpreter() || self.env.worker.native.stale_windows.is_some() => {
                Outcome::LeaveAfter
            }
            Executed::Done => Outcome::Done,
            Executed::Jump(_) | Executed::Control => return Outcome::LeaveBefore,
            Executed::Fault(fault) => {
                self.end = Some(Box::new(TurnEnd::Fault(fault)));
                Outcome::LeaveBefore
            }
        };
        state.clock += 1;
        state.has_polled = self.env.worker.activity.polled;
        outcome
    }
}

// SAFETY: the module's invariants. A window on shared memory is asked for only under a lease, which ends with the turn.
unsafe impl Host for NativeHost<'_, '_, '_> {
    #[inline(always)]
    fn rows(&mut self) -> WarpRows<'_> {
        self.storage.rows()
    }

    #[inline(always)]
    fn thread_indexes(&self) -> &[LaneRow<u32>; 3] {
        &self.env.worker.thread_indexes[self.running.index as usize]
    }

    #[inline(always)]
    fn own_windows(&mut self) -> [Window; 2] {
        let of_words = |start: u64, words: &mut [u64], length: u64| Window {
            start,
            length: length.min(size_of_val(words) as u64),
            host: words.as_mut_ptr().expose_provenance(),
            activity: 0,
        };
        [
            of_words(window(Space::Shared) + SHARED_RESERVED, &mut self.block.shared.words, self.block.shared_size),
            of_words(window(Space::Parameter), &mut self.env.worker.arguments, self.env.kernel.arguments.len() as u64),
        ]
    }

    fn window(&mut self, request: WindowRequest) -> Option<Window> {
        let whole = if request.space == Space::Shared { self.own_windows()[0] } else { self.global_window(request)? };
        let memory = self.env.context.memory;
        let Some(observer) = self.env.context.observers.iter_mut().flatten().next() else { return Some(whole) };
        let bytes = request.address..request.address.checked_add(request.length)?;
        let site = self.running.site(self.running.lanes, request.at, self.env.worker.clock);
        Some(narrowed(whole, observer.lease(&site, request.space, bytes, memory)?))
    }

    fn execute(&mut self, context: &CallContext, at: u32, state: &mut State) -> Outcome {
        let cpu = self.env.worker.cpu;
        if self.env.kernel.is_traced || self.env.context.is_observed() {
            cpu.run(
                #[inline(always)]
                || self.execute_as::<true>(context, at, state),
            )
        } else {
            cpu.run(
                #[inline(always)]
                || self.execute_as::<false>(context, at, state),
            )
        }
    }

    #[inline(always)]
    fn compute(&mut self, context: &CallContext, at: u32, mask: u32) {
        if let Handler::Compute(code) = &self.running.kernel.plan.code[at as usize].handler {
            code(&mut self.storage.frame(context.frame.start, context.frame.end).0, mask | !self.running.live);
        }
    }

    fn evaluate(&self, at: u32, operands: [u64; 4]) -> u64 {
        let Op::Compute(compute) = &self.running.kernel.program.code[at as usize].op else { unreachable!("not pure") };
        crate::evaluate(compute.function, operands)
    }

    #[inline(always)]
    fn vectorised<R>(&mut self, code: impl FnOnce(&mut Self) -> R) -> R {
        self.env.worker.cpu.run(
            #[inline(always)]
            || code(self),
        )
    }
}
