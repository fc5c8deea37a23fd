//! Chooses the texels of a sample and their weights, as Vulkan's chapter on image operations defines them.

use warpstep_agent_protocol::vulkan::{EdgeMode, ImageLevel, ImageView, Sampler, TEXEL_BYTES};
use warpstep_ir::{SampleOperands, Sampling};

/// A texel's address and its weight.
pub type Tap = (u64, f32);

/// The axes of each face of a cube: the one that it faces, and those of its two coordinates, each with a sign.
const FACES: [[(usize, f32); 3]; 6] = [
    [(0, 1.0), (2, -1.0), (1, -1.0)],
    [(0, -1.0), (2, 1.0), (1, -1.0)],
    [(1, 1.0), (0, 1.0), (2, 1.0)],
    [(1, -1.0), (0, 1.0), (2, -1.0)],
    [(2, 1.0), (0, 1.0), (1, -1.0)],
    [(2, -1.0), (0, -1.0), (1, -1.0)],
];

fn face_of(direction: [f32; 3]) -> usize {
    let [x, y, z] = direction.map(f32::abs);
    let axis = if z >= x && z >= y { 2 } else { usize::from(y >= x) };
    2 * axis + usize::from(direction[axis] < 0.0)
}

/// Returns a direction along the axes of a face.
fn on_face(face: usize, direction: [f32; 3]) -> [f32; 3] {
    FACES[face].map(|(axis, sign)| direction[axis] * sign)
}

fn wrapped(at: i64, extent: i64, mode: EdgeMode) -> i64 {
    let mirrored = |at: i64| if at < 0 { -1 - at } else { at };
    match mode {
        _ if (0..extent).contains(&at) => at,
        EdgeMode::Repeat => at.rem_euclid(extent),
        EdgeMode::Mirror => extent - 1 - mirrored(at.rem_euclid(2 * extent) - extent),
        EdgeMode::Clamp => at.clamp(0, extent - 1),
        EdgeMode::Border => at,
        EdgeMode::MirrorOnce => mirrored(at).min(extent - 1),
    }
}

/// One thread's sample. The view has at least one level, and no extent is 0.
pub struct Sample<'a> {
    view: &'a ImageView,
    sampler: &'a Sampler,
    /// The face of a cube, which then counts as an image of two axes.
    face: Option<usize>,
    axes: usize,
    layer: i64,
    place: [f32; 3],
    offset: [i64; 3],
    /// The level of detail, before and after it is clamped.
    detail: [f32; 2],
}

