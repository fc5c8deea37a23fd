//! The virtual GPU's size. Per block and per SM it is an H100; it has few SMs, so that a wave of blocks is small.

pub const NAME: &str = "warpstep virtual GPU";
/// That of the GPU whose limits these are. What the device reports depends on the program.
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
/// Where a block's shared variables begin; hardware keeps what lies below for itself.
pub const SHARED_RESERVED: u64 = 1 << 10;
pub const BLOCKS_PER_CLUSTER: u32 = 16;
pub const LOCAL_PER_THREAD: u64 = 512 << 10;
pub const DEFAULT_STACK: u64 = 1 << 10;
pub const DEFAULT_HEAP: u64 = 8 << 20;

/// How many blocks of this size fit on one SM. PTX has no register count, so registers set no limit.
pub fn blocks_per_sm(threads: u32, shared: u64) -> u32 {
    let by_shared = SHARED_PER_SM / shared.saturating_add(SHARED_RESERVED);
    (THREADS_PER_SM / threads.max(1).next_multiple_of(32)).min(BLOCKS_PER_SM).min(by_shared as u32)
}

pub fn is_shape(grid: [u32; 3], block: [u32; 3]) -> bool {
    let fits =
        |extent: [u32; 3], limit: [u32; 3]| extent.iter().zip(limit).all(|(part, limit)| (1..=limit).contains(part));
    fits(grid, GRID_EXTENT) && fits(block, BLOCK_EXTENT) && block.iter().product::<u32>() <= THREADS_PER_BLOCK
}

pub fn is_cluster_of(cluster: [u32; 3], grid: [u32; 3]) -> bool {
    cluster.iter().zip(grid).all(|(&part, whole)| part > 0 && whole.is_multiple_of(part))
        && cluster.into_iter().fold(1, u32::saturating_mul) <= BLOCKS_PER_CLUSTER
}
