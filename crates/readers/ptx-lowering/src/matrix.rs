//! Lowers the tensor-core instructions. PTX leaves the layout of `wmma`'s fragments open, so they get that of `mma`.

use crate::lowering::{Lowering, Result, exactly};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

pub const ELEMENTS: &[(&str, MatrixElement)] = &[
    ("f16", MatrixElement::Plain(F16)),
    ("bf16", MatrixElement::Plain(Bf16)),
    ("f32", MatrixElement::Plain(F32)),
    ("f64", MatrixElement::Plain(F64)),
    ("s32", MatrixElement::Plain(S32)),
    ("s8", MatrixElement::Plain(S8)),
    ("u8", MatrixElement::Plain(U8)),
    ("tf32", MatrixElement::Tf32),
    ("e4m3", MatrixElement::Fp8(SmallFloat::E4m3)),
    ("e5m2", MatrixElement::Fp8(SmallFloat::E5m2)),
    ("s4", MatrixElement::Int4 { is_signed: true }),
    ("u4", MatrixElement::Int4 { is_signed: false }),
    ("b1", MatrixElement::Bit),
];
const WHOLE_WARP: Src = Constant(u32::MAX as u64);

/// Takes a shape such as `m16n8k8`.
pub fn shape(modifiers: &mut Modifiers<'_>) -> Result<[usize; 3]> {
    let numbers = |name: &str| {
        let numbers: Option<Vec<u16>> =
            name.strip_prefix('m')?.split(['n', 'k']).map(|number| number.parse().ok()).collect();
        <[u16; 3]>::try_from(numbers?).ok()
    };
    Ok(modifiers.parse(numbers).ok_or("expected a shape")?.map(usize::from))
}

/// The layout of operand 0, 1 or 2 of a product.
pub fn layout([m, n, k]: [usize; 3], which: usize, element: MatrixElement) -> Fragment {
    let (rows, columns, run_length) =
        [(m, k, element.per_register()), (n, k, element.per_register()), (m, n, 2)][which];
    Fragment { element, rows, columns, run_length }
}

/// An operand's layout, checked against its registers.
pub fn fragment<'o, 'a>(
    shape: [usize; 3],
    which: usize,
    element: MatrixElement,
    operand: &'o Operand<'a>,
) -> Result<(Fragment, &'o [Operand<'a>])> {
    let fragment = layout(shape, which, element);
    let registers = operand.elements();
    let fits = (1..=registers.len() * element.per_register()).contains(&fragment.per_lane());
    if fits { Ok((fragment, registers)) } else { Err("the registers do not fit the shape".into()) }
}

pub fn register_type(element: MatrixElement) -> Type {
    match element {
        MatrixElement::Plain(ty @ (F32 | F64)) => ty,
        _ => U32,
    }
}

