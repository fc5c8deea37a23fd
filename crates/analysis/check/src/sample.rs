//! Picks the blocks that `--blocks` checks.

use std::num::NonZeroU64;

/// The first cluster of a launch, the last, and others at even steps between them. A block outside any cluster counts
/// as a cluster of one.
#[derive(Clone, Copy)]
pub struct BlockSample {
    cluster_size: u64,
    last_cluster: u64,
    steps: u64,
}

impl BlockSample {
    /// Returns `None` if the sample would have every block.
    pub fn new(wanted: NonZeroU64, blocks: u64, cluster_size: u64) -> Option<BlockSample> {
        let steps = wanted.get().div_ceil(cluster_size) - 1;
        let last_cluster = (blocks / cluster_size).saturating_sub(1);
        (steps < last_cluster).then_some(BlockSample { cluster_size, last_cluster, steps })
    }

    pub fn contains(self, position: u64) -> bool {
        let [cluster, last, steps] = [position / self.cluster_size, self.last_cluster, self.steps].map(u128::from);
        cluster == ((cluster * steps).div_ceil(last) * last).checked_div(steps).unwrap_or(0)
    }
}

#[test]
fn a_sample_has_both_ends_and_whole_clusters() {
    let picked = |wanted, blocks, cluster_size| {
        let sample = BlockSample::new(NonZeroU64::new(wanted).unwrap(), blocks, cluster_size)?;
        Some((0..blocks).filter(|&position| sample.contains(position)).collect::<Vec<_>>())
    };
    assert_eq!(picked(1, 10, 1), Some(vec![0]));
    assert_eq!(picked(4, 11, 1), Some(vec![0, 3, 6, 10]));
    assert_eq!(picked(3, 12, 2), Some(vec![0, 1, 10, 11]));
    assert_eq!(picked(10, 10, 1), None);
}
