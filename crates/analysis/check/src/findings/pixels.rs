//! Tells which pixel each thread of a fragment shader works on.

use warpstep_agent_protocol::vulkan::{FrameEvent, Quad};
use warpstep_interpreter::Memory;

/// The quads of the running launch, if that shades fragments.
#[derive(Default)]
pub struct LaunchPixels(Vec<Quad>);

impl LaunchPixels {
    pub fn follow(&mut self, event: &FrameEvent, memory: &Memory) {
        self.0.clear();
        if let FrameEvent::Fragments(launch) = event
            && memory.find(launch.quads, !0) == Some((launch.quads, u64::from(launch.count) * size_of::<Quad>() as u64))
        {
            self.0.resize(launch.count as usize, Quad::default());
            memory.read(launch.quads, bytemuck::cast_slice_mut(&mut self.0));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns words to follow what a thread did, or none if it has no pixel.
    pub fn describe(&self, thread: u64) -> String {
        let pixel = |quad: &Quad| [u64::from(quad.x) + thread % 2, u64::from(quad.y) + thread / 2 % 2];
        self.0.get(thread as usize / 4).map(pixel).map(|[x, y]| format!(" at pixel ({x}, {y})")).unwrap_or_default()
    }
}
