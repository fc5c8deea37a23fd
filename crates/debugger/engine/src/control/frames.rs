//! Looks at a Vulkan program's frame: its rows, its images and its pixels' histories, and goes back into a fragment.

use super::Controller;
use crate::error::{Error, Result, refuse, to_error};
use warpstep_gpu_interface::{
    FragmentThread, FrameListing, Frames, ImageChoice, Picture, PixelEvent, Probe, ProbeHit, ReplayOutcome, lanes,
};
use warpstep_protocol::{FragmentChoice, StopReason};

fn to_png([width, height]: [u32; 2], pixels: &[u8]) -> std::result::Result<Vec<u8>, png::EncodingError> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Rgba);
    encoder.set_compression(png::Compression::Fast);
    encoder.write_header()?.write_image_data(pixels)?;
    Ok(file)
}

impl Controller<'_> {
    fn frames(&mut self) -> Result<&mut dyn Frames> {
        self.inferior.gpu.get_mut()?.frames().map_err(to_error)
    }

    /// Looks into the history, which leaves the focus and the selection as they were.
    fn look_back<T>(&mut self, look: impl FnOnce(&mut dyn Frames) -> std::result::Result<T, String>) -> Result<T> {
        self.frames()?;
        let host_frame = self.selection.host;
        let found = self.in_history(|control| look(control.frames()?).map_err(Error))?;
        self.selection.host = host_frame;
        Ok(found)
    }

    pub fn frame_listing(&mut self) -> Result<FrameListing> {
        Ok(self.frames()?.listing())
    }

    pub fn picture(&mut self, choice: &ImageChoice) -> Result<Picture> {
        let picture = self.look_back(|frames| frames.picture(choice))?;
        Ok(Picture { bytes: to_png(picture.size, &picture.bytes).map_err(to_error)?, ..picture })
    }

    pub fn pixel_history(&mut self, choice: &ImageChoice, pixel: [u32; 2]) -> Result<Vec<PixelEvent>> {
        let events = self.look_back(|frames| frames.pixel_history(choice, pixel))?;
        Ok(events.into_iter().map(|(event, _)| event).collect())
    }

    /// Goes back to the first statement of a fragment's shader.
    pub(super) fn enter_fragment(
        &mut self,
        FragmentChoice { image, pixel, event }: &FragmentChoice,
    ) -> Result<StopReason> {
        let events = self.look_back(|frames| frames.pixel_history(image, *pixel))?;
        let Some(FragmentThread { moments: [start, end], entry, thread }) =
            events.get(*event).and_then(|(_, thread)| *thread)
        else {
            return refuse(format!("The pixel's history has no fragment with the number {event}."));
        };
        let body = self.inferior.code.require_symbols(entry)?.after_prologue(entry);
        let probe = Probe { pcs: body.map(|place| place.pc).into_iter().collect(), ..Probe::default() };
        self.in_history(|control| {
            control.history()?.seek(start)?;
            while let ReplayOutcome::Hit(hit) = control.history()?.replay(end, &probe)? {
                let (ProbeHit::At(hit), gpu) = (hit, control.inferior.gpu.get()?) else { continue };
                if let Some(lane) =
                    lanes(hit.lanes).map(|index| hit.warp.lane(index)).find(|&it| gpu.coordinates(it) == Some(thread))
                {
                    control.inferior.gpu.set_focus(lane, 0);
                    return Ok(StopReason::Step);
                }
            }
            refuse("That fragment's shader has not run: it has failed an early test, or its turn has yet to come.")
        })
    }
}
