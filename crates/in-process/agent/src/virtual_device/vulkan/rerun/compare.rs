//! Compares what the virtual GPU has written with the driver's results.

use super::super::capture::work::{Captured, Region, Step, UsedSurface};
use super::Run;
use super::residents::{Key, Known, key_of};
use crate::process::CudaResult;
use warpstep_agent_protocol::AgentRequest;
use warpstep_agent_protocol::vulkan::{Format, Numbers, Texel, UNDEFINED, is_rounding};

const CAUSES: &str = "a race, the order of atomics, an undefined operation or rounding can cause that";
/// Drivers may filter textures with no more precision than this format has.
const FILTERED: Format = Format { numbers: Numbers::Unorm, bits: [8; 4] };

/// The layer does not know a buffer's types. Small integers look like subnormal floats, and must be equal.
fn is_same_word(own: &[u8], drivers: &[u8]) -> bool {
    let float = |bytes: &[u8]| bytes.try_into().map(f32::from_le_bytes).ok().filter(|value| !value.is_subnormal());
    let is_usual_nan =
        |bytes| float(bytes).is_some_and(|value| matches!(value.to_bits() << 1 >> 1, 0x7FC0_0000 | 0x7FFF_FFFF));
    own == drivers
        || float(own).zip(float(drivers)).is_some_and(|(a, b)| is_rounding(a, b))
        || (is_usual_nan(own) && is_usual_nan(drivers))
}

/// Whether a texel could come from sampling an image up to a pixel away from `index`. GPUs may place edges that
/// differently: each channel lies between the least and the greatest of the neighbours.
fn is_on_edge(format: Format, texel: Texel, image: &[Texel], width: usize, index: usize) -> bool {
    let (x, y) = (index % width, index / width);
    let around = (y.saturating_sub(1)..=y + 1)
        .flat_map(|y| (x.saturating_sub(1)..width.min(x + 2)).filter_map(move |x| image.get(y * width + x)));
    let nearest = std::array::from_fn(|channel| {
        let values = around.clone().map(|it| f32::from_bits(it[channel]));
        let [least, greatest] =
            [values.clone().fold(f32::INFINITY, f32::min), values.fold(f32::NEG_INFINITY, f32::max)];
        f32::from_bits(texel[channel]).max(least).min(greatest).to_bits()
    });
    around.clone().any(|it| *it == texel || it[0] == UNDEFINED)
        || (!format.is_integer() && format.is_close(nearest, texel))
}

/// How many texels differ by more than rounding.
#[derive(Default)]
struct Tally {
    compared: usize,
    on_edges: usize,
    elsewhere: usize,
}

impl Run<'_, '_> {
    unsafe fn compare_region(&mut self, Captured { what, after, .. }: &Captured<Region>, is_whole: bool) -> CudaResult {
        let Some(drivers) = after.as_ref().map(|after| after.bytes()) else { return Ok(()) };
        let own = self.download::<u8>(self.residents.address(key_of(what)), drivers.len())?;
        if is_whole
            && own != drivers
            && let Some(word) = own.chunks(4).zip(drivers.chunks(4)).position(|(a, b)| !is_same_word(a, b))
        {
            let text = format!(
                "a shader gives other results than the driver's at {}, from byte {}; {CAUSES}",
                what.place,
                4 * word
            );
            self.state.show_once(AgentRequest::Notice, text);
        }
        self.residents.remember(key_of(what), 0, Some(Known { bytes: own, stale: Vec::new() }));
        Ok(())
    }

