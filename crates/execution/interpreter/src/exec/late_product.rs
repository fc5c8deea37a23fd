//! Lets a warpgroup's product read its factors as late as it may, which is at its wait.
//!
//! The product is first computed when it is issued, because PTX may copy its accumulators at once. On hardware such a
//! copy waits for the product. If the factors have changed by the wait, it is computed again from what they are then.

use crate::math::{SharedFactor, multiply};
use crate::storage::Registers;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_ir::{FunctionFrame, MatrixProduct, Reg, Src};

/// A warp keeps this many products that it has not waited for. Older ones have taken effect.
const MAX_ISSUED: usize = 64;

type Row = [u32; WARP_SIZE];

/// The products of one warp.
#[derive(Clone, Default)]
pub struct WarpProducts {
    /// How many groups it has committed.
    pub committed: u32,
    issued: Vec<Arc<IssuedProduct>>,
}

pub struct IssuedProduct {
    group: u32,
    frame: FunctionFrame,
    product: MatrixProduct,
    factors: [Option<SharedFactor>; 2],
    /// The shared memory that it has read, by offset.
    read: Vec<(usize, Vec<u8>)>,
    inputs: Vec<(Reg, Row)>,
    results: Vec<Row>,
}

fn rows_of(registers: &Registers<'_>, which: impl Iterator<Item = Reg>) -> Vec<(Reg, Row)> {
    which.map(|register| (register, registers.row(Src::Reg(register)))).collect()
}

impl IssuedProduct {
    /// Call this before the product is computed. `read` has the offsets of its factors in `shared`.
    pub fn new(
        product: &MatrixProduct,
        factors: [Option<SharedFactor>; 2],
        (shared, read): (&[u8], impl Iterator<Item = Range<usize>>),
        (registers, frame): (&Registers<'_>, &FunctionFrame),
    ) -> IssuedProduct {
        let options = [product.warpgroup.map(|operands| operands.accumulates), product.sparsity.map(|it| it.metadata)];
        let sources = product.from.iter().flat_map(|(_, sources)| sources).chain(options.iter().flatten());
        IssuedProduct {
            group: 0,
            frame: *frame,
            product: product.clone(),
            factors,
            read: read.filter_map(|bytes| Some((bytes.start, shared.get(bytes)?.to_vec()))).collect(),
            inputs: rows_of(registers, sources.filter_map(Src::register)),
            results: Vec::new(),
        }
    }

    fn is_outdated(&self, shared: &[u8]) -> bool {
        self.read.iter().any(|(offset, bytes)| !shared[*offset..].starts_with(bytes))
    }

    /// Computes the product again. `revised` has the first and the new value of each result so far.
    fn revise(&self, shared: &[u8], registers: &mut Registers<'_>, revised: &mut FxHashMap<Reg, [Row; 2]>) {
        let present = rows_of(registers, self.inputs.iter().map(|&(register, _)| register));
        for (register, row) in &self.inputs {
            let newer = revised.get(register).filter(|[first, _]| first == row);
            registers.set_row(*register, newer.map_or(row, |[_, new]| new), !0);
        }
        multiply(&self.product, &self.factors, shared, registers);
        for (&register, &first) in self.product.to.iter().zip(&self.results) {
            revised.insert(register, [first, registers.row(Src::Reg(register))]);
        }
        present.iter().for_each(|(register, row)| registers.set_row(*register, row, !0));
    }
}

impl WarpProducts {
    /// Adds a product that has just been computed.
    pub fn add(&mut self, issued: IssuedProduct, registers: &Registers<'_>) {
        let results = issued.product.to.iter().map(|&register| registers.row(Src::Reg(register))).collect();
        self.issued.drain(..self.issued.len().saturating_sub(MAX_ISSUED - 1));
        self.issued.push(Arc::new(IssuedProduct { group: self.committed, results, ..issued }));
    }

    /// Ends all but the latest `leaves` groups.
    pub fn finish(&mut self, leaves: u32, shared: &[u8], registers: &mut Registers<'_>, frame: &FunctionFrame) {
        self.issued.retain(|issued| (issued.frame.routine, issued.frame.start) == (frame.routine, frame.start));
        let due = self.issued.partition_point(|issued| issued.group.saturating_add(leaves) < self.committed);
        if !self.issued[..due].iter().any(|issued| issued.is_outdated(shared)) {
            return drop(self.issued.drain(..due));
        }
        // The later products build on the changed sums, so they end now too.
        let mut revised = FxHashMap::default();
        self.issued.drain(..).for_each(|issued| issued.revise(shared, registers, &mut revised));
        for (register, [first, new]) in revised {
            if registers.row::<u32>(Src::Reg(register)) == first {
                registers.set_row(register, &new, !0);
            }
        }
    }

    /// About how much memory this takes.
    pub fn bytes(&self) -> usize {
        self.issued.iter().map(|issued| 3 * size_of::<Row>() * issued.inputs.len() / Arc::strong_count(issued)).sum()
    }
}
