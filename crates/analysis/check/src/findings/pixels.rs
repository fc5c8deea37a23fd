//! Tells which pixel each thread of a fragment shader works on, and which threads are helpers.

use std::rc::Rc;
use warpstep_agent_protocol::vulkan::{FragmentOutcome, FragmentResult, FrameEvent, Quad};
use warpstep_gpu_interface::{Mask, WARP_SIZE};
use warpstep_interpreter::Memory;

/// The quads of a launch, if that shades fragments.
#[derive(Clone, Default)]
pub struct LaunchPixels {
    quads: Rc<Vec<Quad>>,
    /// The address of each thread's [`FragmentResult`].
    results: u64,
}

impl LaunchPixels {
    pub fn follow(&mut self, event: &FrameEvent, memory: &Memory) {
        *self = LaunchPixels::default();
        let FrameEvent::Fragments(launch) = event else { return };
        let holds =
            |address, each: usize| memory.find(address, !0) == Some((address, u64::from(launch.count) * each as u64));
        if holds(launch.quads, size_of::<Quad>()) && holds(launch.results, 4 * size_of::<FragmentResult>()) {
            let mut quads = vec![Quad::default(); launch.count as usize];
            memory.read(launch.quads, bytemuck::cast_slice_mut(&mut quads));
            *self = LaunchPixels { quads: quads.into(), results: launch.results };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.quads.is_empty()
    }

    /// The lanes of a warp whose pixel is not covered, or whose fragment has been discarded or has failed a test.
    pub fn helpers(&self, first_thread: u64, memory: &Memory) -> Mask {
        let quads = self.quads.get(first_thread as usize / 4..).unwrap_or_default();
        let results = &mut [FragmentResult::default(); WARP_SIZE][..WARP_SIZE.min(4 * quads.len())];
        memory
            .read(self.results + first_thread * size_of::<FragmentResult>() as u64, bytemuck::cast_slice_mut(results));
        results.iter().enumerate().fold(0, |helpers, (lane, result)| {
            let is_covered = quads[lane / 4].coverage >> (lane % 4) & 1 == 1;
            helpers | Mask::from(!is_covered || result.outcome != FragmentOutcome::Unfinished as u32) << lane
        })
    }

    pub fn pixel(&self, thread: u64) -> Option<[u64; 2]> {
        let quad = self.quads.get(thread as usize / 4)?;
        Some([u64::from(quad.x) + thread % 2, u64::from(quad.y) + thread / 2 % 2])
    }

    /// Returns words to follow what a thread did, or none if it has no pixel.
    pub fn describe(&self, thread: u64) -> String {
        self.pixel(thread).map(|[x, y]| format!(" at pixel ({x}, {y})")).unwrap_or_default()
    }
}
