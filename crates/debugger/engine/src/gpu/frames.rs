//! The call stacks of GPU threads, in which each inlined call is a frame of its own, and the variables of their frames.

use super::GpuView;
use crate::code::DeviceCode;
use crate::error::{Error, Result};
use warpstep_gpu_interface::{Activation, Gpu, Lane, Pc};
use warpstep_protocol::NamedValue;
use warpstep_symbols::{CodePlace, Object, Scope, ValueFormat, ValueReader, format_value};

/// A source-level frame of one GPU thread.
#[derive(Clone, Copy)]
pub struct GpuFrame {
    pub activation: Activation,
    pub place: CodePlace,
    pub is_inlined: bool,
    pub is_user_code: bool,
}

/// Yields a thread's frames, innermost first.
pub fn frames_of<'a>(gpu: &dyn Gpu, code: &'a DeviceCode, lane: Lane) -> impl Iterator<Item = GpuFrame> + use<'a> {
    gpu.call_stack(lane).into_iter().enumerate().flat_map(move |(depth, pc)| {
        code.frames(pc).into_iter().enumerate().map(move |(inner_frames, frame)| GpuFrame {
            activation: Activation { lane, depth },
            place: CodePlace { pc, inner_frames },
            is_inlined: frame.inlined_copy != 0,
            is_user_code: frame.is_user_code(),
        })
    })
}

impl<'a> GpuView<'a> {
    /// Yields a thread's frames, innermost first.
    pub fn frames_of(self, lane: Lane) -> impl Iterator<Item = GpuFrame> + use<'a> {
        self.gpu().map(|gpu| frames_of(gpu, self.code, lane)).into_iter().flatten()
    }

    /// Yields the frames of the thread in focus, without the inlined calls that the user has not stepped into.
    pub fn visible_frames(self) -> Result<impl Iterator<Item = GpuFrame> + use<'a>> {
        self.live_focus().map(|focus| self.frames_of(focus.lane).skip(focus.hidden_frames))
    }

    pub fn selected_frame(self) -> Result<GpuFrame> {
        self.visible_frames()?.nth(self.live_focus()?.selected_frame).ok_or_else(|| Error("No stack.".into()))
    }

    /// Returns the next instruction of the thread in focus, and then each call that led there.
    pub fn focus_stack(self) -> Result<Vec<Pc>> {
        Ok(self.gpu()?.call_stack(self.live_focus()?.lane))
    }

    /// Counts the real calls that lead to a frame. It is 1 for the kernel itself.
    pub fn call_depth(self, frame: GpuFrame) -> usize {
        self.gpu().map_or(0, |gpu| gpu.call_stack(frame.activation.lane).len()) - frame.activation.depth
    }

    /// Returns what an expression needs in a frame: the names in scope, and a reader for their values. Without a frame,
    /// only globals can be named and only constants have values. `values` holds the earlier results that `$N` names.
    pub fn context(self, frame: Option<GpuFrame>, values: &'a [Option<Object>]) -> (Scope<'a>, ValueReader<'a>) {
        let (mut scope, reader) = match (frame, self.gpu()) {
            (Some(frame), Ok(gpu)) => (self.code.scope(frame.place), ValueReader::Thread(gpu, frame.activation)),
            _ => {
                (self.code.all().next().map(|symbols| symbols.global_scope()).unwrap_or_default(), ValueReader::Nothing)
            }
        };
        scope.history = values;
        scope.process = Some(self.code);
        (scope, reader)
    }

    /// Returns a frame's parameters in the short form that fits a backtrace.
    pub fn arguments(self, frame: GpuFrame) -> Result<Vec<NamedValue>> {
        self.variables(frame, true, ValueFormat { is_brief: true, ..ValueFormat::default() })
    }

    /// Returns a frame's parameters, or else its locals.
    pub fn variables(self, frame: GpuFrame, parameters: bool, format: ValueFormat) -> Result<Vec<NamedValue>> {
        let reader = ValueReader::Thread(self.gpu()?, frame.activation);
        let values = self.code.scope(frame.place).values(parameters, reader).into_iter();
        let shown = |object| format_value(object, format, reader).unwrap_or_else(|error| format!("<{error}>"));
        Ok(values.map(|named| NamedValue { name: named.name, value: shown(named.object) }).collect())
    }
}
