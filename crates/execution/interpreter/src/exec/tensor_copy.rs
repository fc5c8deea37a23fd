//! Turns a copy through a tensor map into pieces. In shared memory, the box's rows lie one after the other.

use super::access::{AccessRequest, WarpMemory};
use super::async_copy::{CopyPlan, RawPiece};
use super::pending::CopyEffect;
use crate::memory::space_of;
use warpstep_agent_protocol::limits::SHARED_PER_SM;
use warpstep_agent_protocol::tensor_map::*;
use warpstep_gpu_interface::{AccessDirection, FaultCause, Space};
use warpstep_ir::{AsyncCopy, CHUNK_BYTES, CopyExtent, LaneFunction, Operation, Type, swizzle, window};
use zerocopy::IntoBytes;

const TILE_ALIGNMENT: u64 = 128;

/// The position in the tensor of an element.
type Coordinates = [i64; MAX_RANK];

/// The type of the map's elements, whether a reduction flushes subnormals, and whether a load rounds to TensorFloat-32.
fn element_of(map: &TensorMap) -> (Type, bool, bool) {
    use Type::*;
    let number = map.get(ELEMENT, 0) as usize;
    let ty = [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, Bf16, F32, F32][number];
    (ty, matches!(number, 8 | 12), matches!(number, 11 | 12))
}

/// The first element of each row of a box.
fn tiled_rows(map: &TensorMap, first: Coordinates) -> impl Iterator<Item = Coordinates> {
    std::iter::successors(Some(first), move |&(mut row)| {
        for axis in 1..map.rank() {
            row[axis] += map.get(STEPS, axis) as i64;
            if row[axis] < first[axis] + map.get(BOX, axis) as i64 {
                return Some(row);
            }
            row[axis] = first[axis];
        }
        None
    })
}

/// The first channel of each pixel of a column. The pixels walk through the bounding box, and on into the next image.
fn im2col_rows(map: &TensorMap, first: Coordinates, offsets: Vec<i64>) -> impl Iterator<Item = Coordinates> {
    let image = map.rank() - 1;
    let corner = |field, axis: usize| i64::from(map.get(field, axis - 1) as i16);
    let pixels = std::iter::successors(Some(first), move |&(mut pixel)| {
        for axis in 1..image {
            pixel[axis] += map.get(STEPS, axis) as i64;
            if pixel[axis] < map.extent(axis) as i64 + corner(UPPER_CORNER, axis) {
                return Some(pixel);
            }
            pixel[axis] = corner(LOWER_CORNER, axis);
        }
        pixel[image] += map.get(STEPS, image) as i64;
        Some(pixel)
    });
    pixels.take(map.get(BOX, 1) as usize).map(move |mut pixel| {
        pixel[1..].iter_mut().zip(&offsets).for_each(|(coordinate, offset)| *coordinate += offset);
        pixel
    })
}

/// The global address of element 0 of a row, unless the row is outside the tensor.
fn row_address(map: &TensorMap, row: &Coordinates) -> Option<u64> {
    (1..map.rank()).try_fold(map.get(ADDRESS, 0), |address, axis| {
        let index = u64::try_from(row[axis]).ok().filter(|&index| index < map.extent(axis))?;
        Some(address.wrapping_add(index.wrapping_mul(map.get(STRIDES, axis - 1))))
    })
}

impl WarpMemory<'_, '_, '_, '_> {
    fn read_tensor_map(&mut self, copy: &AsyncCopy, is_store: bool, lane: usize) -> Result<TensorMap, FaultCause> {
        let address = if is_store { copy.to } else { copy.from };
        let request = AccessRequest { address, direction: AccessDirection::Read, size: SIZE as u32, overhang: 0 };
        let address = self.generic_address(address, lane);
        let mut map = TensorMap([0; SIZE]);
        match (self.fault_at(request, address, CHUNK_BYTES), space_of(address)) {
            (Some(cause), _) => return Err(cause),
            (None, Space::Global | Space::Constant) => self.env.context.memory.read(address, &mut map.0),
            (None, Space::Parameter) => {
                let offset = (address - window(Space::Parameter)) as usize;
                map.0.copy_from_slice(&self.env.worker.arguments.as_bytes()[offset..][..SIZE]);
            }
            (None, space) => {
                return Err(FaultCause::BadOperand(format!(
                    "a tensor map in {space} memory; pass it as a const __grid_constant__ parameter"
                )));
            }
        }
        if !map.is_well_formed() {
            let reason = "a tensor map that was not encoded for this GPU, or that has been overwritten";
            return Err(FaultCause::BadOperand(reason.into()));
        }
        if map.get(INTERLEAVE, 0) != 0 {
            return Err(FaultCause::Unsupported("a tensor map with an interleaved layout".into()));
        }
        Ok(map)
    }

