//! The virtual GPU's limits. Per block and per SM they are an H100's. It has few SMs, so that a wave of blocks is
//! small.

pub const NAME: &str = "warpstep virtual GPU";
/// The compute capability that has these limits. The one that the device reports depends on the program.
pub const CAPABILITY: (u32, u32) = (9, 0);
pub const MAX_DEVICES: u32 = 16;
pub const MEMORY: u64 = 80 << 30;
pub const SMS: u32 = 4;
pub const THREADS_PER_SM: u32 = 2048;
pub const BLOCKS_PER_SM: u32 = 32;
pub const SHARED_PER_SM: u64 = 228 << 10;
pub const THREADS_PER_BLOCK: u32 = 1024;
pub const BLOCK_EXTENT: [u32; 3] = [1024, 1024, 64];
pub const GRID_EXTENT: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const SHARED_PER_BLOCK: u64 = 48 << 10;
pub const SHARED_PER_BLOCK_OPT_IN: u64 = 227 << 10;
/// A block's shared variables begin at this offset, since hardware reserves what lies below.
pub const SHARED_RESERVED: u64 = 1 << 10;
/// Shared memory is handed out in multiples of this.
pub const SHARED_UNIT: u64 = 128;
pub const REGISTERS_PER_SM: u32 = 64 << 10;
/// A kernel must ask to be allowed larger clusters than this.
pub const PORTABLE_CLUSTER: u32 = 8;
pub const BLOCKS_PER_CLUSTER: u32 = 16;
pub const LOCAL_PER_THREAD: u64 = 512 << 10;
pub const DEFAULT_STACK: u64 = 1 << 10;
pub const DEFAULT_HEAP: u64 = 8 << 20;

/// Returns how many threads with this many registers fit on one SM. Each of its four parts holds whole warps.
pub fn threads_for_registers(registers: u32) -> u32 {
    REGISTERS_PER_SM / 4 / (32 * registers.max(1).next_multiple_of(8)) * 4 * 32
}

/// Returns how many blocks of this size fit on one SM, if their registers do.
pub fn blocks_per_sm(threads: u32, shared: u64) -> u32 {
    let by_shared = SHARED_PER_SM / (shared.min(SHARED_PER_SM) + SHARED_RESERVED).next_multiple_of(SHARED_UNIT);
    (THREADS_PER_SM / threads.max(1).next_multiple_of(32)).min(BLOCKS_PER_SM).min(by_shared as u32)
}

/// Whether a launch may have these dimensions.
pub fn is_valid_launch_shape(grid: [u32; 3], block: [u32; 3]) -> bool {
    let fits =
        |extent: [u32; 3], limit: [u32; 3]| extent.iter().zip(limit).all(|(part, limit)| (1..=limit).contains(part));
    fits(grid, GRID_EXTENT) && fits(block, BLOCK_EXTENT) && block.iter().product::<u32>() <= THREADS_PER_BLOCK
}

/// Whether clusters of this extent divide the grid, and are small enough.
pub fn is_valid_cluster(cluster: [u32; 3], grid: [u32; 3]) -> bool {
    cluster.iter().zip(grid).all(|(&part, whole)| part > 0 && whole.is_multiple_of(part))
        && cluster.into_iter().fold(1, u32::saturating_mul) <= BLOCKS_PER_CLUSTER
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn occupancy_is_limited_by_warps_blocks_or_shared_memory() {
        assert_eq!(blocks_per_sm(1024, 0), 2);
        assert_eq!(blocks_per_sm(65, 0), 21);
        assert_eq!(blocks_per_sm(1, 0), 32);
        assert_eq!(blocks_per_sm(32, 48 << 10), 4);
        assert_eq!(blocks_per_sm(32, u64::MAX), 0);
    }

    #[test]
    fn each_dimension_and_the_block_size_are_limited() {
        assert!(is_valid_launch_shape([i32::MAX as u32, 65535, 65535], [16, 1, 64]));
        for (grid, block) in [([0, 1, 1], [1; 3]), ([1, 65536, 1], [1; 3]), ([1; 3], [1, 1, 65]), ([1; 3], [33, 32, 1])]
        {
            assert!(!is_valid_launch_shape(grid, block), "{grid:?} {block:?}");
        }
    }

    #[test]
    fn clusters_must_divide_the_grid() {
        assert!(is_valid_cluster([2, 2, 1], [4, 6, 1]));
        assert!(!is_valid_cluster([4, 1, 1], [6, 1, 1]));
        assert!(!is_valid_cluster([0, 1, 1], [6, 1, 1]));
        assert!(!is_valid_cluster([32, 1, 1], [32, 1, 1]));
    }
}