impl<'a> Sample<'a> {
    pub fn new(view: &'a ImageView, sampler: &'a Sampler, how: Sampling, given: SampleOperands<u32>) -> Sample<'a> {
        let mut place = given.place.map(f32::from_bits);
        let mut gradients = given.gradients.map(|gradient| gradient.map(f32::from_bits));
        let face = how.is_cube.then(|| face_of(place));
        if let Some(face) = face {
            let [major, s, t] = on_face(face, place);
            place = [0.5 * s / major + 0.5, 0.5 * t / major + 0.5, 0.0];
            gradients = gradients.map(|gradient| {
                let [by_major, by_s, by_t] = on_face(face, gradient);
                [major * by_s - s * by_major, major * by_t - t * by_major, 0.0].map(|it| 0.5 * it / (major * major))
            });
        }
        let axes = if how.is_cube { 2 } else { how.axes.min(3) as usize };
        let extent = view.levels[0].extent;
        let mut detail = f32::from_bits(given.level) + sampler.bias;
        if how.has_gradients {
            let length = |gradient: [f32; 3]| {
                (0..axes).map(|axis| (gradient[axis] * extent[axis] as f32).powi(2)).sum::<f32>().sqrt()
            };
            let [across, down] = gradients.map(length);
            let longest = across.max(down);
            detail += (longest / (longest / across.min(down)).min(sampler.anisotropy).max(1.0)).log2();
        }
        let [lowest, highest] = sampler.level_range;
        let clamped = detail.max(lowest).max(f32::from_bits(given.lowest_level)).min(highest);
        let layers = i64::from(extent[2]) / if how.is_cube { 6 } else { 1 };
        let layer = (f32::from_bits(given.layer).round_ties_even() as i64).min(layers - 1).max(0);
        let offset = given.offset.map(|offset| (offset as i32).into());
        Sample { view, sampler, face, axes, layer, place, offset, detail: [detail, clamped] }
    }

    /// Returns the level that is sampled, which may lie between two, and the level of detail before it is clamped.
    pub fn levels(&self) -> [f32; 2] {
        let level = self.detail[1].max(0.0).min((self.view.levels.len() - 1) as f32);
        let blends = self.sampler.blends_levels && !self.view.format.is_integer();
        [if blends { level } else { (level + 0.5).ceil() - 1.0 }, self.detail[0]]
    }

    /// Returns `None` for the texel beyond a cube's corner, which does not exist.
    fn address(&self, level: &ImageLevel, mut at: [i64; 3]) -> Option<u64> {
        let extent = level.extent.map(i64::from);
        if let Some(mut face) = self.face {
            let size = extent[0];
            match [at[0], at[1]].map(|at| (0..size).contains(&at)) {
                [true, true] => {}
                [false, false] => return None,
                // The direction of the texel's centre leads to its neighbour on the next face.
                _ => {
                    let centre = |at: i64| (2 * at + 1) as f32 / size as f32 - 1.0;
                    let mut direction = [0.0; 3];
                    for ((axis, sign), value) in FACES[face].into_iter().zip([1.0, centre(at[0]), centre(at[1])]) {
                        direction[axis] = sign * value;
                    }
                    face = face_of(direction);
                    let [major, s, t] = on_face(face, direction);
                    at = [s, t, 0.0].map(|at| (((0.5 * at / major + 0.5) * size as f32) as i64).clamp(0, size - 1));
                }
            }
            at[2] = 6 * self.layer + face as i64;
        } else {
            (0..self.axes).for_each(|axis| at[axis] = wrapped(at[axis], extent[axis], self.sampler.edges[axis]));
            at[2] = if self.axes < 3 { self.layer } else { at[2] };
        }
        Some(level.locate(at).unwrap_or(self.view.borders.wrapping_add(u64::from(self.sampler.border) * TEXEL_BYTES)))
    }

    /// Fills the first of `taps`, or with `is_linear` all of them, with texels of one level. The first axis varies fastest.
    fn filter(&self, level: usize, is_linear: bool, weight: f32, taps: &mut [Tap]) {
        let level = &self.view.levels[level.min(self.view.levels.len() - 1)];
        let mut first = [0; 3];
        let mut fractions = [0.0; 3];
        for axis in 0..self.axes {
            let scale = if self.sampler.is_normalised { level.extent[axis] as f32 } else { 1.0 };
            let at = (self.place[axis] * scale - if is_linear { 0.5 } else { 0.0 }).clamp(-1e9, 1e9);
            let at = if at.is_nan() { 0.0 } else { at };
            first[axis] = at.floor() as i64 + self.offset[axis];
            fractions[axis] = if is_linear { at - at.floor() } else { 0.0 };
            if self.face.is_some() && !is_linear {
                first[axis] = first[axis].clamp(0, i64::from(level.extent[axis]) - 1);
            }
        }
        let mut missing = None;
        for (corner, tap) in taps.iter_mut().enumerate().take(if is_linear { usize::MAX } else { 1 }) {
            let steps = [0, 1, 2].map(|axis| (corner >> axis & 1) as i64);
            let share = |axis: usize| if steps[axis] == 1 { fractions[axis] } else { 1.0 - fractions[axis] };
            let address = self.address(level, [0, 1, 2].map(|axis| first[axis] + steps[axis]));
            *tap = (address.unwrap_or(level.address), weight * share(0) * share(1) * share(2));
            missing = missing.or(address.is_none().then_some(corner));
        }
        // That texel is the mean of the other three.
        if let Some(corner) = missing {
            let third = taps[corner].1 / 3.0;
            taps.iter_mut().for_each(|tap| tap.1 += third);
            taps[corner] = (taps[corner ^ 3].0, 0.0);
        }
    }

    /// Fills each half of `taps` from one level. Those that are not needed stay as they are.
    pub fn taps(&self, taps: &mut [Tap]) {
        let (sampler, [level, _]) = (self.sampler, self.levels());
        let is_linear = if self.detail[1] <= 0.0 { sampler.magnifies_linearly } else { sampler.minifies_linearly };
        let is_linear = is_linear && !self.view.format.is_integer();
        let (finer, coarser) = taps.split_at_mut(taps.len() / 2);
        self.filter(level as usize, is_linear, 1.0 - level.fract(), finer);
        if level.fract() > 0.0 {
            self.filter(level as usize + 1, is_linear, level.fract(), coarser);
        }
    }

    pub fn gathered(&self) -> [Tap; 4] {
        let mut taps = [(0, 0.0); 4];
        self.filter(0, true, 1.0, &mut taps);
        [2, 3, 1, 0].map(|corner| taps[corner])
    }
}