    pub fn plan_tensor_copy(&mut self, copy: &AsyncCopy, lane: usize) -> Result<CopyPlan, FaultCause> {
        let CopyExtent::Tensor { ref coordinates, ref im2col, is_store } = copy.extent else {
            unreachable!("not a tensor")
        };
        let map = self.read_tensor_map(copy, is_store, lane)?;
        let bad = |reason: &str| Err(FaultCause::BadOperand(reason.into()));
        if map.rank() != coordinates.len() || im2col.is_some() != (map.get(IS_IM2COL, 0) != 0) {
            return bad("a tensor copy whose dimensions or mode are not those of its map");
        }
        let mut first = Coordinates::default();
        first.iter_mut().zip(coordinates).for_each(|(to, &from)| *to = (self.registers.get(from, lane) as i32).into());
        let (ty, flushes, is_tf32) = element_of(&map);
        let element = i64::from(ty.size());
        if first[0] * element % i64::from(CHUNK_BYTES) != 0 {
            return bad("a box that does not begin at a multiple of 16 bytes in its row of the tensor");
        }
        if is_store && im2col.is_none() && first.iter().any(|&coordinate| coordinate < 0) {
            return bad("a tensor store at a negative coordinate");
        }
        let tile_end = if is_store { copy.from } else { copy.to };
        let tile = self.generic_address(tile_end, lane);
        let direction = if is_store { AccessDirection::Read } else { AccessDirection::Write };
        let request = AccessRequest { address: tile_end, direction, size: 1, overhang: 0 };
        if let Some(cause @ FaultCause::Misaligned(_)) = self.fault_at(request, tile, TILE_ALIGNMENT as u32) {
            return Err(cause);
        }

        let row_bytes = map.get(BOX, 0) as i64 * element;
        let span = CHUNK_BYTES << map.get(SWIZZLE, 0);
        let pitch = (row_bytes as u64).next_multiple_of(span.into());
        let most_rows = (SHARED_PER_SM / pitch) as usize + 1;
        let rows: Vec<_> = match im2col {
            None => tiled_rows(&map, first).take(most_rows).collect(),
            Some(offsets) => {
                let offsets = offsets.iter().map(|&offset| (self.registers.get(offset, lane) as u16).into());
                im2col_rows(&map, first, offsets.collect()).collect()
            }
        };
        // Hardware stores the last chunk whole, even if the tensor ends within it.
        let tensor_bytes =
            (map.extent(0) * element as u64).next_multiple_of(if is_store { CHUNK_BYTES.into() } else { 1 });
        // These are the bytes of a row that lie within the tensor's first dimension.
        let [inside_start, inside_end] =
            [0, tensor_bytes as i64].map(|edge| (edge - first[0] * element).clamp(0, row_bytes));
        let unit = if span == CHUNK_BYTES { row_bytes } else { CHUNK_BYTES.into() };
        let mut pieces = Vec::new();
        for (row, row_start) in rows.iter().zip((tile..).step_by(pitch as usize)) {
            let in_tensor = row_address(&map, row).map(|address| address.wrapping_add_signed(first[0] * element));
            let parts = [(0, inside_start, None), (inside_start, inside_end, in_tensor), (inside_end, row_bytes, None)];
            for (mut start, end, in_tensor) in parts.into_iter().filter(|part| part.2.is_some() || !is_store) {
                while start < end {
                    let size = (unit - start % unit).min(end - start);
                    let plain = row_start + start as u64;
                    let in_tile = Some(plain >> 32 << 32 | u64::from(swizzle(plain as u32, span, 0)));
                    let in_tensor = in_tensor.map(|address| address.wrapping_add(start as u64));
                    let (to, from) = if is_store { (in_tensor, in_tile) } else { (in_tile, in_tensor) };
                    pieces.push(RawPiece { to, from, size: size as u32 });
                    start += size;
                }
            }
        }
        let reduction = copy.reduction.map(|mut function| {
            function.mode.flush_to_zero = flushes;
            LaneFunction { ty, ..function }
        });
        let conversion =
            (is_tf32 && !is_store).then(|| LaneFunction::plain(Operation::ToTf32 { ties_away: false }, ty));
        Ok(CopyPlan {
            pieces,
            spaces: if is_store { [Space::Global, Space::Shared] } else { [Space::Shared, Space::Global] },
            alignment: 1,
            bytes: rows.len() as u32 * row_bytes as u32,
            effect: CopyEffect { fill: if map.get(FILLS_NAN, 0) != 0 { NAN_FILL } else { 0 }, conversion, reduction },
        })
    }
}
