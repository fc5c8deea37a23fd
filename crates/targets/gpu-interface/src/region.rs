//! Describes the variable or allocation that an address belongs to, or has just missed.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The bytes of an allocation or a variable.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub size: u64,
    pub owner: Owner,
}

/// What an [`Extent`] belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Owner {
    /// A variable, by its mangled name.
    Variable(String),
    Unnamed(RegionKind),
}

/// Memory that has no name in the program. It displays as a noun phrase, such as "freed device allocation".
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegionKind {
    Allocation {
        kind: AllocationKind,
        is_freed: bool,
    },
    /// The stack of the accessing thread.
    Stack,
    LocalArray,
    KernelArguments,
    /// A surface, with the coordinates that fell outside it.
    Surface {
        extent: [u64; 3],
        byte: i64,
        row: i64,
    },
    /// A level of a Vulkan image, with the texel that was asked for.
    Image {
        extent: [u32; 3],
        texel: [i64; 3],
    },
    /// A part of a pool that the program's own allocator has handed out.
    PoolRegion,
    ReleasedPoolRegion,
    /// The rest of such a pool.
    Pool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocationKind {
    Device,
    /// Memory of this device, to which the accessing device has no peer access.
    OtherDevice(u32),
    Pinned,
    Managed,
    /// A block from `malloc` in a kernel.
    Malloc,
}

impl fmt::Display for RegionKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RegionKind::Allocation { kind, is_freed: true } => write!(formatter, "freed {kind}"),
            RegionKind::Allocation { kind, is_freed: false } => kind.fmt(formatter),
            RegionKind::Stack => formatter.write_str("stack of this thread"),
            RegionKind::LocalArray => formatter.write_str("local array"),
            RegionKind::KernelArguments => formatter.write_str("argument list of the kernel"),
            RegionKind::Surface { extent: [width, height, depth], byte, row } => {
                write!(formatter, "surface of {width} x {height} x {depth}, which has no byte {byte} of row {row}")
            }
            RegionKind::Image { extent: [width, height, depth], texel: [x, y, z] } => {
                write!(formatter, "image of {width} x {height} x {depth}, which has no texel ({x}, {y}, {z}),")
            }
            RegionKind::PoolRegion => formatter.write_str("region of a pool"),
            RegionKind::ReleasedPoolRegion => formatter.write_str("released region of a pool"),
            RegionKind::Pool => formatter.write_str("pool, outside its regions,"),
        }
    }
}

impl fmt::Display for AllocationKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AllocationKind::Device => formatter.write_str("device allocation"),
            AllocationKind::OtherDevice(device) => write!(formatter, "allocation of device {device} (no peer access)"),
            AllocationKind::Pinned => formatter.write_str("pinned allocation"),
            AllocationKind::Managed => formatter.write_str("managed allocation"),
            AllocationKind::Malloc => formatter.write_str("block from malloc"),
        }
    }
}
