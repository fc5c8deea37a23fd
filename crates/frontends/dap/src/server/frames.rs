//! Serves the requests from which the VS Code extension makes its Frame view.

use super::{Adapter, FollowUp};
use crate::messages::gpu_views::{PixelArguments, PixelRow};
use crate::messages::responses::ResponseBody;
use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use warpstep_protocol::{FragmentChoice, FragmentFate, ImageChoice, Motion, Picture, PixelEvent};

impl Adapter {
    pub fn image(&mut self, choice: ImageChoice) -> Result<ResponseBody> {
        let Picture { row, slot, size, bytes } = self.session()?.picture(choice)?;
        Ok(ResponseBody::Image { row, slot, size, png: BASE64_STANDARD.encode(bytes) })
    }

    pub fn pixel_history(&mut self, PixelArguments { image, pixel }: PixelArguments) -> Result<ResponseBody> {
        let describe = |PixelEvent { row, fragment, value }| PixelRow {
            row,
            passed: fragment.as_ref().is_some_and(|it| it.fate == FragmentFate::Passed),
            fragment: fragment.map(|it| it.to_string()),
            value,
        };
        self.with_progress("Searching the frame", true, |adapter| {
            let events = adapter.session()?.pixel_history(image, pixel)?;
            Ok(ResponseBody::Pixel { events: events.into_iter().map(describe).collect() })
        })
    }

    pub fn enter_fragment(&mut self, choice: FragmentChoice) -> Result<ResponseBody> {
        self.ensure_stopped()?;
        self.follow_up = Some(FollowUp::Resume(Motion::Reverse(Motion::Fragment(choice).into())));
        Ok(ResponseBody::Empty)
    }
}
