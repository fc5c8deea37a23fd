//! SPIR-V's types, each with its layout in memory. A type without decorations for that is packed as in C.

use crate::decorations::Decorations;
use crate::{Id, Instruction, MAX_SCALARS, Opcode, Result, Shader, StorageClass, malformed, unsupported};
use rspirv::spirv::{Decoration, Dim};
use std::sync::Arc;
use warpstep_ir::Type;

const MAX_DEPTH: u32 = 64;
const MAX_TYPE_BYTES: u64 = 1 << 40;

#[derive(Debug)]
pub struct DataType {
    pub id: Id,
    pub shape: Shape,
    pub size: u64,
    pub align: u64,
    /// How many numbers a value consists of.
    pub scalars: u64,
    depth: u32,
}

#[derive(Debug)]
pub enum Shape {
    Void,
    /// In memory, a Boolean takes four bytes.
    Scalar(Type),
    /// The elements of a matrix are its columns. An array whose length is known only when it runs has the length 0.
    Sequence {
        kind: SequenceKind,
        element: Arc<DataType>,
        length: u64,
        stride: u64,
    },
    Struct(Vec<Member>),
    Pointer(StorageClass, Arc<DataType>),
    /// A buffer's device address. The target may contain this type, so [`Shader::pointee`] looks it up.
    Address {
        target: Id,
        stride: u64,
    },
    /// An image, a sampler or both. A value is the two words of a descriptor.
    Handle(Option<ImageType>),
    /// A type whose values the virtual GPU cannot hold, by the name of its instruction.
    Opaque(String),
}

#[derive(Debug, Clone, Copy)]
pub struct ImageType {
    /// The number of coordinates, without the layer.
    pub axes: u32,
    pub is_cube: bool,
    pub has_layers: bool,
    pub is_input_attachment: bool,
}

