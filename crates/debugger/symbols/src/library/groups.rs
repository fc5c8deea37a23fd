//! The views of cooperative groups. Most of what their methods return comes from the thread's coordinates.

use super::{Attempt, Instance, View, familiar};
use crate::error::Error;
use crate::template_name::{TemplateName, integer_argument};
use crate::types::{NumberType, Type};
use crate::value::Object;
use warpstep_gpu_interface::{Dim3, Unavailable};

/// Where a thread is in its launch.
struct Position {
    thread: Dim3,
    block: Dim3,
    block_extent: Dim3,
    grid_extent: Dim3,
    lane: u32,
}

impl Position {
    fn of(instance: Instance<'_>) -> Attempt<Position> {
        let Some((gpu, frame)) = instance.reader.thread()? else {
            let (first, one) = (Dim3([0; 3]), Dim3([1; 3]));
            return Ok(Position { thread: first, block: first, block_extent: one, grid_extent: one, lane: 0 });
        };
        let found = gpu.coordinates(frame.lane).zip(gpu.launch(frame.lane.warp));
        let (own, launch) = found.ok_or(Error::from(Unavailable::Exited))?;
        Ok(Position {
            thread: own.thread,
            block: own.block,
            block_extent: launch.block,
            grid_extent: launch.grid,
            lane: frame.lane.index,
        })
    }

    fn rank_in_block(&self) -> u64 {
        self.block_extent.position(self.thread).unwrap_or(0)
    }
}

fn word(value: u64) -> Object {
    Object::bits(Type::Number(NumberType::UNSIGNED), value)
}

fn vector(Dim3([x, y, z]): Dim3) -> Attempt<Object> {
    Ok(Object::bits(familiar(Type::vector("uint3"))?, u128::from(x) | u128::from(y) << 32 | u128::from(z) << 64))
}

pub fn block(instance: Instance<'_>) -> Attempt {
    let own = Position::of(instance)?;
    Ok(View::Properties(vec![
        ("thread_rank", word(own.rank_in_block())),
        ("size", word(own.block_extent.count())),
        ("thread_index", vector(own.thread)?),
        ("group_index", vector(own.block)?),
    ]))
}

pub fn grid(instance: Instance<'_>) -> Attempt {
    let own = Position::of(instance)?;
    let long = |value: u64| Object::bits(Type::Number(NumberType::UNSIGNED_LONG), value);
    let block_rank = own.grid_extent.position(own.block).unwrap_or(0);
    let block_size = own.block_extent.count();
    Ok(View::Properties(vec![
        ("thread_rank", long(block_rank.wrapping_mul(block_size).wrapping_add(own.rank_in_block()))),
        ("size", long(own.grid_extent.count().wrapping_mul(block_size))),
        ("block_rank", long(block_rank)),
        ("num_blocks", long(own.grid_extent.count())),
    ]))
}

/// A group whose type does not name its parent stores its place in that.
fn stored_place(instance: Instance<'_>) -> Attempt<[(&'static str, Object); 2]> {
    Ok([
        ("meta_group_rank", word(instance.integer("_data.coalesced.metaGroupRank")?)),
        ("meta_group_size", word(instance.integer("_data.coalesced.metaGroupSize")?)),
    ])
}

pub fn tile(instance: Instance<'_>) -> Attempt {
    let own = Position::of(instance)?;
    let name = TemplateName::of(instance.name());
    let size =
        familiar(name.arguments.first().and_then(|size| integer_argument(size)).filter(|&size| size > 0))? as u64;
    let mut properties = vec![("thread_rank", word(own.rank_in_block() % size)), ("size", word(size))];
    match name.arguments.get(1).map(|parent| TemplateName::of(parent).stem) {
        Some("void") => properties.extend(stored_place(instance)?),
        Some("thread_block") => properties.extend([
            ("meta_group_rank", word(own.rank_in_block() / size)),
            ("meta_group_size", word(own.block_extent.count().div_ceil(size))),
        ]),
        _ => {}
    }
    Ok(View::Properties(properties))
}

pub fn coalesced(instance: Instance<'_>) -> Attempt {
    let earlier = instance.integer("_data.coalesced.mask")? & ((1 << Position::of(instance)?.lane) - 1);
    let own =
        [("thread_rank", word(earlier.count_ones().into())), ("size", word(instance.integer("_data.coalesced.size")?))];
    Ok(View::Properties([own, stored_place(instance)?].concat()))
}
