//! Orders the launches that a kernel makes after the right part of that kernel, so that races between the two are found.
//!
//! The virtual GPU runs a child after its parent has ended, but hardware may start it at once. So a child follows only
//! what its launching thread had followed by then. A tail launch follows the whole parent.

use crate::launch::{LaunchState, Lineage};
use std::rc::Rc;
use warpstep_interpreter::WarpSite;

impl LaunchState {
    pub fn add_child(&mut self, site: &WarpSite<'_>, lane: usize, is_tail: bool) {
        if is_tail {
            self.tail_children += 1;
            return;
        }
        // The children of one block count as being in one stream, so each follows what the earlier ones follow.
        let block = &mut self.blocks[site.block.slot];
        block.child_clock.join(&block.order.current_clock(site.index as usize, 1 << lane));
        self.child_clocks.push(block.child_clock.clone());
    }

    /// Returns what each child inherits, in the order in which the children run.
    pub fn into_children(self) -> impl DoubleEndedIterator<Item = Lineage> {
        let mut ancestors = self.lineage.ancestors.clone();
        ancestors.push(self.operation);
        let sync_words = self.global_sync_words.filter(|words| !words.is_empty()).map(Rc::from);
        let child = move |clock| Lineage { ancestors: ancestors.clone(), clock, sync_words: sync_words.clone() };
        self.child_clocks.into_iter().map(child).chain(std::iter::repeat_n(self.lineage, self.tail_children))
    }
}
