//! Finds the pixels whose centres a triangle covers. A centre on an edge counts if that is a top or a left one.

use super::clipping::SUBPIXELS;
use std::ops::Range;

const PIXEL: i64 = SUBPIXELS as i64;

/// The columns and the rows that may be drawn to.
pub type Window = [Range<i64>; 2];

/// Calls `each` with the first column and row of each quad that is touched, and a bit for each of its covered pixels.
pub fn cover(corners: [[f64; 2]; 3], [columns, rows]: &Window, mut each: impl FnMut(u32, u32, u32)) {
    let mut corners = corners.map(|corner| corner.map(|at| (at.clamp(-1e6, 1e6) * SUBPIXELS).round() as i64));
    let [[ax, ay], [bx, by], [cx, cy]] = corners;
    match ((bx - ax) * (cy - ay) - (cx - ax) * (by - ay)).signum() {
        0 => return,
        -1 => corners.swap(1, 2),
        _ => {}
    }
    let rows = rows.start.max(ay.min(by).min(cy) / PIXEL)..rows.end.min(ay.max(by).max(cy) / PIXEL + 1);
    let span = |row: i64| {
        let mut span = if rows.contains(&row) { columns.clone() } else { 0..0 };
        for index in 0..3 {
            let ([x, y], [next_x, next_y]) = (corners[index], corners[(index + 1) % 3]);
            let (across, down) = (next_x - x, next_y - y);
            let owns_edge = down < 0 || (down == 0 && across > 0);
            // A column is inside this edge where `at_first - slope * column` is not negative.
            let at_first = across * (row * PIXEL + PIXEL / 2 - y) - down * (PIXEL / 2 - x) - i64::from(!owns_edge);
            match down * PIXEL {
                0 if at_first < 0 => span = 0..0,
                0 => {}
                slope @ 1.. => span.end = span.end.min(at_first.div_euclid(slope) + 1),
                slope => span.start = span.start.max(-at_first.div_euclid(-slope)),
            }
        }
        span
    };
    for row in (rows.start & !1..rows.end).step_by(2) {
        let spans = [span(row), span(row + 1)];
        let filled = spans.iter().filter(|span| !span.is_empty());
        let Some(both) = filled.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else { continue };
        for column in (both.start & !1..both.end).step_by(2) {
            let bit = |corner: usize| u32::from(spans[corner / 2].contains(&(column + corner as i64 % 2))) << corner;
            let coverage = bit(0) | bit(1) | bit(2) | bit(3);
            if coverage != 0 {
                each(column as u32, row as u32, coverage);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Half pixels put many centres exactly on the edges.
        #[test]
        fn a_fan_covers_each_pixel_of_its_square_once(x in 2..=18i32, y in 2..=18i32, is_clockwise: bool) {
            let square = [[0.5, 0.5], [9.5, 0.5], [9.5, 9.5], [0.5, 9.5]];
            let mut counts = [[0; 12]; 12];
            for side in 0..4 {
                let mut corners = [[f64::from(x) / 2.0, f64::from(y) / 2.0], square[side], square[(side + 1) % 4]];
                corners.swap(0, usize::from(is_clockwise));
                cover(corners, &[0..12, 0..12], |x, y, coverage| {
                    (0..4).for_each(|it| counts[(y + it / 2) as usize][(x + it % 2) as usize] += coverage >> it & 1)
                });
            }
            let expected: [[u32; 12]; 12] = std::array::from_fn(|y| std::array::from_fn(|x| u32::from(x < 9 && y < 9)));
            prop_assert_eq!(counts, expected);
        }
    }
}
