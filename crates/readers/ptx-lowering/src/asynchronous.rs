//! Lowers `cp.async`, bulk copies and tensor copies, with the instructions that wait for them.

use crate::lowering::{Lowering, Result, exactly};
use crate::mbarrier::COMPLETES_BYTES;
use crate::memory::{atomic_function, take_cache_hints};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

const RANKS: [(&str, usize); 5] = [("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)];
const TENSOR_REDUCTIONS: [(&str, Operation); 8] = [
    ("add", Add),
    ("min", Min),
    ("max", Max),
    ("inc", WrappingIncrement),
    ("dec", WrappingDecrement),
    ("and", And),
    ("or", Or),
    ("xor", Xor),
];

/// The operands that an instruction has not used yet.
type Rest<'o, 'a> = std::slice::Iter<'o, Operand<'a>>;

fn next<'o, 'a>(rest: &mut Rest<'o, 'a>) -> Result<&'o Operand<'a>> {
    rest.next().ok_or_else(|| "an operand is missing".into())
}

impl<'a> Lowering<'a, '_> {
    pub fn copy_async(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.require(&[("async", ())])?;
        let group = if modifiers.take("bulk") { AsyncGroup::Bulk } else { AsyncGroup::Plain };
        if modifiers.take("prefetch") {
            modifiers.take_all();
        } else if modifiers.take("mbarrier") {
            self.arrive_after_copies(modifiers, operands)?;
        } else if !self.commit_or_wait(group, modifiers, operands)? {
            let operands = &operands[..operands.len().saturating_sub(modifiers.take("L2::cache_hint").into())];
            take_cache_hints(modifiers);
            let rest = &mut operands.iter();
            let copy = match group {
                AsyncGroup::Plain => self.small_copy(modifiers, rest)?,
                _ => self.bulk_copy(modifiers, rest)?,
            };
            exactly::<0>(rest.as_slice()).map_err(|_| "too many operands")?;
            self.ops.push(Op::AsyncCopy(copy.into()));
        }
        Ok(())
    }

    /// Returns false if the instruction does neither.
    pub fn commit_or_wait(
        &mut self,
        group: AsyncGroup,
        modifiers: &mut Modifiers<'a>,
        operands: &[Operand<'a>],
    ) -> Result<bool> {
        let forms = [("commit_group", (true, false)), ("wait_group", (false, true)), ("wait_all", (true, true))];
        let Some((commits, waits)) = modifiers.choose(&forms) else { return Ok(false) };
        self.ops.extend(commits.then_some(Op::Commit(group)));
        if waits {
            let leaves = if commits { 0 } else { self.immediate(&exactly::<1>(operands)?[0])? };
            self.ops.push(Op::Wait(AsyncWait { group, leaves, is_for_reads: modifiers.take("read") }));
        }
        Ok(true)
    }

    fn arrive_after_copies(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["arrive", "b64"].contains(&name));
        let address = self.address(modifiers, &exactly::<1>(operands)?[0])?;
        // Without `.noinc`, the phase is first made to expect one more arrival.
        if !modifiers.take("noinc") {
            self.arrive(address, false, [Constant(u32::MAX.into()), Constant(0)], Strength::Relaxed);
        }
        self.ops.push(Op::ArriveAfterCopies(address));
        Ok(())
    }

    fn small_copy(&mut self, modifiers: &mut Modifiers<'a>, rest: &mut Rest<'_, 'a>) -> Result<AsyncCopy> {
        let to = self.address(modifiers, next(rest)?)?;
        let from = self.address(modifiers, next(rest)?)?;
        let size @ (4 | 8 | 16) = self.immediate(next(rest)?)? else {
            return Err("the size must be 4, 8 or 16".into());
        };
        let present = match rest.next().map(|present| self.source(present, U32)).transpose()? {
            Some(ignores @ Src::Reg(Reg::Predicate(_))) => {
                self.temporary(Select, U32, &[Constant(0), Constant(size.into()), ignores])
            }
            present => present.unwrap_or(Constant(size.into())),
        };
        let extent = CopyExtent::Small { size, present };
        let completion = CopyCompletion::Group(AsyncGroup::Plain);
        Ok(AsyncCopy { to, from, extent, reduction: None, completion, multicast: None })
    }

    fn bulk_copy(&mut self, modifiers: &mut Modifiers<'a>, rest: &mut Rest<'_, 'a>) -> Result<AsyncCopy> {
        let reduces = modifiers.take("reduce");
        let has_mbarrier = modifiers.require(&[(COMPLETES_BYTES, true), ("bulk_group", false)])?;
        let ends = [next(rest)?, next(rest)?];
        let (to, from, mut extent, reduction);
        if modifiers.take("tensor") {
            ([to, from], extent) = self.tensor_ends(modifiers, ends, !has_mbarrier)?;
            let operation = reduces.then(|| modifiers.require(&TENSOR_REDUCTIONS)).transpose()?;
            reduction = operation.map(|operation| LaneFunction::plain(operation, U32));
        } else {
            to = self.address(modifiers, ends[0])?;
            from = self.address(modifiers, ends[1])?;
            extent = CopyExtent::Bulk(self.source(next(rest)?, U32)?);
            reduction = reduces.then(|| atomic_function(modifiers)).transpose()?.map(|(function, _)| function);
        }
        let completion = match has_mbarrier {
            true => CopyCompletion::Mbarrier(Address { space: Space::Shared, ..self.address(modifiers, next(rest)?)? }),
            false => CopyCompletion::Group(AsyncGroup::Bulk),
        };
        if let CopyExtent::Tensor { im2col: Some(offsets), is_store: false, .. } = &mut extent {
            *offsets = self.sources(next(rest)?.elements(), U16)?;
        }
        let multicast = modifiers.take("multicast::cluster").then(|| self.source(next(rest)?, U16)).transpose()?;
        Ok(AsyncCopy { to, from, extent, reduction, completion, multicast })
    }

    /// One end is in shared memory, and the other is a tensor map with coordinates.
    fn tensor_ends(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        [to, from]: [&Operand<'a>; 2],
        is_store: bool,
    ) -> Result<([Address; 2], CopyExtent)> {
        let (tile, tensor) = if is_store { (from, to) } else { (to, from) };
        let Operand::Address(inside) = tensor else { return Err("expected a tensor map".into()) };
        let [map, coordinates] = exactly(inside)?;
        modifiers.require(&[("global", ())])?;
        let tile = self.address(modifiers, tile)?;
        let map = self.address(modifiers, &Operand::Address(vec![map.clone()]))?;
        let coordinates = self.sources(coordinates.elements(), S32)?;
        if modifiers.require(&RANKS)? != coordinates.len() {
            return Err("the coordinates do not fit the dimensions".into());
        }
        let is_im2col = modifiers.choose(&[("tile", false), ("im2col", true), ("im2col_no_offs", true)]) == Some(true);
        let extent = CopyExtent::Tensor { coordinates, im2col: is_im2col.then(Vec::new), is_store };
        Ok((if is_store { [map, tile] } else { [tile, map] }, extent))
    }
}
