//! Streams and events. All work runs in the order of submission, which satisfies every dependency that they express.

use super::work::{self, Work};
use super::{Out, put};
use crate::runtime::{CURRENT_DEVICE, Result, Runtime, call_on_device, report};
use warpstep_agent_protocol::{Awaited, HostEvent, Question, Request, Status};

/// The null, legacy and per-thread default streams.
const LAST_DEFAULT_STREAM: u64 = 2;
const HIGHEST_PRIORITY: i32 = -5;
const EVENT_DISABLE_TIMING: u32 = 2;

#[derive(Clone, Copy, Default)]
pub struct Stream {
    pub device: u32,
    pub flags: u32,
    priority: i32,
}

impl Runtime {
    fn stream(&self, stream: u64) -> Result<Stream> {
        let default = (stream <= LAST_DEFAULT_STREAM).then(Stream::default);
        default.or_else(|| self.streams.get(&stream).copied()).ok_or(Status::InvalidResourceHandle)
    }

    pub fn check_stream(&self, stream: u64) -> Result {
        self.stream(stream).map(drop)
    }

    fn event_flags(&self, event: u64) -> Result<u32> {
        self.events.get(&event).copied().ok_or(Status::InvalidResourceHandle)
    }

    fn put_handle(&mut self, out: Out<u64>) -> Result<u64> {
        let handle = self.new_handle();
        put(out, handle).map(|()| handle)
    }
}

pub extern "C" fn create(out: Out<u64>) -> i32 {
    create_with_priority(out, 0, 0)
}

pub extern "C" fn create_with_flags(out: Out<u64>, flags: u32) -> i32 {
    create_with_priority(out, flags, 0)
}

pub extern "C" fn create_with_priority(out: Out<u64>, flags: u32, priority: i32) -> i32 {
    call_on_device(|runtime| {
        let stream = runtime.put_handle(out.filter(|_| flags <= 1))?;
        let priority = priority.clamp(HIGHEST_PRIORITY, 0);
        runtime.streams.insert(stream, Stream { device: CURRENT_DEVICE.get(), flags, priority });
        Ok(())
    })
}

pub extern "C" fn destroy(stream: u64) -> i32 {
    call_on_device(|runtime| runtime.streams.remove(&stream).map(drop).ok_or(Status::InvalidResourceHandle))
}

pub extern "C" fn flags(stream: u64, out: Out<u32>) -> i32 {
    call_on_device(|runtime| put(out, runtime.stream(stream)?.flags))
}

pub extern "C" fn priority(stream: u64, out: Out<i32>) -> i32 {
    call_on_device(|runtime| put(out, runtime.stream(stream)?.priority))
}

pub extern "C" fn priority_range(lowest: Out<i32>, highest: Out<i32>) -> i32 {
    // CUDA lets either be null.
    let _ = (put(lowest, 0), put(highest, HIGHEST_PRIORITY));
    report(Ok(()))
}

pub extern "C" fn synchronize(stream: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.check_stream(stream).and(runtime.forbid_capture(stream)).and_then(|()| runtime.wait_for_stream(stream))
    })
}

pub extern "C" fn wait_for_event(stream: u64, event: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.event_flags(event).and(runtime.check_stream(stream))?;
        runtime.note(|runtime| HostEvent::Wait { stream: runtime.identify(stream), event });
        runtime.capture_wait(stream, event)
    })
}

pub extern "C" fn add_callback(stream: u64, callback: Option<extern "C" fn(u64, i32, u64)>, data: u64) -> i32 {
    let Some(callback) = callback else { return report(Err(Status::InvalidValue)) };
    let code = synchronize(stream);
    if [Status::InvalidResourceHandle, Status::StreamCaptureUnsupported].iter().any(|&status| code == status as i32) {
        return code;
    }
    callback(stream, code, data);
    0
}

pub extern "C" fn call_host(stream: u64, function: Option<extern "C" fn(u64)>, data: u64) -> i32 {
    let Some(function) = function else { return report(Err(Status::InvalidValue)) };
    work::submit(stream, Work::Host(function, data))
}

pub extern "C" fn create_event(out: Out<u64>) -> i32 {
    create_event_with_flags(out, 0)
}

pub extern "C" fn create_event_with_flags(out: Out<u64>, flags: u32) -> i32 {
    call_on_device(|runtime| {
        let event = runtime.put_handle(out.filter(|_| flags < 8))?;
        runtime.events.insert(event, flags);
        Ok(())
    })
}

pub extern "C" fn destroy_event(event: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.events.remove(&event).ok_or(Status::InvalidResourceHandle)?;
        runtime.send(Request::DestroyEvent(event));
        Ok(())
    })
}

pub extern "C" fn record_event(event: u64, stream: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.event_flags(event).and(runtime.check_stream(stream))?;
        if runtime.capture_event(event, stream) { Ok(()) } else { runtime.submit(stream, Work::RecordEvent(event)) }
    })
}

pub extern "C" fn synchronize_event(event: u64) -> i32 {
    call_on_device(|runtime| runtime.event_flags(event).and_then(|_| runtime.wait_for(|_| Awaited::Event(event))))
}

pub extern "C" fn elapsed(out: Out<f32>, start: u64, end: u64) -> i32 {
    call_on_device(|runtime| {
        if (runtime.event_flags(start)? | runtime.event_flags(end)?) & EVENT_DISABLE_TIMING != 0 {
            return Err(Status::InvalidResourceHandle);
        }
        put(out, runtime.ask::<Option<f32>>(Question::Elapsed(start, end)).ok_or(Status::InvalidResourceHandle)?)
    })
}
