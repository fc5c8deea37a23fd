//! Follows submissions and waits. The layer never waits for the driver itself, since the work may be waiting for the
//! program. It runs the dispatches that have ended whenever the program may have learned of that.

use super::{DEVICES, Device, array, device_of, rerun};
use crate::process::lock;
use ash::vk;
use std::collections::BTreeSet;
use std::sync::Arc;

impl Device {
    unsafe fn catch_up(&self) {
        lock(&self.pending).retain(|dispatch| {
            let has_ended = dispatch.has_ended();
            if has_ended {
                rerun::run(dispatch);
            }
            !has_ended
        });
    }

    pub(super) unsafe fn finish(&self) {
        self.catch_up();
        if lock(&self.pending).drain(..).count() > 0 {
            rerun::report_gap("the program has ended without waiting for a dispatch".into());
        }
    }

    unsafe fn submit(&self, handles: impl Iterator<Item = vk::CommandBuffer>) {
        self.catch_up();
        let mut pending = lock(&self.pending);
        let mut known: BTreeSet<_> = pending.iter().map(Arc::as_ptr).collect();
        for handle in handles {
            let work = lock(&self.command_buffers).get(&handle).map(|it| (it.dispatches.clone(), it.gaps.clone()));
            let (dispatches, gaps) = work.unwrap_or_default();
            gaps.into_iter().for_each(rerun::report_gap);
            for dispatch in dispatches {
                if !known.insert(Arc::as_ptr(&dispatch)) {
                    pending.retain(|other| !Arc::ptr_eq(other, &dispatch));
                    rerun::report_gap(
                        "a dispatch cannot be captured, since it is submitted again before it has ended".into(),
                    );
                } else if dispatch.is_outdated() {
                    rerun::report_gap(
                        "a dispatch cannot be captured, since its descriptors were updated after it".into(),
                    );
                } else {
                    dispatch.clear();
                    pending.push(dispatch);
                }
            }
        }
    }

    /// Passes on the result of a call that waits or asks.
    unsafe fn after_wait(&self, result: vk::Result) -> vk::Result {
        self.catch_up();
        result
    }
}

pub extern "C" fn finish_at_exit() {
    let devices: Vec<_> = lock(&DEVICES).values().cloned().collect();
    // SAFETY: a device in the table has not been destroyed.
    devices.iter().for_each(|device| unsafe { device.finish() });
}

pub fn hook(name: &str) -> Option<*const ()> {
    Some(match name {
        "vkQueueSubmit" => submit as _,
        "vkQueueSubmit2" => submit_2 as _,
        "vkQueueWaitIdle" => wait_for_queue as _,
        "vkDeviceWaitIdle" => wait_for_device as _,
        "vkWaitForFences" => wait_for_fences as _,
        "vkGetFenceStatus" => query_fence as _,
        "vkWaitSemaphores" => wait_for_semaphores as _,
        "vkGetSemaphoreCounterValue" => query_semaphore as _,
        _ => return None,
    })
}

unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    let device = device_of(queue);
    device.submit(
        array(infos, count).iter().flat_map(|it| array(it.p_command_buffers, it.command_buffer_count)).copied(),
    );
    (device.next.fp_v1_0().queue_submit)(queue, count, infos, fence)
}

unsafe extern "system" fn submit_2(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo2<'_>,
    fence: vk::Fence,
) -> vk::Result {
    let device = device_of(queue);
    let buffers =
        array(infos, count).iter().flat_map(|it| array(it.p_command_buffer_infos, it.command_buffer_info_count));
    device.submit(buffers.map(|it| it.command_buffer));
    (device.next.fp_v1_3().queue_submit2)(queue, count, infos, fence)
}

unsafe extern "system" fn wait_for_queue(queue: vk::Queue) -> vk::Result {
    let device = device_of(queue);
    device.after_wait((device.next.fp_v1_0().queue_wait_idle)(queue))
}

unsafe extern "system" fn wait_for_device(handle: vk::Device) -> vk::Result {
    let device = device_of(handle);
    device.after_wait((device.next.fp_v1_0().device_wait_idle)(handle))
}

unsafe extern "system" fn wait_for_fences(
    handle: vk::Device,
    count: u32,
    fences: *const vk::Fence,
    waits_for_all: vk::Bool32,
    timeout: u64,
) -> vk::Result {
    let device = device_of(handle);
    device.after_wait((device.next.fp_v1_0().wait_for_fences)(handle, count, fences, waits_for_all, timeout))
}

unsafe extern "system" fn query_fence(handle: vk::Device, fence: vk::Fence) -> vk::Result {
    let device = device_of(handle);
    device.after_wait((device.next.fp_v1_0().get_fence_status)(handle, fence))
}

unsafe extern "system" fn wait_for_semaphores(
    handle: vk::Device,
    info: *const vk::SemaphoreWaitInfo<'_>,
    timeout: u64,
) -> vk::Result {
    let device = device_of(handle);
    device.after_wait((device.next.fp_v1_2().wait_semaphores)(handle, info, timeout))
}

unsafe extern "system" fn query_semaphore(handle: vk::Device, semaphore: vk::Semaphore, value: *mut u64) -> vk::Result {
    let device = device_of(handle);
    device.after_wait((device.next.fp_v1_2().get_semaphore_counter_value)(handle, semaphore, value))
}
