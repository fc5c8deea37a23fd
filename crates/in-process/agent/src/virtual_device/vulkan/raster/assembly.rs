//! Groups a draw's vertices into points, lines and triangles.

use ash::vk::PrimitiveTopology as Topology;

/// The vertices are in their winding order. A line repeats its last, and a point its only one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Primitive {
    pub vertices: [u32; 3],
    pub corners: usize,
    /// The corner that gives flat values.
    pub provoking: usize,
}

/// `vertices` has no restart in it.
pub fn assemble(topology: Topology, provokes_last: bool, vertices: &[u32]) -> impl Iterator<Item = Primitive> {
    (0..).map_while(move |i: usize| {
        let (positions, corners, last) = match topology {
            Topology::POINT_LIST => ([i; 3], 1, 0),
            Topology::LINE_LIST => ([2 * i, 2 * i + 1, 2 * i + 1], 2, 1),
            Topology::LINE_STRIP => ([i, i + 1, i + 1], 2, 1),
            Topology::TRIANGLE_STRIP => ([i, i + 1 + i % 2, i + 2 - i % 2], 3, 2 - i % 2),
            Topology::TRIANGLE_FAN => ([i + 1, i + 2, 0], 3, 1),
            _ => ([3 * i, 3 * i + 1, 3 * i + 2], 3, 2),
        };
        let [a, b, c] = positions.map(|position| vertices.get(position).copied());
        Some(Primitive { vertices: [a?, b?, c?], corners, provoking: if provokes_last { last } else { 0 } })
    })
}