    unsafe fn compare_surface(
        &mut self,
        Captured { what, after, .. }: &Captured<UsedSurface>,
        is_whole: bool,
        tally: &mut Tally,
    ) -> CudaResult {
        let (surface, key) = (&what.surface, Key::Surface(what.surface.key));
        surface.slices.clone().for_each(|slice| drop(self.residents.remember(key, slice, None)));
        let Some(after) = after.as_ref().filter(|_| is_whole) else { return Ok(()) };
        let (level, format, width) = (self.residents.level(surface), surface.layout.format, surface.extent[0] as usize);
        let mut first = None;
        let filters = self.work.steps.iter().any(Step::filters);
        let is_close =
            |a, b| a == b || format.is_close(a, b) || (filters && !format.is_integer() && FILTERED.is_close(a, b));
        for ((bytes, slice), depth) in
            after.bytes().chunks(surface.layout.slice_bytes(surface.extent)).zip(surface.slices.clone()).zip(0..)
        {
            let drivers = surface.layout.slice(bytes, surface.extent);
            let own = self.download::<Texel>(level.locate([0, 0, depth]).unwrap_or(level.address), drivers.len())?;
            let stale: Vec<_> = (0..own.len()).filter(|&it| !is_close(own[it], drivers[it])).collect();
            tally.compared += own.len();
            for &index in stale.iter().filter(|&&index| !own[index].contains(&UNDEFINED)) {
                let is_near = |texels: &[Texel], others| is_on_edge(format, texels[index], others, width, index);
                if what.is_attachment && is_near(&own, &drivers) && is_near(&drivers, &own) {
                    tally.on_edges += 1;
                } else {
                    tally.elsewhere += 1;
                    first.get_or_insert((index, own[index], drivers[index]));
                }
            }
            self.residents.remember(key, slice, Some(Known { bytes: bytes.into(), stale }));
        }
        // Each frame would differ in other places, so the user is told only of the first.
        if let Some((index, own, drivers)) = first.filter(|_| self.residents.reported.insert(what.place.clone())) {
            let [own, drivers] = [own, drivers].map(|texel| format.text(texel));
            let (x, y) = (index % width, index / width);
            let text = format!(
                "a shader gives other results than the driver's at {}, first {own} for {drivers} at ({x}, {y}); {CAUSES}",
                what.place
            );
            self.state.show_once(AgentRequest::Notice, text);
        }
        Ok(())
    }

    /// Also notes what the virtual GPU now holds. Unless all steps have run, there is nothing to compare. Returns the
    /// verdict on the images.
    pub(super) unsafe fn compare_outputs(&mut self, is_whole: bool) -> CudaResult<String> {
        self.work.regions.iter().try_for_each(|region| self.compare_region(region, is_whole))?;
        let mut tally = Tally::default();
        for surface in self.work.surfaces.iter().filter(|surface| surface.what.is_writable) {
            self.compare_surface(surface, is_whole, &mut tally)?;
        }
        Ok(match tally {
            Tally { compared: 0, .. } => "not compared with the driver's".into(),
            Tally { on_edges: 0, elsewhere: 0, .. } => "as the driver's".into(),
            Tally { compared, on_edges, elsewhere: 0 } => {
                format!("as the driver's, but for {on_edges} of {compared} texels on edges")
            }
            Tally { compared, on_edges, elsewhere } => {
                format!("unlike the driver's in {} of {compared} texels", on_edges + elsewhere)
            }
        })
    }
}

#[test]
fn floats_may_differ_by_rounding_but_small_integers_may_not() {
    let same = |a: u32, b: u32| is_same_word(&a.to_le_bytes(), &b.to_le_bytes());
    assert!(same(1f32.to_bits(), 1.0001f32.to_bits()) && same(0x7FFF_FFFF, 0xFFC0_0000));
    assert!(!same(1f32.to_bits(), 1.01f32.to_bits()) && !same(0, 1) && !same(-1i32 as u32, -2i32 as u32));
    assert!(!same(f32::INFINITY.to_bits(), 1f32.to_bits()));
}

#[test]
fn an_edge_may_move_by_one_pixel_but_not_by_two() {
    let row = [0.0, 0.0, 0.0, 1.0f32].map(|value| [value.to_bits(); 4]);
    assert_eq!([1, 2].map(|index| is_on_edge(FILTERED, row[3], &row, 4, index)), [false, true]);
}
