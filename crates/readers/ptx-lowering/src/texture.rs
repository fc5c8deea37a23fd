//! Lowers the texture and surface instructions.

use crate::lowering::{Lowering, Result, exactly};
use crate::memory::{elements, order};
use crate::modifiers::Modifiers;
use warpstep_ir::*;
use warpstep_ptx::Operand;

/// The number of coordinates, whether a layer comes before them, and whether they point at a cube.
const GEOMETRIES: &[(&str, (usize, bool, bool))] = &[
    ("1d", (1, false, false)),
    ("2d", (2, false, false)),
    ("3d", (3, false, false)),
    ("a1d", (1, true, false)),
    ("a2d", (2, true, false)),
    ("cube", (3, false, true)),
    ("acube", (3, true, true)),
];

impl<'a> Lowering<'a, '_> {
    /// Reads `[handle, {coordinates}]`. `action` is told whether the geometry is a cube.
    fn texture_op(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operand: &Operand<'a>,
        ty: Type,
        action: impl FnOnce(bool) -> TextureAction,
    ) -> Result<TextureOp> {
        let (count, is_layered, is_cube) = modifiers.require(GEOMETRIES)?;
        let Operand::Address(inside) = operand else { return Err("expected an object and coordinates".into()) };
        let [handle, place] = exactly(inside)?;
        let place = place.elements();
        let first = usize::from(is_layered);
        Ok(TextureOp {
            action: action(is_cube),
            handle: Src::Reg(self.names.register_in(handle)?),
            coordinates: self.sources(place.get(first..first + count).ok_or("too few coordinates")?, ty)?,
            layer: is_layered.then(|| self.source(&place[0], Type::U32)).transpose()?,
            to: Vec::new(),
        })
    }

    pub fn sample(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], gathers: bool) -> Result {
        modifiers.take("base");
        let has_level = modifiers.take("level");
        let (to, place, level) = match operands {
            [to, place] if !has_level => (to, place, None),
            [to, place, level] if has_level => (to, place, Some(self.source(level, Type::F32)?)),
            _ => return Err("offsets and depth comparisons are not supported".into()),
        };
        let channel = gathers.then(|| modifiers.require(&[("r", 0), ("g", 1), ("b", 2), ("a", 3)])).transpose()?;
        if modifiers.ty()?.bits() != 32 || (gathers && !modifiers.has(&["2d", "a2d"])) {
            return Err("only 32-bit results, and gathers from planes, are supported".into());
        }
        let ty = modifiers.ty()?;
        let mut op = self.texture_op(modifiers, place, ty, |is_cube| match channel {
            Some(channel) => TextureAction::Gather(channel),
            None if ty.is_float() => TextureAction::Sample { is_cube, level },
            None => TextureAction::Fetch,
        })?;
        op.to = elements(modifiers, to)?.iter().map(|to| self.names.destination(to)).collect::<Result<_>>()?;
        self.ops.push(Op::Texture(Box::new(op)));
        Ok(())
    }

    pub fn surface(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], stores: bool) -> Result {
        order(modifiers, Strength::Weak);
        modifiers.require(&[("b", ())])?;
        let boundary = modifiers.require(&[
            ("trap", BoundaryMode::Trap),
            ("clamp", BoundaryMode::Clamp),
            ("zero", BoundaryMode::Zero),
        ])?;
        let [first, second] = exactly(operands)?;
        let (place, values) = if stores { (first, second) } else { (second, first) };
        let ty = modifiers.ty()?;
        let values = elements(modifiers, values)?;
        let op = self.texture_op(modifiers, place, Type::S32, |_| {
            TextureAction::SurfaceAddress(ty.size() * values.len() as u32, boundary)
        })?;
        let [address, is_inside] = [Type::U64, Type::Bool].map(|ty| self.names.scratch(ty));
        self.ops.push(Op::Texture(Box::new(TextureOp { to: vec![Some(address), Some(is_inside)], ..op })));
        let address = Address::at(Space::Global, Src::Reg(address));
        let is_inside = Src::Reg(is_inside);
        if stores {
            let values = self.sources(values, ty)?;
            self.repeat(is_inside, false, |this| this.store_values(address, ty, values));
            return Ok(());
        }
        let mut loaded = Vec::new();
        self.repeat(is_inside, false, |this| {
            loaded = this.load_scratch(address, ty, values.len(), MemoryOrder::default())
        });
        for (to, value) in values.iter().zip(loaded) {
            let to = self.names.register_in(to)?;
            self.emit(LaneFunction::plain(Operation::Select, ty), to, &[value, Src::Constant(0), is_inside]);
        }
        Ok(())
    }

    pub fn query_texture(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.ty()?;
        let action = TextureAction::Extent(modifiers.require(&[("width", 0), ("height", 1), ("depth", 2)])?);
        let [to, Operand::Address(inside)] = operands else {
            return Err("expected a destination and an object".into());
        };
        let handle = Src::Reg(self.names.register_in(&exactly::<1>(inside)?[0])?);
        let to = vec![self.names.destination(to)?];
        self.ops.push(Op::Texture(Box::new(TextureOp { action, handle, coordinates: Vec::new(), layer: None, to })));
        Ok(())
    }
}
