//! Follows submissions, waits and frames. The layer waits for the driver only before something is destroyed, since the work may be waiting for
//! the program. It runs the work that has ended whenever the program may have learned of that.

use super::capture::staging::Staging;
use super::capture::{Capture, Capturer, Pool};
use super::commands::{CommandList, CommandLists};
use super::hooks::{Call, Hook};
use super::objects::Objects;
use super::rerun::{self, Residents};
use super::{DEVICES, Device, array};
use crate::process::lock;
use ash::vk;
use std::collections::{BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_agent_protocol::vulkan::FRAME_VARIABLE;

/// How many nanoseconds the layer waits for its copies when the program destroys what they may read.
const PATIENCE: u64 = 10_000_000_000;

static ONLY_FRAME: LazyLock<Option<u64>> = LazyLock::new(|| std::env::var(FRAME_VARIABLE).ok()?.parse().ok());

enum Pending {
    Capture(u64, Capture),
    FrameEnd(u64),
}

/// What must be kept until the driver is done with a submission.
struct InFlight {
    fence: vk::Fence,
    is_speculative: bool,
    _pools: Vec<Pool>,
    _staging: Staging,
}

#[derive(Default)]
pub struct Submissions {
    frame: u64,
    /// Whether any of the current frame has been captured.
    is_frame_captured: bool,
    labels: Vec<String>,
    pending: VecDeque<Pending>,
    in_flight: Vec<InFlight>,
    residents: Residents,
}

/// Lists a command buffer with those that it calls.
fn lists_of(lists: &CommandLists, handles: impl IntoIterator<Item = vk::CommandBuffer>) -> Vec<&CommandList> {
    let mut found: Vec<_> = handles.into_iter().collect();
    let (mut seen, mut all) = (BTreeSet::new(), Vec::new());
    while let Some(handle) = found.pop() {
        let list = lists.lists.get(&handle).filter(|_| seen.insert(handle));
        found.extend(list.iter().flat_map(|list| &list.secondaries));
        all.extend(list);
    }
    all
}

fn has_work(list: &&CommandList) -> bool {
    list.has_passes || list.has_dispatches
}

/// A submission is of interest if one of its shaders has a breakpoint. So is every one that draws, if any shader of a
/// draw has one, since a pixel's history and its values lead through the whole frame.
fn has_breakpoint(objects: &Objects, lists: &[&CommandList], modules: &[u32]) -> bool {
    let draws = lists.iter().any(|list| list.has_passes);
    let is_relevant =
        |handle, is_graphics| (draws && is_graphics) || lists.iter().any(|list| list.pipelines.contains(handle));
    let pipelines =
        objects.pipelines.iter().filter_map(|(handle, pipeline)| Some((handle, pipeline.as_ref().as_ref().ok()?)));
    let mut shaders =
        pipelines.filter(|(handle, it)| is_relevant(*handle, it.graphics.is_some())).flat_map(|(_, it)| &it.shaders);
    !modules.is_empty() && shaders.any(|shader| lock(&shader.variants).values().any(|it| modules.contains(&it.module)))
}

impl Submissions {
    unsafe fn catch_up(&mut self, device: &Device) {
        let mut waiting = VecDeque::new();
        for pending in std::mem::take(&mut self.pending) {
            match pending {
                Pending::Capture(frame, capture) if capture.has_ended.flag().load(SeqCst) != 0 => {
                    capture.works.iter().for_each(|work| rerun::run(&mut self.residents, frame, work))
                }
                Pending::FrameEnd(frame) if waiting.is_empty() => rerun::end_frame(frame),
                _ => waiting.push_back(pending),
            }
        }
        self.pending = waiting;
        self.in_flight.retain(|it| {
            let has_ended = device.next.get_fence_status(it.fence) != Ok(false);
            if has_ended {
                device.next.destroy_fence(it.fence, None);
            }
            !has_ended
        });
    }

    fn end_frame(&mut self) {
        self.pending.extend(std::mem::take(&mut self.is_frame_captured).then_some(Pending::FrameEnd(self.frame)));
        self.frame += 1;
    }

    unsafe fn await_fences(&self, device: &Device, only_speculative: bool) {
        for flight in self.in_flight.iter().filter(|it| it.is_speculative || !only_speculative) {
            let _ = device.next.wait_for_fences(&[flight.fence], true, PATIENCE);
        }
    }

    /// Replaces the handles of the command buffers that it captures.
    unsafe fn capture(&mut self, device: &Device, handles: &mut [&mut vk::CommandBuffer]) -> Option<InFlight> {
        let modules = match *ONLY_FRAME {
            Some(frame) if frame != self.frame => Some(Vec::new()),
            _ => rerun::picked_modules(),
        };
        let (mut lists, objects) = (lock(&device.command_lists), lock(&device.objects));
        let submitted = lists_of(&lists, handles.iter().map(|handle| **handle));
        let is_picked = modules.is_none_or(|modules| has_breakpoint(&objects, &submitted, &modules));
        lists.skips_sites = !is_picked;
        let fence = is_picked.then(|| device.next.create_fence(&vk::FenceCreateInfo::default(), None).ok())??;
        let labels = std::mem::take(&mut self.labels);
        let mut capturer =
            Capturer { device, objects: &objects, staging: Staging::default(), labels, pools: Vec::new(), group: 0 };
        let mut is_speculative = false;
        for handle in handles.iter_mut().filter(|handle| lists_of(&lists, [***handle]).iter().any(has_work)) {
            match capturer.capture(&lists, **handle) {
                Ok(capture) => {
                    **handle = capture.commands;
                    is_speculative |= capture.is_speculative;
                    self.pending.push_back(Pending::Capture(self.frame, capture));
                    self.is_frame_captured = true;
                }
                Err(refusal) => {
                    rerun::report_gap(format!("the virtual GPU does not run a command buffer with {refusal}"))
                }
            }
        }
        self.labels = capturer.labels;
        Some(InFlight { fence, is_speculative, _pools: capturer.pools, _staging: capturer.staging })
    }

    /// Makes a submission, after `handles` have been replaced. Their owner must be what `call` points to.
    unsafe fn submit(&mut self, device: &Device, call: Call, mut handles: Vec<&mut vk::CommandBuffer>) -> vk::Result {
        self.catch_up(device);
        let (has_work, draws) = {
            let lists = lock(&device.command_lists);
            let submitted = lists_of(&lists, handles.iter().map(|handle| **handle));
            (submitted.iter().any(has_work), submitted.iter().any(|list| list.has_passes))
        };
        let flight = has_work.then(|| self.capture(device, &mut handles)).flatten();
        let result = call.pass_on();
        if let Some(flight) = flight {
            // A submission without work still signals its fence after all that came before.
            let _ = device.next.queue_submit(call.handle(0), &[], flight.fence);
            self.in_flight.push(flight);
        }
        // Without a window, each submission that draws counts as a frame.
        if draws && lock(&device.objects).swapchains.is_empty() {
            self.end_frame();
        }
        result
    }
}

impl Device {
    /// Call this before the program's buffers, images or memory are destroyed.
    pub(super) unsafe fn await_speculative_copies(&self) {
        lock(&self.submissions).await_fences(self, true)
    }

    pub(super) unsafe fn finish(&self) {
        let mut submissions = lock(&self.submissions);
        submissions.await_fences(self, false);
        submissions.catch_up(self);
        if submissions.pending.drain(..).count() > 0 {
            rerun::report_gap("the program has ended without waiting for a submission".into());
        }
        let frames = submissions.frame + u64::from(submissions.is_frame_captured);
        if ONLY_FRAME.is_some_and(|frame| frame >= frames) && frames > 0 {
            rerun::report_gap(format!("the frame that was asked for has not come: the last was {}", frames - 1));
        }
        rerun::release(&mut submissions.residents);
    }
}

pub extern "C" fn finish_at_exit() {
    let devices: Vec<_> = lock(&DEVICES).values().cloned().collect();
    // SAFETY: a device in the table has not been destroyed.
    devices.iter().for_each(|device| unsafe { device.finish() });
}

unsafe fn submit(device: &Device, call: &Call) -> vk::Result {
    let mut infos = call.array::<vk::SubmitInfo<'_>>(1, 2).to_vec();
    let mut buffers: Vec<_> =
        infos.iter().map(|it| array(it.p_command_buffers, it.command_buffer_count).to_vec()).collect();
    infos.iter_mut().zip(&mut buffers).for_each(|(info, own)| info.p_command_buffers = own.as_mut_ptr());
    lock(&device.submissions).submit(
        device,
        call.with(2, infos.as_ptr() as u64),
        buffers.iter_mut().flatten().collect(),
    )
}

unsafe fn submit_2(device: &Device, call: &Call) -> vk::Result {
    let mut infos = call.array::<vk::SubmitInfo2<'_>>(1, 2).to_vec();
    let mut buffers: Vec<_> =
        infos.iter().map(|it| array(it.p_command_buffer_infos, it.command_buffer_info_count).to_vec()).collect();
    infos.iter_mut().zip(&mut buffers).for_each(|(info, own)| info.p_command_buffer_infos = own.as_mut_ptr());
    let handles = buffers.iter_mut().flatten().map(|info| &mut info.command_buffer).collect();
    lock(&device.submissions).submit(device, call.with(2, infos.as_ptr() as u64), handles)
}

unsafe fn wait(device: &Device, call: &Call) -> vk::Result {
    let result = call.pass_on();
    let mut submissions = lock(&device.submissions);
    if call.name() == "QueuePresent" {
        submissions.end_frame();
    }
    submissions.catch_up(device);
    result
}

unsafe fn free_memory(device: &Device, call: &Call) -> vk::Result {
    device.await_speculative_copies();
    call.pass_on()
}

pub fn hook(name: &str) -> Option<Hook> {
    let own = match name {
        "QueueSubmit" => submit,
        "QueueSubmit2" => submit_2,
        "FreeMemory" => free_memory,
        "QueuePresent"
        | "QueueWaitIdle"
        | "DeviceWaitIdle"
        | "WaitForFences"
        | "GetFenceStatus"
        | "WaitSemaphores"
        | "GetSemaphoreCounterValue" => wait,
        _ => return None,
    };
    // SAFETY: each of these is written for the functions that it is listed with.
    Some(Box::new(move |device, call| unsafe { own(device, call) }))
}
