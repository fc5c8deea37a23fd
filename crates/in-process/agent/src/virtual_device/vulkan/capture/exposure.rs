//! Finds the memory that launches may share with no barrier between them, so that a check can look for races in it.

use super::work::{Exposed, ExposedPart, Work};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use warpstep_agent_protocol::vulkan::{ImageLevel, ItemKind, TEXEL_BYTES};

/// Whether a command may order the shaders before it with those after it. Its masks are not looked at.
pub fn is_barrier(command: &str) -> bool {
    ["CmdPipelineBarrier", "CmdWaitEvents", "CmdBeginRenderPass", "CmdNextSubpass", "CmdEndRenderPass"]
        .iter()
        .any(|barrier| command.starts_with(barrier))
}

/// Returns a number for the steps between two barriers.
pub fn new_group() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// One work's use of a region or a surface.
struct Use {
    /// A buffer's identity, or that of a surface with its part.
    resource: (u64, Option<[u64; 2]>),
    bytes: Range<u64>,
    is_writable: bool,
    is_attachment: bool,
    work: usize,
    part: ExposedPart,
}

fn uses_of((index, work): (usize, &Work)) -> impl Iterator<Item = Use> {
    let regions = work.regions.iter().enumerate().map(move |(number, region)| Use {
        resource: (region.what.buffer.identity, None),
        bytes: region.what.bytes.clone(),
        is_writable: region.what.is_writable,
        is_attachment: false,
        work: index,
        part: ExposedPart::Region(number),
    });
    regions.chain(work.surfaces.iter().enumerate().map(move |(number, used)| Use {
        resource: (used.what.surface.key.identity, Some(used.what.surface.key.part)),
        bytes: 0..ImageLevel { address: 0, extent: used.what.surface.extent }.texels() * TEXEL_BYTES,
        is_writable: used.what.is_writable,
        is_attachment: used.what.is_attachment,
        work: index,
        part: ExposedPart::Surface(number),
    }))
}

fn expose_in_group(works: &mut [Work]) {
    let mut uses: Vec<_> = works.iter().enumerate().flat_map(uses_of).collect();
    uses.sort_by_key(|it| (it.resource, it.bytes.start));
    let mut rest = &uses[..];
    let mut next_place = 0;
    while let Some(first) = rest.first() {
        let mut end = first.bytes.end;
        let overlaps = |it: &&Use| {
            let overlaps = it.resource == first.resource && it.bytes.start < end;
            end = if overlaps { end.max(it.bytes.end) } else { end };
            overlaps
        };
        let overlapping;
        (overlapping, rest) = rest.split_at(1 + rest[1..].iter().take_while(overlaps).count());
        let has_several_launches =
            overlapping.iter().any(|it| it.work != first.work || works[it.work].steps[0].kind == ItemKind::Pass);
        // The fragments of a pass reach an attachment in their order.
        if has_several_launches
            && overlapping.iter().any(|it| it.is_writable)
            && !overlapping.iter().any(|it| it.is_attachment)
        {
            for it in overlapping {
                let place = next_place + it.bytes.start - first.bytes.start;
                works[it.work].exposed.push(Exposed { part: it.part, size: it.bytes.end - it.bytes.start, place });
            }
            next_place += (end - first.bytes.start).next_multiple_of(TEXEL_BYTES);
        }
    }
}

/// Fills in what each work of one command buffer exposes.
pub fn expose(works: &mut [Work]) {
    let shares_group = |a: &Work, b: &Work| a.steps.last().is_some_and(|last| last.group == b.steps[0].group);
    works.chunk_by_mut(shares_group).for_each(expose_in_group);
}
