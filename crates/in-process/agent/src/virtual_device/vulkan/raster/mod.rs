//! Turns the primitives of a draw into quads, as Vulkan's chapter on rasterization defines that.

pub mod assembly;
mod clipping;
mod coverage;

use super::objects::draw_state::DrawState;
use ash::vk::{self, PolygonMode};
use assembly::Primitive;
use clipping::{Clipper, ScreenPoint};
use coverage::{Window, cover};
use warpstep_agent_protocol::vulkan::{Format, Numbers, Plane, Quad, Triangle, VertexPosition};

/// Sorts the quads of a pass into launches, of which none covers a pixel twice.
pub struct Launches {
    area: vk::Rect2D,
    /// For each pixel of the area, the number of the first launch that may cover it again.
    next: Vec<u32>,
    /// The number of the first of `quads`.
    first: u32,
    quads: Vec<Vec<Quad>>,
    triangles: Vec<Triangle>,
    pub quad_count: usize,
}

impl Launches {
    pub fn new(area: vk::Rect2D) -> Launches {
        let next = vec![0; area.extent.width as usize * area.extent.height as usize];
        Launches { area, next, first: 0, quads: Vec::new(), triangles: Vec::new(), quad_count: 0 }
    }

    fn add(&mut self, quad: Quad) {
        let vk::Rect2D { offset, extent } = self.area;
        let pixels = (0..4).filter(|corner| quad.coverage >> corner & 1 == 1).map(|corner| {
            (quad.y + corner / 2 - offset.y as u32) as usize * extent.width as usize
                + (quad.x + corner % 2 - offset.x as u32) as usize
        });
        let launch = pixels.clone().fold(self.first, |launch, pixel| launch.max(self.next[pixel]));
        pixels.for_each(|pixel| self.next[pixel] = launch + 1);
        let index = (launch - self.first) as usize;
        self.quads.resize_with(self.quads.len().max(index + 1), Vec::new);
        self.quads[index].push(quad);
        self.quad_count += 1;
    }

    /// Hands out the triangles so far, and the quads of each launch.
    pub fn take(&mut self) -> (Vec<Triangle>, Vec<Vec<Quad>>) {
        self.first += self.quads.len() as u32;
        self.quad_count = 0;
        (std::mem::take(&mut self.triangles), std::mem::take(&mut self.quads))
    }
}

/// Twice the area of a polygon. It is positive if the corners go counter-clockwise on the screen.
fn signed_area(points: &[ScreenPoint]) -> f64 {
    let edges = points.iter().zip(points.iter().cycle().skip(1));
    edges.map(|(from, to)| to.place[0] * from.place[1] - from.place[0] * to.place[1]).sum()
}

/// The plane through a value at three points, with its origin at `origin`.
fn plane(points: [ScreenPoint; 3], origin: [f64; 2], value: impl Fn(&ScreenPoint) -> f64) -> Plane {
    let [_, b, c] = points
        .map(|it| [it.place[0] - points[0].place[0], it.place[1] - points[0].place[1], value(&it) - value(&points[0])]);
    let area = b[0] * c[1] - c[0] * b[1];
    let slopes = [(b[2] * c[1] - c[2] * b[1]) / area, (c[2] * b[0] - b[2] * c[0]) / area];
    let change: f64 = (0..2).map(|axis| slopes[axis] * (origin[axis] - points[0].place[axis])).sum();
    [slopes[0], slopes[1], value(&points[0]) + change].map(|it| it as f32)
}

pub struct Rasteriser<'a> {
    pub state: &'a DrawState,
    pub depth_format: Option<Format>,
    pub launches: &'a mut Launches,
}

