//! Runs captured work on the virtual GPU, and tells a debugger how it fits into its frame.

mod compare;
mod draw;
mod launch;
mod residents;

pub use launch::Variant;
pub use residents::Residents;

use super::capture::work::{Action, Bound, Clear, Exposed, Step, Surface, Work};
use super::objects::pipelines::{SHORT_ARRAY, Shader};
use super::raster::Launches;
use crate::interpose::current_call::{self, CallName};
use crate::process::CudaResult;
use crate::virtual_device::state::copy::{CopyDirection, RowCopy};
use crate::virtual_device::state::host_memory::CopyRows;
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::work::Work as StreamWork;
use crate::virtual_device::state::{LockedState, with_state};
use warpstep_agent_protocol::vulkan::{
    BoundResource, DrawArguments, FrameEvent, FrameItem, ItemKind, TEXEL_BYTES, UNDEFINED,
};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, CudaError, DEBUG_VARIABLE, DeviceCommand, HostEvent, MemoryKind, Rows, StreamId,
    StreamWork as Queued,
};

/// Up to this many bytes are sent in a command, which needs no reply.
const SMALL_UPLOAD: usize = 64 << 10;

fn with_virtual_gpu<T>(body: impl FnOnce(&mut LockedState<'_>) -> T) -> Option<T> {
    current_call::enter(&CallName("vkQueueSubmit"));
    let mut result = None;
    let _ = with_state(|state| {
        result = Some(body(state));
        Ok(())
    });
    result
}

/// Tells the user of work that is neither debugged nor checked.
pub fn report_gap(text: String) {
    with_virtual_gpu(|state| state.show_once(AgentRequest::Unsupported, text));
}

/// Returns the modules that have a breakpoint, or `None` if all work is of interest.
pub fn picked_modules() -> Option<Vec<u32>> {
    with_virtual_gpu(|state| state.ask(AgentQuery::PickedModules, |modules| modules))?
}

/// Loads a shader before its first use, so that breakpoints are bound by the time that a submission must be picked.
pub fn show_to_debugger(shader: &Shader) {
    if std::env::var_os(DEBUG_VARIABLE).is_some() {
        let mut settings = shader.settings.clone();
        settings.bindings.iter_mut().for_each(|binding| binding.count = binding.count.min(SHORT_ARRAY));
        with_virtual_gpu(|state| launch::load(state, shader, &settings));
    }
}

pub fn end_frame(frame: u64) {
    with_virtual_gpu(|state| {
        state.report(|_| HostEvent::Frame(FrameEvent::End(frame)));
        state.ask(AgentQuery::Ready, |()| ())
    });
}

pub fn release(residents: &mut Residents) {
    let addresses = residents.take_all();
    if !addresses.is_empty() {
        with_virtual_gpu(|state| addresses.into_iter().for_each(|address| state.release(address, None)));
    }
}

/// One pass or dispatch that is being run.
struct Run<'a, 'b> {
    state: &'a mut LockedState<'b>,
    residents: &'a mut Residents,
    work: &'a Work,
    /// The allocations that last for one step.
    temporaries: Vec<u64>,
}

impl Run<'_, '_> {
    /// The debugger takes the moment at which an event arrives, so all work before it must have ended.
    fn tell(&mut self, event: FrameEvent) {
        let _ = self.state.wait_for_device();
        self.state.report(|_| HostEvent::Frame(event))
    }

    unsafe fn copy(&mut self, to: u64, from: u64, size: usize) -> CudaResult {
        let [to, from] = [to, from].map(|address| CopyRows::from_program(Rows::single(address, size as u64)));
        self.state.transfer(StreamWork::Copy(vec![RowCopy { to, from }], CopyDirection::BY_ADDRESS), None)?;
        self.state.wait_for_device()
    }

    fn upload(&mut self, address: u64, bytes: &[u8]) -> CudaResult {
        match bytes.len() {
            0 => {}
            1..=SMALL_UPLOAD => {
                let write = Queued::Command(DeviceCommand::Write { address, bytes: bytes.to_vec().into() });
                self.state.enqueue(StreamId::legacy(CURRENT_DEVICE.get()), write)
            }
            // SAFETY: the source is the slice.
            size => unsafe { self.copy(address, bytes.as_ptr() as u64, size)? },
        }
        Ok(())
    }

    fn download<T: bytemuck::Pod>(&mut self, address: u64, count: usize) -> CudaResult<Vec<T>> {
        let mut values = bytemuck::zeroed_vec::<T>(count);
        // SAFETY: the target is the vector, in which any bytes are valid.
        unsafe { self.copy(values.as_mut_ptr() as u64, address, size_of_val(&values[..]))? };
        Ok(values)
    }

    fn fill(&mut self, rows: Rows, pattern: &[u8]) -> CudaResult {
        self.state.transfer(StreamWork::Fill(vec![rows], pattern.into()), None)
    }

    fn temporary(&mut self, size: usize) -> CudaResult<u64> {
        let address = self.state.allocate(size.max(1) as u64, MemoryKind::Device)?;
        Ok(*self.temporaries.push_mut(address))
    }

    fn temporary_with<T: bytemuck::Pod>(&mut self, values: &[T]) -> CudaResult<u64> {
        let address = self.temporary(size_of_val(values))?;
        self.upload(address, bytemuck::cast_slice(values)).map(|()| address)
    }

    fn zeroed_temporary(&mut self, size: usize) -> CudaResult<u64> {
        let address = self.temporary(size)?;
        self.fill(Rows::single(address, size as u64), &[0]).map(|()| address)
    }

    /// Frees the temporaries from this one on.
    fn free_temporaries(&mut self, first: usize) {
        self.temporaries.drain(first..).for_each(|address| self.state.release(address, None));
    }

    fn clear(&mut self, Clear { surface, area, value }: &Clear) -> CudaResult {
        let level = self.residents.level(surface);
        let texel = value.map_or([UNDEFINED; 4], |value| surface.layout.format.round(value));
        let (pitch, width) = (u64::from(level.extent[0]) * TEXEL_BYTES, u64::from(area.extent.width) * TEXEL_BYTES);
        let mut starts = (0..level.extent[2])
            .filter_map(|slice| level.locate([area.offset.x.into(), area.offset.y.into(), slice.into()]));
        starts.try_for_each(|address| {
            self.fill(Rows { address, width, pitch, count: area.extent.height.into() }, bytemuck::bytes_of(&texel))
        })
    }

    fn describe(&self, frame: u64, step: &Step) -> FrameItem {
        let of_surface = |slot, surface: &Surface, is_attachment| BoundResource {
            slot,
            description: surface.description.to_string(),
            image: Some((self.residents.level(surface), surface.layout.format)),
            is_attachment,
        };
        let plain = |slot, description: &String| BoundResource {
            slot,
            description: description.clone(),
            image: None,
            is_attachment: false,
        };
        let mut resources: Vec<_> =
            step.attachments.named().map(|(slot, surface)| of_surface(slot, surface, true)).collect();
        let mut text = step.text.clone();
        match &step.action {
            Action::Draw(draw) => {
                resources.extend(draw.indices.iter().map(|(bytes, _)| plain("indices".into(), &bytes.description)));
                for (attribute, (bytes, _)) in draw.state.attributes.iter().zip(&draw.attributes) {
                    resources.extend(
                        bytes.iter().map(|it| plain(format!("attribute{}", attribute.location), &it.description)),
                    );
                }
            }
            Action::Refused(refusal) => text += &format!(", which does not run: it has {refusal}"),
            Action::Clear(_) | Action::Dispatch(..) => {}
        }
        for (binding, all) in step.shaders().iter().flat_map(|it| it.settings.bindings.iter().zip(&it.descriptors)) {
            for (element, bound) in all.iter().enumerate().take(SHORT_ARRAY as usize) {
                let index = if all.len() > 1 { format!("[{element}]") } else { String::new() };
                let slot = format!("{}.{}{index}", binding.set, binding.binding);
                resources.extend(match bound {
                    _ if resources.iter().any(|known| known.slot == slot) => None,
                    Bound::Buffer { description, .. } => Some(plain(slot, description)),
                    Bound::Image { levels, .. } => levels.first().map(|first| of_surface(slot, first, false)),
                    Bound::Nothing => None,
                });
            }
        }
        FrameItem {
            frame,
            kind: step.kind,
            text,
            labels: step.labels.clone(),
            resources,
            runs: !matches!(step.action, Action::Refused(_)),
        }
    }

    unsafe fn perform(&mut self, step: &Step, launches: &mut Launches) -> CudaResult {
        match &step.action {
            Action::Clear(clears) => clears.iter().try_for_each(|clear| self.clear(clear)),
            Action::Draw(draw) => self.draw(draw, &step.attachments, launches),
            Action::Dispatch(shader, counts) => {
                let [x, y, z, ..] = counts.each()[0];
                let descriptors = self.descriptors(shader)?;
                self.launch(shader, &descriptors, [x, y, z], &DrawArguments::default())
            }
            Action::Refused(refusal) => {
                let command = step.text.split(['(', ' ']).next().unwrap_or_default();
                self.state.show_once(
                    AgentRequest::Unsupported,
                    format!("the virtual GPU does not run a {command} with {refusal}"),
                );
                Err(CudaError::NotSupported)
            }
        }
    }

    /// Returns whether the step has run to its end.
    unsafe fn step(&mut self, frame: u64, step: &Step, launches: &mut Launches) -> bool {
        current_call::enter(&CallName("vkQueueSubmit"));
        step.site.iter().for_each(|site| self.state.report_earlier_call(site));
        self.tell(FrameEvent::Begin(self.describe(frame, step)));
        let result = self.perform(step, launches);
        // A fault has been reported, and belongs to this step alone.
        if self.state.device().failure.take().is_some() {
            self.state.command(DeviceCommand::Recover);
        } else if let Some(error) = result.err().filter(|&error| error != CudaError::NotSupported) {
            self.state
                .show_once(AgentRequest::Unsupported, format!("the virtual GPU could not run a shader: {error:?}"));
        }
        self.tell(FrameEvent::Ran);
        self.free_temporaries(0);
        result.is_ok()
    }

    fn expose(&mut self, group: u64, parts: &[Exposed]) {
        if !self.work.exposed.is_empty() {
            let ranges = parts.iter().map(|part| self.residents.locate_exposed(self.work, part)).collect();
            self.tell(FrameEvent::Exposed { group, ranges });
        }
    }

    unsafe fn run(&mut self, frame: u64) -> CudaResult {
        let work = self.work;
        self.state.wait_for_device()?;
        self.load_inputs()?;
        let mut launches = Launches::new(work.steps[0].attachments.area);
        let mut failures = 0;
        for steps in work.steps.chunk_by(|a, b| a.group == b.group) {
            self.expose(steps[0].group, &work.exposed);
            failures += steps.iter().filter(|step| !self.step(frame, step, &mut launches)).count();
            self.expose(steps[0].group, &[]);
        }
        let verdict = self.compare_outputs(failures == 0)?;
        if work.steps[0].kind == ItemKind::Pass {
            self.tell(FrameEvent::Compared(verdict));
        }
        Ok(())
    }
}

/// # Safety
/// The driver must have ended the work.
pub unsafe fn run(residents: &mut Residents, frame: u64, work: &Work) {
    with_virtual_gpu(|state| {
        work.steps.iter().flat_map(|step| &step.site).take(1).for_each(|site| state.report_earlier_call(site));
        if let Err(error) = (Run { state, residents, work, temporaries: Vec::new() }).run(frame) {
            state.show_once(
                AgentRequest::Unsupported,
                format!("the virtual GPU could not run a pass or a dispatch: {error:?}"),
            );
            residents.take_all().into_iter().for_each(|address| state.release(address, None));
        }
    });
}
