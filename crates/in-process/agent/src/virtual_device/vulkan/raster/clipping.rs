//! Clips primitives, and takes their corners to the screen.

use super::super::objects::draw_state::DrawState;
use warpstep_agent_protocol::vulkan::{DISTANCES, VertexPosition};

/// Positions on the screen are multiples of one over this, as on every common GPU.
pub const SUBPIXELS: f64 = 256.0;
/// Clipping moves an edge a little, so at the sides it happens only this many viewports away.
const GUARD_BAND: f64 = 8.0;
/// The planes are the four sides, the eye's, the near and the far one, and the shader's own.
const PLANES: usize = 7 + DISTANCES;

/// A point of a primitive, as a weight for each of its vertices.
pub type Mix = [f64; 3];

#[derive(Debug, Clone, Copy)]
pub struct ScreenPoint {
    pub place: [f64; 2],
    pub depth: f64,
    /// The weights of the vertices, divided by w.
    pub weights: Mix,
    pub point_coordinates: [f64; 2],
}

fn mixed(mix: Mix, values: [f32; 3]) -> f64 {
    mix.into_iter().zip(values).filter(|(weight, _)| *weight != 0.0).map(|(weight, it)| weight * f64::from(it)).sum()
}

pub struct Clipper<'a> {
    pub state: &'a DrawState,
    pub vertices: [&'a VertexPosition; 3],
}

impl Clipper<'_> {
    fn position(&self, mix: Mix) -> [f64; 4] {
        [0, 1, 2, 3].map(|axis| mixed(mix, self.vertices.map(|vertex| vertex.clip[axis])))
    }

    /// A point is inside if none of these is negative.
    fn distances(&self, mix: Mix) -> [f64; PLANES] {
        let [x, y, z, w] = self.position(mix);
        let [near, far] = if self.state.clips_depth { [z, w - z] } else { [0.0; 2] };
        let side = GUARD_BAND * w;
        let fixed = [side + x, side - x, side + y, side - y, w - 1e-30, near, far];
        std::array::from_fn(|plane| match plane.checked_sub(fixed.len()) {
            Some(own) => mixed(mix, self.vertices.map(|vertex| vertex.clip_distances[own])),
            None => fixed[plane],
        })
    }

    /// Returns what is left of a point, a line or a triangle, by its corners.
    pub fn clip(&self, corners: usize) -> Vec<Mix> {
        let is_culled = (0..DISTANCES).any(|it| self.vertices.iter().all(|vertex| vertex.cull_distances[it] < 0.0));
        // A line that passes beside the view is not drawn, even if it is wide enough to reach in.
        let is_beyond = |axis: usize, sign: f32| self.vertices[..2].iter().all(|it| sign * it.clip[axis] > it.clip[3]);
        let is_outside = corners == 2 && (0..2).any(|axis| is_beyond(axis, 1.0) || is_beyond(axis, -1.0));
        if is_culled
            || is_outside
            || !self.vertices.iter().all(|vertex| vertex.clip.iter().all(|value| value.is_finite()))
        {
            return Vec::new();
        }
        let with_distances = |mix| (mix, self.distances(mix));
        let mut points: Vec<_> = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]][..corners]
            .iter()
            .copied()
            .map(with_distances)
            .collect();
        for plane in 0..PLANES {
            if points.iter().all(|(_, distances)| distances[plane] >= 0.0) {
                continue;
            }
            let mut kept = Vec::new();
            for (index, &(mix, distances)) in points.iter().enumerate() {
                let (next, next_distances) = points[(index + 1) % points.len()];
                let [own, other] = [distances[plane], next_distances[plane]];
                kept.extend((own >= 0.0).then_some((mix, distances)));
                // A line does not lead back to its start.
                if (own >= 0.0) != (other >= 0.0) && (corners == 3 || index == 0) {
                    let share = own / (own - other);
                    kept.push(with_distances([0, 1, 2].map(|it| mix[it] + share * (next[it] - mix[it]))));
                }
            }
            points = kept;
        }
        points.into_iter().map(|(mix, _)| mix).collect()
    }

    pub fn to_screen(&self, mix: Mix) -> ScreenPoint {
        let ([x, y, z, w], view) = (self.position(mix), self.state.viewport);
        let place = [(x, view.x, view.width), (y, view.y, view.height)].map(|(at, start, size)| {
            let exact = f64::from(start) + f64::from(size) * 0.5 * ((at / w).clamp(-GUARD_BAND, GUARD_BAND) + 1.0);
            (exact * SUBPIXELS).round_ties_even() / SUBPIXELS
        });
        let depth = f64::from(view.min_depth) + f64::from(view.max_depth - view.min_depth) * z / w;
        ScreenPoint { place, depth, weights: mix.map(|weight| weight / w), point_coordinates: [0.0; 2] }
    }
}
