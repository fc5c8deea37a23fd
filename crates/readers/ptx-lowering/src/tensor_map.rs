//! Lowers the instructions with which a kernel changes a tensor map, to plain accesses.

use crate::lowering::{Lowering, Result, exactly};
use crate::memory::scope;
use crate::modifiers::Modifiers;
use warpstep_agent_protocol::tensor_map::{self as map, MAX_RANK, MapField};
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

/// Each field that can be replaced, with its number of elements.
const FIELDS: [(&str, (MapField, usize)); 10] = [
    ("global_address", (map::ADDRESS, 1)),
    ("rank", (map::RANK, 1)),
    ("box_dim", (map::BOX, MAX_RANK)),
    ("global_dim", (map::EXTENTS, MAX_RANK)),
    ("global_stride", (map::STRIDES, MAX_RANK - 1)),
    ("element_stride", (map::STEPS, MAX_RANK)),
    ("elemtype", (map::ELEMENT, 1)),
    ("interleave_layout", (map::INTERLEAVE, 1)),
    ("swizzle_mode", (map::SWIZZLE, 1)),
    ("fill_mode", (map::FILLS_NAN, 1)),
];

impl<'a> Lowering<'a, '_> {
    pub fn change_tensor_map(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        if modifiers.take("cp_fenceproxy") {
            return self.publish_tensor_map(modifiers, operands);
        }
        modifiers.take_where(|name| ["replace", "tile", "b1024"].contains(&name));
        let (field, count) = modifiers.require(&FIELDS)?;
        let [address, ordinal @ .., value] = operands else { return Err("expected an address and a value".into()) };
        let address = self.address(modifiers, address)?;
        let value = self.source(value, modifiers.ty()?)?;
        let index = ordinal.first().map_or(Ok(0), |ordinal| self.immediate(ordinal))? as usize;
        // Libraries also set the stride of a sixth dimension, which no copy has.
        if index < count {
            let ty = [U8, U16, U32, U64][field.size.ilog2() as usize];
            self.store_values(address.plus((field.offset + index * field.size) as u64), ty, vec![value]);
        }
        Ok(())
    }

    /// The whole warp copies a map from shared to global memory, one word for each lane.
    fn publish_tensor_map(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["tensormap::generic", "release", "sync", "aligned"].contains(&name));
        scope(modifiers);
        let [to, from, _] = exactly(operands)?;
        let lane = self.read(SpecialRegister::Lane, U32);
        let mut own_word = |this: &mut Self, end| -> Result<Address> {
            let address = this.address(modifiers, end)?;
            let start = this.address_value(address);
            let word = this.temporary_with(LaneFunction::plain(MultiplyWide, U32), U64, &[lane, Constant(4), start]);
            Ok(Address::at(address.space, word))
        };
        let to = own_word(self, to)?;
        let from = own_word(self, from)?;
        self.sync_whole_warp();
        let word = self.load_scratch(from, U32, 1, MemoryOrder::default());
        self.store_values(to, U32, word);
        self.sync_whole_warp();
        Ok(())
    }
}
