//! Copies that go on after their instruction, and the groups in which a thread waits for them.

use crate::{Address, LaneFunction, Src};

#[derive(Debug, Clone, PartialEq)]
pub struct AsyncCopy {
    /// For a tensor in global memory, its end is the address of the tensor map.
    pub to: Address,
    pub from: Address,
    pub extent: CopyExtent,
    /// This combines each element with the one at the destination. A tensor map overrides its type.
    pub reduction: Option<LaneFunction>,
    pub completion: CopyCompletion,
    /// A mask of the cluster's blocks that each get a copy, and a signal at their own mbarrier.
    pub multicast: Option<Src>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum CopyExtent {
    /// Only the first `present` bytes are read, and the rest are zero.
    Small {
        size: u32,
        present: Src,
    },
    Bulk(Src),
    /// A box of a tensor. With `im2col` it is a column of pixels, each moved by these offsets.
    Tensor {
        coordinates: Vec<Src>,
        im2col: Option<Vec<Src>>,
        is_store: bool,
    },
}

/// How a thread learns that a copy has ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CopyCompletion {
    Group(AsyncGroup),
    /// The copy counts its bytes off at this mbarrier.
    Mbarrier(Address),
}

/// Each thread has a sequence of groups for each of these kinds of operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AsyncGroup {
    Plain,
    Bulk,
    Product,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AsyncWait {
    pub group: AsyncGroup,
    /// How many of the latest groups may go on.
    pub leaves: u32,
    /// The wait is only for the sources to have been read.
    pub is_for_reads: bool,
}

impl AsyncCopy {
    /// Bulk copies reach memory by another path than ordinary accesses, which PTX calls the async proxy.
    pub fn uses_async_proxy(&self) -> bool {
        !matches!(self.extent, CopyExtent::Small { .. })
    }

    /// All that decides which bytes are copied.
    pub fn sources(&self) -> Vec<Src> {
        let mut sources: Vec<_> =
            [self.to, self.from].into_iter().filter_map(Address::register).map(Src::Reg).collect();
        match &self.extent {
            &CopyExtent::Small { present: size, .. } | &CopyExtent::Bulk(size) => sources.push(size),
            CopyExtent::Tensor { coordinates, im2col, .. } => {
                sources.extend(coordinates.iter().chain(im2col.iter().flatten()))
            }
        }
        sources
    }
}