impl Rasteriser<'_> {
    fn window(&self) -> Window {
        let (view, rectangles) = (self.state.viewport, [self.state.scissor, self.launches.area]);
        let columns = rectangles.map(|it| (it.offset.x, it.extent.width));
        let rows = rectangles.map(|it| (it.offset.y, it.extent.height));
        [(columns, [view.x, view.x + view.width]), (rows, [view.y, view.y + view.height])].map(|(ranges, [a, b])| {
            let viewport = (a.min(b) - 0.5).ceil() as i64..(a.max(b) - 0.5).ceil() as i64;
            ranges.into_iter().fold(viewport, |all, (start, size)| {
                all.start.max(start.into())..all.end.min(i64::from(start) + i64::from(size))
            })
        })
    }

    fn fill(&mut self, polygon: &[ScreenPoint], base: Triangle) {
        let window = self.window();
        for pair in polygon[1..].windows(2) {
            let points = [polygon[0], pair[0], pair[1]];
            let (triangle, mut first) = (self.launches.triangles.len() as u32, None);
            cover(points.map(|point| point.place), &window, |x, y, coverage| {
                first.get_or_insert([x, y].map(f64::from));
                self.launches.add(Quad { x, y, triangle, coverage })
            });
            // An origin near the pixels keeps the planes precise.
            let Some(origin) = first else { continue };
            self.launches.triangles.push(Triangle {
                origin: origin.map(|at| at as f32),
                weights: [0, 1, 2].map(|corner| plane(points, origin, |point| point.weights[corner])),
                depth: plane(points, origin, |point| point.depth),
                point_coordinates: [0, 1].map(|axis| plane(points, origin, |point| point.point_coordinates[axis])),
                ..base
            });
        }
    }

    fn point(&mut self, centre: ScreenPoint, size: f32, base: Triangle) {
        let corner = |point_coordinates: [f64; 2]| {
            let place =
                [0, 1].map(|axis| centre.place[axis] + (point_coordinates[axis] - 0.5) * f64::from(size.max(1.0)));
            ScreenPoint { place, point_coordinates, ..centre }
        };
        self.fill(&[[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]].map(corner), base)
    }

    /// A line is a rectangle around its segment.
    fn line(&mut self, from: ScreenPoint, to: ScreenPoint, base: Triangle) {
        let [across, down] = [0, 1].map(|axis| to.place[axis] - from.place[axis]);
        let scale = 0.5 * f64::from(self.state.line_width) / across.hypot(down);
        let corner = |(end, side): (ScreenPoint, f64)| ScreenPoint {
            place: [end.place[0] - side * down * scale, end.place[1] + side * across * scale],
            ..end
        };
        if scale.is_finite() {
            self.fill(&[(from, 1.0), (to, 1.0), (to, -1.0), (from, -1.0)].map(corner), base)
        }
    }

    fn depth_bias(&self, polygon: &[ScreenPoint]) -> f64 {
        let Some(format) = self.depth_format.filter(|_| self.state.biases_depth) else { return 0.0 };
        let [constant, clamp, factor] = self.state.depth_bias.map(f64::from);
        // Clipping can leave a sliver, whose slope the rounding of its corners spoils.
        let triangles = polygon[1..].windows(2).map(|pair| [polygon[0], pair[0], pair[1]]);
        let largest = triangles.max_by(|a, b| signed_area(a).abs().total_cmp(&signed_area(b).abs()));
        let slope = largest.map(|points| plane(points, [0.0; 2], |it| it.depth)).map(|[x, y, _]| x.abs().max(y.abs()));
        let slope = slope.filter(|slope| slope.is_finite()).unwrap_or(0.0);
        let step = match format.numbers {
            Numbers::Float => polygon.iter().fold(0.0, |largest, it| it.depth.abs().max(largest)).log2().floor() - 23.0,
            _ => -f64::from(format.bits[0]),
        };
        let bias = f64::from(slope) * factor + step.exp2() * constant;
        if clamp > 0.0 {
            bias.min(clamp)
        } else if clamp < 0.0 {
            bias.max(clamp)
        } else {
            bias
        }
    }

    /// `number` is the primitive's `gl_PrimitiveID`.
    pub fn draw(&mut self, mut primitive: Primitive, number: u32, positions: &[VertexPosition]) {
        let (state, corners) = (self.state, primitive.corners);
        primitive.vertices[..corners].rotate_left(primitive.provoking);
        let clipper = Clipper { state, vertices: primitive.vertices.map(|vertex| &positions[vertex as usize]) };
        let mixes = clipper.clip(corners);
        let mut points: Vec<_> = mixes.iter().map(|&mix| clipper.to_screen(mix)).collect();
        let mut base = Triangle { vertices: primitive.vertices, primitive: number, is_front: 1, ..Triangle::default() };
        match (corners, &points[..]) {
            (1, &[centre]) => return self.point(centre, clipper.vertices[0].point_size, base),
            (2, &[from, to]) => return self.line(from, to, base),
            (3, [_, _, _, ..]) => {}
            _ => return,
        }
        let area = signed_area(&points);
        let is_front = if state.front_face == vk::FrontFace::CLOCKWISE { area < 0.0 } else { area > 0.0 };
        if state.cull_mode.contains(if is_front { vk::CullModeFlags::FRONT } else { vk::CullModeFlags::BACK }) {
            return;
        }
        base.is_front = is_front.into();
        let bias = self.depth_bias(&points);
        points.iter_mut().for_each(|point| point.depth += bias);
        match state.polygon_mode {
            PolygonMode::LINE => {
                (0..points.len()).for_each(|it| self.line(points[it], points[(it + 1) % points.len()], base))
            }
            PolygonMode::POINT => {
                for (mix, &centre) in mixes.iter().zip(&points) {
                    mix.iter()
                        .position(|&weight| weight == 1.0)
                        .into_iter()
                        .for_each(|it| self.point(centre, clipper.vertices[it].point_size, base));
                }
            }
            _ => self.fill(&points, base),
        }
    }
}
