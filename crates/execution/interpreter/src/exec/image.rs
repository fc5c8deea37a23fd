//! Carries out the operations on Vulkan's images, whose views and samplers are records in global memory.

use super::LaneFault;
use super::access::WarpMemory;
use super::texture::bad_read;
use crate::math::filtering::Sample;
use crate::memory::Memory;
use warpstep_agent_protocol::vulkan::{self, Format, Handle, ImageLevel, ImageView, Sampler, TEXEL_BYTES};
use warpstep_gpu_interface::{Extent, FaultCause, Mask, Owner, RegionKind, WARP_SIZE, lanes};
use warpstep_ir::{ImageAction, SampleOperands, Src, TextureOp};

/// Two levels of a volume give a sample this many texels.
const MAX_TAPS: usize = 16;

/// The record that was read last. The lanes of a warp nearly always share it.
struct LastRecord<T>(Option<(u64, T)>);

impl<T> LastRecord<T> {
    fn get(&mut self, handle: u64, memory: &Memory, decode: fn(&[u8]) -> Option<T>) -> Result<&T, FaultCause> {
        let read = || {
            let (address, mut bytes) = (Handle(handle).address(), vec![0; Handle(handle).length()]);
            memory.find(address, !0).filter(|(start, size)| address + bytes.len() as u64 <= start + size)?;
            memory.read(address, &mut bytes);
            Some((handle, decode(&bytes)?))
        };
        let record = self.0.take().filter(|(last, _)| *last == handle).or_else(read);
        Ok(&self.0.insert(record.ok_or(FaultCause::BadTexture(handle))?).1)
    }
}

fn decode_view(bytes: &[u8]) -> Option<ImageView> {
    let has_texels = |view: &ImageView| !view.levels.is_empty() && view.levels.iter().all(|level| level.texels() > 0);
    vulkan::decode(bytes).filter(has_texels)
}

fn outside(level: &ImageLevel, place: [i64; 3]) -> FaultCause {
    let owner = Owner::Unnamed(RegionKind::Image { extent: level.extent, texel: place });
    let whole = Extent { start: level.address, size: level.texels().saturating_mul(TEXEL_BYTES), owner };
    bad_read(whole.start.wrapping_add(whole.size), TEXEL_BYTES as u32, Some(whole))
}

impl WarpMemory<'_, '_, '_, '_> {
    fn round_texels(&mut self, op: &TextureOp, mask: Mask) -> Result<(), Box<LaneFault>> {
        for (channel, (&from, &to)) in op.coordinates.iter().zip(&op.to).enumerate().take(4) {
            let mut row = [0; WARP_SIZE];
            for lane in lanes(mask) {
                let word = self.registers.get(op.handle, lane);
                let format =
                    Format::from_word(word).ok_or_else(|| LaneFault::new(lane, FaultCause::BadTexture(word)))?;
                row[lane] = format.round_channel(channel, self.registers.get(from, lane) as u32);
            }
            to.into_iter().for_each(|to| self.registers.set_row(to, &row, mask));
        }
        Ok(())
    }

    #[inline(never)]
    pub fn image(&mut self, action: ImageAction, op: &TextureOp, mask: Mask) -> Result<(), Box<LaneFault>> {
        if action == ImageAction::Round {
            return self.round_texels(op, mask);
        }
        let memory = self.env.context.memory;
        let mut views = LastRecord(None);
        let mut samplers = LastRecord::<Sampler>(None);
        let mut results = vec![[0u64; WARP_SIZE]; op.to.len()];
        for lane in lanes(mask) {
            let fail = |cause| LaneFault::new(lane, cause);
            let get = |source: Src| self.registers.get(source, lane);
            let operand = |index: usize| op.coordinates.get(index).map_or(0, |&source| get(source) as u32);
            let view = views.get(get(op.handle), memory, decode_view).map_err(fail)?;
            let mut rows = results.iter_mut();
            let mut give = |words: &[u64]| words.iter().zip(&mut rows).for_each(|(&word, row)| row[lane] = word);
            match action {
                ImageAction::Sample(how) | ImageAction::Gather(how) | ImageAction::Level(how) => {
                    let handle = op.layer.map_or(0, get);
                    let sampler = samplers.get(handle, memory, |bytes| vulkan::decode(bytes)).map_err(fail)?;
                    let sample = Sample::new(view, sampler, how, SampleOperands::from_list(operand));
                    let mut taps = [(0, 0.0); MAX_TAPS];
                    match action {
                        ImageAction::Sample(_) => sample.taps(&mut taps[..2 * how.corners()]),
                        ImageAction::Gather(_) => taps[..4].copy_from_slice(&sample.gathered()),
                        _ => give(&sample.levels().map(|level| level.to_bits().into())),
                    }
                    give(&[sampler.comparison.into()]);
                    give(taps.map(|(address, weight)| [address, weight.to_bits().into()]).as_flattened());
                }
                ImageAction::Locate { faults_outside } => {
                    let place = [0, 1, 2].map(|axis| i64::from(operand(axis) as i32));
                    let level = view.levels.get(operand(3) as usize);
                    let address = level.and_then(|level| level.locate(place));
                    if address.is_none() && faults_outside {
                        return Err(fail(outside(level.unwrap_or(&ImageLevel::default()), place)));
                    }
                    give(&[address.unwrap_or(view.borders), address.is_some().into(), view.format.to_word()]);
                }
                ImageAction::Size | ImageAction::Round => {
                    give(&view.levels.get(operand(0) as usize).map_or([0; 3], |level| level.extent.map(u64::from)));
                    give(&[view.levels.len() as u64]);
                }
            }
        }
        for (to, row) in op.to.iter().zip(&results) {
            to.iter().for_each(|&to| self.registers.set_row(to, row, mask));
        }
        Ok(())
    }
}