impl<'a> Lowering<'a, '_> {
    pub fn matrix_product(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], is_wmma: bool) -> Result {
        modifiers.take_where(|name| ["sync", "aligned", "row", "col", "popc", "and", "rn"].contains(&name));
        let shape = shape(modifiers)?;
        let ([to, from @ ..], rest) = operands.split_first_chunk::<4>().ok_or("expected 4 operands")?;
        let is_sparse = modifiers.take("sp") || modifiers.take("sp::ordered_metadata");
        let (sparsity, []) = self.sparsity(is_sparse, rest)? else { return Err("too many operands".into()) };
        let types: Vec<_> = std::iter::from_fn(|| modifiers.choose(ELEMENTS)).collect();
        let [result, types @ ..] = match types[..] {
            [d, c] if is_wmma => [d, MatrixElement::Plain(F16), MatrixElement::Plain(F16), c],
            [d, a, b, c] => [d, a, b, c],
            _ => return Err("expected four types".into()),
        };
        let mut operand = |which: usize| -> Result<_> {
            let depth = shape[2] >> usize::from(is_sparse && which == 0);
            let (fragment, registers) = fragment([shape[0], shape[1], depth], which, types[which], &from[which])?;
            Ok((fragment, self.sources(registers, register_type(types[which]))?))
        };
        let from = [operand(0)?, operand(1)?, operand(2)?];
        let (result, to) = fragment(shape, 2, result, to)?;
        let to = to.iter().map(|to| self.names.register_in(to)).collect::<Result<_>>()?;
        if is_sparse && (shape[0] != 16 || ![128, 256].contains(&(from[0].0.columns * types[0].bits()))) {
            return Err("there is no such sparse shape".into());
        }
        let is_xor = modifiers.take("xor");
        let saturates = modifiers.take("satfinite");
        self.sync_whole_warp();
        let product = MatrixProduct { from, result, to, is_xor, saturates, sparsity, warpgroup: None };
        self.ops.push(Op::MatrixProduct(Box::new(product)));
        Ok(())
    }

    /// Takes the two operands that a sparse product has, and returns the others.
    pub fn sparsity<'o>(
        &mut self,
        is_sparse: bool,
        operands: &'o [Operand<'a>],
    ) -> Result<(Option<Sparsity>, &'o [Operand<'a>])> {
        if !is_sparse {
            return Ok((None, operands));
        }
        let ([metadata, selector], rest) = operands.split_first_chunk().ok_or("expected metadata and a selector")?;
        let sparsity =
            Sparsity { metadata: self.source(metadata, U32)?, selector: self.immediate(selector)? as u8 % 4 };
        Ok((Some(sparsity), rest))
    }

    pub fn sync_whole_warp(&mut self) {
        self.emit_collective(WHOLE_WARP, CollectiveKind::WarpSync, [Constant(0); 3]);
    }

    fn require_alignment(&mut self, address: Address, bytes: u32, writes: bool, is_tolerated: bool) {
        self.ops.push(Op::RequireAlignment(Alignment { address, bytes, writes, is_tolerated }));
    }

    pub fn wmma(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let Some(stores) = modifiers.choose(&[("load", false), ("store", true)]) else {
            modifiers.require(&[("mma", ())])?;
            return self.matrix_product(modifiers, operands, true);
        };
        modifiers.take_where(|name| ["sync", "aligned"].contains(&name));
        let which = modifiers.require(&[("a", 0), ("b", 1), ("c", 2), ("d", 2)])?;
        // The fragment of `b` is held transposed.
        let is_along_rows = modifiers.require(&[("row", true), ("col", false)])? != (which == 1);
        let [first, second, rest @ ..] = operands else { return Err("expected 2 operands".into()) };
        let (address, registers) = if stores { (first, second) } else { (second, first) };
        let address = self.address(modifiers, address)?;
        let element = modifiers.require(ELEMENTS)?;
        let (fragment, registers) = fragment(shape(modifiers)?, which, element, registers)?;
        let stride = match rest.first() {
            Some(stride) => self.source(stride, U32)?,
            None => Constant(if is_along_rows { fragment.columns } else { fragment.rows } as u64),
        };
        let (ty, parts) = match element.bits() {
            64 => (U64, 1),
            8 if !is_along_rows => (U8, 4),
            16 if !is_along_rows => (U16, 2),
            _ => (U32, 1),
        };
        let start = self.address_value(address);
        let pitch = self.temporary(Multiply, U32, &[stride, Constant(element.bits() as u64)]);
        let pitch = self.temporary(ShiftRight, U32, &[pitch, Constant(3)]);
        let second_row = self.temporary_with(LaneFunction::plain(MultiplyWide, U32), U64, &[pitch, Constant(1), start]);
        // No row need be aligned to more than its own size, or than that of a lane's registers.
        let row_bytes = if is_along_rows { fragment.columns } else { fragment.rows } * element.bits() / 8;
        let alignment = row_bytes.min(registers.len() * register_type(element).size() as usize) as u32;
        self.require_alignment(address, alignment.min(32), stores, true);
        self.require_alignment(Address::at(address.space, second_row), alignment.min(16), stores, true);
        let [group, member] = self.place_in_tile();
        let column = self.temporary(Multiply, U32, &[member, Constant(fragment.run_length as u64)]);
        let [outer, inner] = if is_along_rows { [group, column] } else { [column, group] };
        let own = self.temporary(MultiplyAdd, U32, &[outer, stride, inner]);
        for (number, register) in registers.iter().enumerate() {
            let mut word = if stores { self.source(register, register_type(element))? } else { Constant(0) };
            for part in 0..parts {
                let (row, column) = fragment.position(0, number * element.per_register() + part);
                let (outer, inner) = if is_along_rows { (row, column) } else { (column, row) };
                let index = self.temporary(MultiplyAdd, U32, &[Constant(outer as u64), stride, own]);
                let bits = self.temporary_with(
                    LaneFunction::plain(MultiplyWide, U32),
                    U64,
                    &[index, Constant(element.bits() as u64)],
                );
                let bytes = self.temporary(ShiftRight, U64, &[bits, Constant(3)]);
                let place = Address::at(address.space, self.temporary(Add, U64, &[start, bytes]))
                    .plus((inner * element.bits() / 8) as u64);
                let shift = (part * element.bits()) as u8;
                if stores {
                    let value = self.temporary(Extract(shift), ty, &[word]);
                    self.store_values(place, ty, vec![value]);
                } else {
                    let value = self.load_scratch(place, ty, 1, MemoryOrder::default())[0];
                    word = if part == 0 { value } else { self.temporary(Pack(shift), U32, &[word, value]) };
                }
            }
            if !stores {
                self.assign(register, register_type(element), word)?;
            }
        }
        self.sync_whole_warp();
        Ok(())
    }

    /// A lane's row in a tile, and its place among the four lanes of that row.
    fn place_in_tile(&mut self) -> [Src; 2] {
        let lane = self.read(SpecialRegister::Lane, U32);
        [self.temporary(ShiftRight, U32, &[lane, Constant(2)]), self.temporary(And, U32, &[lane, Constant(3)])]
    }

    fn read_from_lane(&mut self, value: Src, lane: Src) -> Src {
        self.emit_collective(WHOLE_WARP, CollectiveKind::Shuffle(Shuffle::Index), [value, lane, Constant(31)])
    }

    /// Transposes a tile of 16-bit elements.
    fn transposed(&mut self, tile: Src) -> Src {
        let [row, member] = self.place_in_tile();
        let [pair, half] = [ShiftRight, And].map(|operation| self.temporary(operation, U32, &[row, Constant(1)]));
        let upper = self.temporary(MultiplyAdd, U32, &[member, Constant(8), pair]);
        let lower = self.temporary(Add, U32, &[upper, Constant(4)]);
        let selector = self.temporary(MultiplyAdd, U32, &[half, Constant(0x2222), Constant(0x5410)]);
        let from = [self.read_from_lane(tile, upper), self.read_from_lane(tile, lower), selector];
        self.temporary(PermuteBytes, U32, &from)
    }

    /// Lowers `ldmatrix`, `stmatrix` and `movmatrix`. Eight lanes give the addresses of each tile's rows.
    pub fn move_matrix(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["sync", "aligned", "m8n8", "b16", "x1", "x2", "x4"].contains(&name));
        let transposes = modifiers.take("trans");
        let [first, second] = exactly(operands)?;
        let maybe_transposed = |this: &mut Self, tile| if transposes { this.transposed(tile) } else { tile };
        if opcode == "movmatrix" {
            let tile = self.source(second, U32)?;
            let tile = maybe_transposed(self, tile);
            return self.assign(first, U32, tile);
        }
        let stores = opcode == "stmatrix";
        let (address, tiles) = if stores { (first, second) } else { (second, first) };
        let tiles = tiles.elements();
        let address = self.address(modifiers, address)?;
        let rows = self.address_value(address);
        let [row, member] = self.place_in_tile();
        for (tile, number) in tiles.iter().zip(0..) {
            let address_lane = self.temporary(Add, U32, &[row, Constant(8 * number)]);
            let start = self.read_from_lane(rows, address_lane);
            self.require_alignment(Address::at(address.space, start), CHUNK_BYTES, stores, false);
            let own = self.temporary_with(LaneFunction::plain(MultiplyWide, U32), U64, &[member, Constant(4), start]);
            if stores {
                let word = self.source(tile, U32)?;
                let word = maybe_transposed(self, word);
                self.store_values(Address::at(address.space, own), U32, vec![word]);
            } else {
                let word = self.load_scratch(Address::at(address.space, own), U32, 1, MemoryOrder::default())[0];
                let word = maybe_transposed(self, word);
                self.assign(tile, U32, word)?;
            }
        }
        Ok(())
    }
}
