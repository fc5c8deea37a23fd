//! C++ types: their sizes and members, and how they are written.

use crate::location::Storage;
use crate::names::stem;
use std::fmt;
use std::sync::{Arc, OnceLock};
use warpstep_gpu_interface::PastValueType;
use warpstep_ir::SmallFloat;

/// How deeply records may nest within a value.
pub(crate) const MAX_NESTING: usize = 64;

#[derive(Debug, Clone)]
pub enum Type {
    Void,
    Number(NumberType),
    Pointer(Arc<Type>),
    Reference(Arc<Type>),
    /// An element type and a length. A length of 0 means that the length is unknown.
    Array(Arc<Type>, u64),
    Record(Arc<RecordType>),
    Enum(Arc<EnumType>),
    Function,
    /// A typedef's name and its target.
    Alias(Arc<(String, Type)>),
    Qualified(&'static str, Arc<Type>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NumberType {
    pub name: &'static str,
    pub kind: NumberKind,
    pub size: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NumberKind {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    /// A float of 4 to 8 bits, in the low bits of a byte.
    Small(SmallFloat),
}

/// A struct, class or union.
pub struct RecordType {
    pub keyword: &'static str,
    pub name: String,
    pub size: u64,
    /// The members are set after the record is made, because one may point back to the record.
    pub members: OnceLock<Vec<Member>>,
    pub identity: RecordIdentity,
}

/// What tells a record from others of its name.
#[derive(Default)]
pub struct RecordIdentity {
    pub qualified_name: Option<String>,
    /// The file and the line of the declaration.
    pub file: Option<Arc<str>>,
    pub line: u64,
}

#[derive(Debug, Clone)]
pub struct Member {
    /// The name is empty for a base class or an anonymous union.
    pub name: String,
    pub is_base: bool,
    pub ty: Type,
    pub offset: u64,
    pub bits: Option<BitField>,
    /// Only a virtual base has these. Its `offset` is right only when the record is not itself a base of another.
    pub virtual_tables: Option<VirtualTables>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BitField {
    /// The field's position, counted from the least significant bit of its storage unit.
    pub shift: u32,
    pub width: u32,
}

#[derive(Debug)]
pub struct EnumType {
    pub name: String,
    pub underlying: NumberType,
    pub values: Vec<(String, i64)>,
}

/// The virtual tables of a unit. They are set once all its types are known.
pub type VirtualTables = Arc<OnceLock<Vec<VirtualTable>>>;

#[derive(Debug)]
pub struct VirtualTable {
    pub storage: Storage,
    pub size: u64,
    /// The class of the complete object.
    pub class: Type,
    /// The table is used only while a base is being constructed, and its offsets count from the start of that base.
    pub is_for_construction: bool,
}

impl NumberType {
    pub const fn new(name: &'static str, kind: NumberKind, size: u8) -> NumberType {
        NumberType { name, kind, size }
    }

    pub const BOOL: NumberType = NumberType::new("bool", NumberKind::Bool, 1);
    pub const CHAR: NumberType = NumberType::new("char", NumberKind::Signed, 1);
    pub const INT: NumberType = NumberType::new("int", NumberKind::Signed, 4);
    pub const UNSIGNED: NumberType = NumberType::new("unsigned int", NumberKind::Unsigned, 4);
    pub const LONG: NumberType = NumberType::new("long", NumberKind::Signed, 8);
    pub const UNSIGNED_LONG: NumberType = NumberType::new("unsigned long", NumberKind::Unsigned, 8);
    pub const INT128: NumberType = NumberType::new("__int128", NumberKind::Signed, 16);
    pub const UNSIGNED_INT128: NumberType = NumberType::new("unsigned __int128", NumberKind::Unsigned, 16);
    pub const HALF: NumberType = NumberType::new("__half", NumberKind::Float, 2);
    pub const BFLOAT16: NumberType = NumberType::new("__nv_bfloat16", NumberKind::BrainFloat, 2);
    pub const FLOAT: NumberType = NumberType::new("float", NumberKind::Float, 4);
    pub const DOUBLE: NumberType = NumberType::new("double", NumberKind::Float, 8);

    const ALL: &[NumberType] = &[
        NumberType::BOOL,
        NumberType::CHAR,
        NumberType::new("signed char", NumberKind::Signed, 1),
        NumberType::new("unsigned char", NumberKind::Unsigned, 1),
        NumberType::new("short", NumberKind::Signed, 2),
        NumberType::new("unsigned short", NumberKind::Unsigned, 2),
        NumberType::INT,
        NumberType::UNSIGNED,
        NumberType::LONG,
        NumberType::UNSIGNED_LONG,
        NumberType::new("long long", NumberKind::Signed, 8),
        NumberType::new("unsigned long long", NumberKind::Unsigned, 8),
        NumberType::INT128,
        NumberType::UNSIGNED_INT128,
        NumberType::HALF,
        NumberType::BFLOAT16,
        NumberType::FLOAT,
        NumberType::DOUBLE,
    ];

    pub fn named(name: &str) -> Option<NumberType> {
        let bytes = |bits: &str| bits.parse::<u8>().ok().filter(|bits| bits % 8 == 0).map(|bits| bits / 8);
        match name {
            "__int128_t" => Some(NumberType::INT128),
            "__uint128_t" => Some(NumberType::UNSIGNED_INT128),
            "half" => NumberType::named("__half"),
            "nv_bfloat16" => NumberType::named("__nv_bfloat16"),
            "size_t" | "uintptr_t" => Some(NumberType::UNSIGNED_LONG),
            "ptrdiff_t" | "intptr_t" => Some(NumberType::LONG),
            _ => match name.strip_suffix("_t").and_then(|stem| stem.split_once("int")) {
                Some(("", bits)) => NumberType::of(NumberKind::Signed, bytes(bits)?),
                Some(("u", bits)) => NumberType::of(NumberKind::Unsigned, bytes(bits)?),
                _ => NumberType::ALL.iter().copied().find(|number| number.name == name),
            },
        }
    }

    pub fn of(kind: NumberKind, size: u8) -> Option<NumberType> {
        NumberType::ALL.iter().copied().find(|number| (number.kind, number.size) == (kind, size))
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, NumberKind::Float | NumberKind::BrainFloat | NumberKind::Small(_))
    }
}

impl RecordType {
    /// The name with its namespaces and its true template arguments, if those are known.
    pub fn full_name(&self) -> &str {
        self.identity.qualified_name.as_deref().unwrap_or(&self.name)
    }

    pub fn members(&self) -> &[Member] {
        self.members.get().map_or(&[], Vec::as_slice)
    }
}

impl fmt::Debug for RecordType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl Type {
    /// Returns one of CUDA's vector types, such as `float4`.
    pub(crate) fn vector(name: &str) -> Option<Type> {
        let (stem, count) = name.split_at_checked(name.len().checked_sub(1)?)?;
        let count = count.parse::<usize>().ok().filter(|count| (1..=4).contains(count))?;
        let spelled = stem.replace("longlong", "long long");
        let element =
            NumberType::named(&spelled.strip_prefix('u').map_or(spelled.clone(), |rest| format!("unsigned {rest}")))?;
        let size = u64::from(element.size);
        let member = |(name, index): (&str, u64)| Member {
            name: name.into(),
            is_base: false,
            ty: Type::Number(element),
            offset: index * size,
            bits: None,
            virtual_tables: None,
        };
        let members: Vec<_> = ["x", "y", "z", "w"].into_iter().zip(0..).take(count).map(member).collect();
        Some(Type::Record(Arc::new(RecordType {
            keyword: "struct",
            name: name.into(),
            size: size * count as u64,
            members: members.into(),
            identity: RecordIdentity::default(),
        })))
    }

    /// Returns a class of which only the name is known.
    pub(crate) fn opaque(name: &str) -> Type {
        let identity = RecordIdentity::default();
        Type::Record(Arc::new(RecordType {
            keyword: "struct",
            name: name.into(),
            size: 0,
            members: OnceLock::new(),
            identity,
        }))
    }

    pub(crate) fn record(&self) -> Option<&Arc<RecordType>> {
        if let Type::Record(record) = self.unqualified() { Some(record) } else { None }
    }

    pub(crate) fn is_const(&self) -> bool {
        match self {
            Type::Alias(alias) => alias.1.is_const(),
            Type::Qualified(qualifier, inner) => *qualifier == "const" || inner.is_const(),
            _ => false,
        }
    }

    /// Whether both are certainly the same type, apart from qualifiers. nvcc may give two instances of a template one
    /// name, so for those the name alone does not count.
    pub(crate) fn is_same(&self, other: &Type) -> bool {
        match (self.unqualified(), other.unqualified()) {
            (Type::Record(own), Type::Record(theirs)) => {
                let are_qualified = own.identity.qualified_name.is_some() && theirs.identity.qualified_name.is_some();
                let is_built_in = |record: &RecordType| record.identity.line == 0;
                Arc::ptr_eq(own, theirs)
                    || ((are_qualified || !own.name.contains('<')) && self.is_same_class(other))
                    || ((is_built_in(own) || is_built_in(theirs)) && own.name == theirs.name)
            }
            (Type::Number(own), Type::Number(theirs)) => own == theirs,
            (Type::Enum(own), Type::Enum(theirs)) => own.name == theirs.name,
            (Type::Pointer(own), Type::Pointer(theirs)) | (Type::Reference(own), Type::Reference(theirs)) => {
                own.is_same(theirs)
            }
            (Type::Array(own, length), Type::Array(theirs, other_length)) => {
                length == other_length && own.is_same(theirs)
            }
            (Type::Void, Type::Void) | (Type::Function, Type::Function) => true,
            _ => false,
        }
    }

    /// Returns an array of this type.
    pub fn array(&self, length: u64) -> Type {
        Type::Array(self.clone().into(), length)
    }

    pub fn pointer(&self) -> Type {
        Type::Pointer(Arc::new(self.clone()))
    }

    /// Whether both are the same class. The debug information describes a class a second time where it serves as a
    /// base.
    pub(crate) fn is_same_class(&self, other: &Type) -> bool {
        let (Type::Record(own), Type::Record(other)) = (self.unqualified(), other.unqualified()) else { return false };
        match (&own.identity.qualified_name, &other.identity.qualified_name) {
            (Some(own), Some(other)) => own == other,
            (None, None) => own.identity.line == other.identity.line && own.name == other.name,
            _ => own.identity.line == other.identity.line && stem(&own.name) == stem(&other.name),
        }
    }

    pub(crate) fn qualified_name(&self) -> Option<&str> {
        if let Type::Record(record) = self { record.identity.qualified_name.as_deref() } else { None }
    }

    /// Returns the type that is left without pointers, references and arrays.
    pub(crate) fn innermost(&self) -> &Type {
        match self.unqualified() {
            Type::Pointer(inner) | Type::Reference(inner) | Type::Array(inner, _) => inner.innermost(),
            unqualified => unqualified,
        }
    }

    /// Returns the type without typedefs and qualifiers.
    pub(crate) fn unqualified(&self) -> &Type {
        match self {
            Type::Alias(alias) => alias.1.unqualified(),
            Type::Qualified(_, inner) => inner.unqualified(),
            _ => self,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        match self.unqualified() {
            Type::Record(record) => record.size,
            Type::Array(element, length) => element.size().saturating_mul(*length),
            other => other.number().map_or(1, |number| number.size.into()),
        }
    }

    /// Returns the type in which a number, enum, pointer or reference is stored.
    pub(crate) fn number(&self) -> Option<NumberType> {
        match self.unqualified() {
            Type::Number(number) => Some(*number),
            Type::Enum(enumeration) => Some(enumeration.underlying),
            Type::Pointer(_) | Type::Reference(_) => Some(NumberType::UNSIGNED_LONG),
            _ => None,
        }
    }

    /// Returns `None` unless the type is a pointer, or a number that fits in a register.
    pub fn shape(&self) -> Option<PastValueType> {
        let NumberType { kind, size, .. } = self.number().or_else(|| crate::library::wrapped_number(self))?;
        Some(match kind {
            _ if size > 8 => return None,
            NumberKind::Small(_) => return None,
            NumberKind::Signed => PastValueType::Signed(size),
            NumberKind::Unsigned | NumberKind::Bool => PastValueType::Unsigned(size),
            NumberKind::Float => PastValueType::Float(size),
            NumberKind::BrainFloat => PastValueType::BrainFloat,
        })
    }

    /// For a pointer, returns an array of its target type whose length is unknown.
    pub fn pointed_array(&self) -> Option<Type> {
        let Type::Pointer(target) = self.unqualified() else { return None };
        Some(Type::Array(target.clone(), 0))
    }

    /// Returns the indexes and members, such as `[3].y`, that lead to the scalar of `size` bytes at an offset, and that
    /// scalar's type.
    pub fn path_to(&self, offset: u64, size: u64) -> Option<(String, &Type)> {
        self.path_within(offset, size, MAX_NESTING)
    }

    fn path_within(&self, offset: u64, size: u64, depth_left: usize) -> Option<(String, &Type)> {
        let depth_left = depth_left.checked_sub(1)?;
        match self.unqualified() {
            Type::Array(element, _) => {
                let (rest, ty) = element.path_within(offset.checked_rem(element.size())?, size, depth_left)?;
                Some((format!("[{}]{rest}", offset / element.size()), ty))
            }
            Type::Record(record) => record.members().iter().find_map(|member| {
                let within = offset.checked_sub(member.offset).filter(|&within| within < member.ty.size());
                let within = within.filter(|_| member.bits.is_none())?;
                let (rest, ty) = member.ty.path_within(within, size, depth_left)?;
                Some((if member.name.is_empty() { rest } else { format!(".{}{rest}", member.name) }, ty))
            }),
            _ => (offset == 0 && u64::from(self.number()?.size) == size).then_some((String::new(), self)),
        }
    }

    /// Returns the C++ declaration of `name` with this type.
    fn declare(&self, name: &str) -> String {
        let after = |base: &str| format!("{base} {name}").trim_end().to_string();
        let bound = || if name.starts_with(['*', '&']) { format!("({name})") } else { name.into() };
        match self {
            Type::Void => after("void"),
            Type::Number(number) => after(number.name),
            Type::Record(record) if record.name.is_empty() => after(&format!("{} {{...}}", record.keyword)),
            Type::Record(record) => after(&record.name),
            Type::Enum(enumeration) => after(&enumeration.name),
            Type::Alias(alias) => after(&alias.0),
            Type::Pointer(target) => target.declare(&format!("*{name}")),
            Type::Reference(target) => target.declare(&format!("&{name}")),
            Type::Array(element, 0) => element.declare(&format!("{}[]", bound())),
            Type::Array(element, length) => element.declare(&format!("{}[{length}]", bound())),
            Type::Function => format!("function {}", bound()).trim_end().into(),
            Type::Qualified(qualifier, inner) if matches!(**inner, Type::Pointer(_)) => {
                inner.declare(format!(" {qualifier} {name}").trim_end())
            }
            Type::Qualified(qualifier, inner) => format!("{qualifier} {}", inner.declare(name)),
        }
    }

    /// Returns the type with its members or enumerators spelled out, as `ptype` shows it.
    pub fn definition(&self) -> String {
        match self.unqualified() {
            Type::Record(record) => {
                let (bases, fields): (Vec<_>, Vec<_>) = record.members().iter().partition(|member| member.is_base);
                let bases: Vec<_> = bases.iter().map(|base| base.ty.to_string()).collect();
                let heading =
                    [record.keyword, &record.name, if bases.is_empty() { "" } else { ":" }, &bases.join(", "), "{"];
                let field = |member: &&Member| {
                    let width = member.bits.map(|bits| format!(" : {}", bits.width)).unwrap_or_default();
                    format!("    {}{width};\n", member.ty.declare(&member.name))
                };
                let heading: Vec<_> = heading.into_iter().filter(|word| !word.is_empty()).collect();
                format!("{}\n{}}}", heading.join(" "), fields.iter().map(field).collect::<String>())
            }
            Type::Enum(enumeration) => {
                let values: Vec<_> =
                    enumeration.values.iter().map(|(name, value)| format!("{name} = {value}")).collect();
                format!("enum {} {{{}}}", enumeration.name, values.join(", "))
            }
            Type::Pointer(target) if matches!(target.unqualified(), Type::Record(_)) => {
                format!("{} *", target.definition())
            }
            Type::Reference(target) if matches!(target.unqualified(), Type::Record(_)) => {
                format!("{} &", target.definition())
            }
            unqualified if matches!(self, Type::Alias(_)) => unqualified.to_string(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.declare(""))
    }
}