fn image_type(dimensions: u32, has_layers: bool) -> Option<ImageType> {
    let dimensions = Dim::from_u32(dimensions)?;
    let axes = match dimensions {
        Dim::Dim1D | Dim::DimBuffer => 1,
        Dim::Dim2D | Dim::DimSubpassData => 2,
        Dim::Dim3D | Dim::DimCube => 3,
        _ => return None,
    };
    let is_input_attachment = dimensions == Dim::DimSubpassData;
    Some(ImageType { axes, is_cube: dimensions == Dim::DimCube, has_layers, is_input_attachment })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SequenceKind {
    Vector,
    Matrix,
    Array,
}

#[derive(Debug)]
pub struct Member {
    pub ty: Arc<DataType>,
    pub offset: u64,
}

fn integer(bits: u32, is_signed: bool) -> Option<Type> {
    use Type::*;
    [U8, S8, U16, S16, U32, S32, U64, S64].into_iter().find(|ty| (ty.bits(), ty.is_signed()) == (bits, is_signed))
}

impl DataType {
    fn new(id: Id, shape: Shape) -> Result<Arc<DataType>> {
        let (size, align, scalars, depth) = match &shape {
            Shape::Void | Shape::Opaque(_) => (0, 1, 0, 0),
            Shape::Scalar(Type::Bool) => (4, 4, 1, 0),
            Shape::Scalar(ty) => (ty.size().into(), ty.size().into(), 1, 0),
            Shape::Address { .. } => (8, 8, 1, 0),
            Shape::Handle(_) => (16, 8, 2, 0),
            Shape::Pointer(_, target) => (8, 8, 1, target.depth + 1),
            Shape::Sequence { element, length, stride, .. } => {
                let last = length.checked_sub(1).map(|last| last.saturating_mul(*stride).saturating_add(element.size));
                (last.unwrap_or(0), element.align, length.saturating_mul(element.scalars.max(1)), element.depth + 1)
            }
            Shape::Struct(members) => members.iter().fold((0, 1, 0u64, 1), |all, Member { ty, offset }| {
                let scalars = all.2.saturating_add(ty.scalars);
                (all.0.max(offset + ty.size), all.1.max(ty.align), scalars, all.3.max(ty.depth + 1))
            }),
        };
        if depth > MAX_DEPTH || size > MAX_TYPE_BYTES {
            return unsupported(format!("a type that nests over {MAX_DEPTH} deep, or is larger than a terabyte"));
        }
        Ok(Arc::new(DataType { id, shape, size: size.next_multiple_of(align), align, scalars, depth }))
    }

    /// Reads the instruction that declares a type.
    pub(crate) fn read(instruction: &Instruction, shader: &Shader, decorations: &Decorations) -> Result<Arc<DataType>> {
        let id = instruction.result;
        let sequence = |kind, element: Id, length| -> Result<Shape> {
            let element = shader.data_type(element)?.clone();
            let stride = decorations.of(id, Decoration::ArrayStride).map_or(element.size, u64::from);
            Ok(Shape::Sequence { kind, element, length, stride })
        };
        let opaque = || Shape::Opaque(instruction.name());
        let shape = match (instruction.opcode(), &instruction.operands[..]) {
            (Some(Opcode::TypeVoid), _) => Shape::Void,
            (Some(Opcode::TypeBool), _) => Shape::Scalar(Type::Bool),
            (Some(Opcode::TypeInt), &[bits, sign]) => integer(bits, sign != 0).map_or_else(opaque, Shape::Scalar),
            (Some(Opcode::TypeFloat), [16]) => Shape::Scalar(Type::F16),
            (Some(Opcode::TypeFloat), [32]) => Shape::Scalar(Type::F32),
            (Some(Opcode::TypeFloat), [64]) => Shape::Scalar(Type::F64),
            (Some(Opcode::TypeVector), &[element, length @ 2..=4]) => {
                sequence(SequenceKind::Vector, element, length.into())?
            }
            (Some(Opcode::TypeMatrix), &[column, length @ 2..=4]) => {
                sequence(SequenceKind::Matrix, column, length.into())?
            }
            (Some(Opcode::TypeArray), &[element, length]) => {
                sequence(SequenceKind::Array, element, shader.scalar_constant(length)?)?
            }
            (Some(Opcode::TypeRuntimeArray), &[element]) => sequence(SequenceKind::Array, element, 0)?,
            (Some(Opcode::TypeStruct), members) => Shape::Struct(read_members(id, members, shader, decorations)?),
            (Some(Opcode::TypePointer), &[class, target]) => match StorageClass::from_u32(class) {
                Some(StorageClass::PhysicalStorageBuffer) => {
                    Shape::Address { target, stride: decorations.of(id, Decoration::ArrayStride).unwrap_or(0).into() }
                }
                Some(class) => Shape::Pointer(class, shader.data_type(target)?.clone()),
                None => opaque(),
            },
            (Some(Opcode::TypeSampler), _) => Shape::Handle(None),
            (Some(Opcode::TypeImage), [_, _, _, _, 1, ..]) => Shape::Opaque("a multisampled image".into()),
            (Some(Opcode::TypeImage), &[texel, dimensions, _, layers, ..]) if shader.data_type(texel)?.size <= 4 => {
                image_type(dimensions, layers != 0).map_or_else(opaque, |image| Shape::Handle(Some(image)))
            }
            (Some(Opcode::TypeSampledImage), &[image]) => match &shader.data_type(image)?.shape {
                &Shape::Handle(image) => Shape::Handle(image),
                Shape::Opaque(name) => Shape::Opaque(name.clone()),
                _ => opaque(),
            },
            _ => opaque(),
        };
        DataType::new(id, shape)
    }

    pub(crate) fn device_address(id: Id) -> Result<Arc<DataType>> {
        DataType::new(id, Shape::Address { target: 0, stride: 0 })
    }

    /// A structure gives the layout of the matrices in each of its members.
    fn with_matrix_layout(self: &Arc<Self>, gap: u64, is_row_major: bool) -> Result<Arc<DataType>> {
        let &Shape::Sequence { kind, ref element, length, stride } = &self.shape else { return Ok(self.clone()) };
        let (element, stride) = match (kind, &element.shape) {
            (SequenceKind::Matrix, &Shape::Sequence { kind, element: ref scalar, length, .. }) if is_row_major => {
                let column = Shape::Sequence { kind, element: scalar.clone(), length, stride: gap };
                (DataType::new(element.id, column)?, scalar.size)
            }
            (SequenceKind::Matrix, _) => (element.clone(), gap),
            _ => (element.with_matrix_layout(gap, is_row_major)?, stride),
        };
        DataType::new(self.id, Shape::Sequence { kind, element, length, stride })
    }

    /// The type of the numbers in a scalar, a vector or a matrix.
    pub fn scalar(&self) -> Result<Type> {
        match &self.shape {
            Shape::Scalar(ty) => Ok(*ty),
            Shape::Address { .. } | Shape::Handle(_) => Ok(Type::U64),
            Shape::Sequence { element, .. } => element.scalar(),
            Shape::Opaque(name) => unsupported(name),
            Shape::Pointer(..) => unsupported("a pointer that is chosen as it runs"),
            _ => malformed(format!("%{} is not a type of numbers", self.id)),
        }
    }

    /// Returns a member or an element, with its offset in bytes and the number of scalars before it.
    pub fn part(&self, index: u64) -> Result<(&Arc<DataType>, u64, usize)> {
        match &self.shape {
            Shape::Sequence { element, length, stride, .. } if index < *length => {
                Ok((element, index * stride, index.saturating_mul(element.scalars) as usize))
            }
            Shape::Struct(members) if let Some(member) = members.get(index as usize) => {
                let before = members[..index as usize].iter().fold(0u64, |sum, it| sum.saturating_add(it.ty.scalars));
                Ok((&member.ty, member.offset, before as usize))
            }
            Shape::Opaque(name) => unsupported(name),
            _ => malformed(format!("the type %{} has no part {index}", self.id)),
        }
    }

    /// Returns the range of a value's scalars that a path of indexes leads to.
    pub fn scalars_at(&self, path: &[u32]) -> Result<std::ops::Range<usize>> {
        let (mut ty, mut start) = (self, 0usize);
        for &index in path {
            let (part, _, before) = ty.part(index.into())?;
            (ty, start) = (part, start.saturating_add(before));
        }
        Ok(start..start.saturating_add(ty.scalars as usize))
    }

    /// Returns the type and the offset of each number in a value.
    pub fn layout(&self) -> Result<Vec<(Type, u64)>> {
        if self.scalars > MAX_SCALARS {
            return unsupported(format!("a value of more than {MAX_SCALARS} numbers"));
        }
        let mut scalars = Vec::new();
        self.add_layout(0, &mut scalars).map(|()| scalars)
    }

    fn add_layout(&self, offset: u64, scalars: &mut Vec<(Type, u64)>) -> Result {
        match &self.shape {
            Shape::Void => {}
            Shape::Handle(_) => scalars.extend([(Type::U64, offset), (Type::U64, offset + 8)]),
            Shape::Sequence { element, length, stride, .. } => {
                (0..*length).try_for_each(|index| element.add_layout(offset + index * stride, scalars))?
            }
            Shape::Struct(members) => {
                // A structure of empty structures could otherwise take exponential time.
                let mut filled =
                    members.iter().filter(|it| it.ty.scalars > 0 || matches!(it.ty.shape, Shape::Opaque(_)));
                filled.try_for_each(|member| member.ty.add_layout(offset + member.offset, scalars))?
            }
            _ => scalars.push((self.scalar()?, offset)),
        }
        Ok(())
    }
}

fn read_members(id: Id, types: &[Id], shader: &Shader, decorations: &Decorations) -> Result<Vec<Member>> {
    let mut end = 0u64;
    let read = |(&ty, index): (&Id, u32)| {
        let decoration = |decoration| decorations.of_member(id, index, decoration).map(u64::from);
        let ty = shader.data_type(ty)?;
        let is_row_major = decoration(Decoration::RowMajor).is_some();
        let ty = decoration(Decoration::MatrixStride)
            .map_or(Ok(ty.clone()), |gap| ty.with_matrix_layout(gap, is_row_major))?;
        let offset = decoration(Decoration::Offset).unwrap_or(end.next_multiple_of(ty.align));
        end = offset + ty.size;
        Ok(Member { ty, offset })
    };
    types.iter().zip(0..).map(read).collect()
}
