//! C++ types.

use crate::location::Home;
use crate::names::stem;
use std::fmt;
use std::sync::{Arc, OnceLock};
use warpstep_gpu_interface::Shape;

/// How deeply records may nest within a value.
pub(crate) const MAX_NESTING: usize = 64;

#[derive(Debug, Clone)]
pub enum Type {
    Void,
    Number(Number),
    Pointer(Arc<Type>),
    Reference(Arc<Type>),
    /// A length of 0 is an unknown one.
    Array(Arc<Type>, u64),
    Record(Arc<Record>),
    Enum(Arc<Enum>),
    Function,
    Alias(Arc<(String, Type)>),
    Qualified(&'static str, Arc<Type>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    pub name: &'static str,
    pub kind: Kind,
    pub size: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
}

pub struct Record {
    pub keyword: &'static str,
    pub name: String,
    pub size: u64,
    /// Set later, because a member may point back to the record.
    pub members: OnceLock<Vec<Member>>,
    pub identity: Identity,
}

/// What tells a record from others of its name.
#[derive(Default)]
pub struct Identity {
    pub qualified_name: Option<String>,
    /// Of its declaration.
    pub line: u64,
}

#[derive(Debug, Clone)]
pub struct Member {
    /// Empty for a base class or an anonymous union.
    pub name: String,
    pub is_base: bool,
    pub ty: Type,
    pub offset: u64,
    pub bits: Option<BitField>,
    /// Set for a virtual base, whose offset holds only where the record is a whole object.
    pub virtual_tables: Option<Tables>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BitField {
    /// From the least significant bit of the storage unit.
    pub shift: u32,
    pub width: u32,
}

#[derive(Debug)]
pub struct Enum {
    pub name: String,
    pub underlying: Number,
    pub values: Vec<(String, i64)>,
}

/// The virtual tables of a unit. They are set once all its types are known.
pub type Tables = Arc<OnceLock<Vec<Table>>>;

#[derive(Debug)]
pub struct Table {
    pub home: Home,
    pub size: u64,
    /// Of the whole object.
    pub class: Type,
    /// It serves only while a base is being constructed, and measures from the start of that base.
    pub is_for_construction: bool,
}

impl Number {
    const fn new(name: &'static str, kind: Kind, size: u8) -> Number {
        Number { name, kind, size }
    }

    pub const BOOL: Number = Number::new("bool", Kind::Bool, 1);
    pub const CHAR: Number = Number::new("char", Kind::Signed, 1);
    pub const INT: Number = Number::new("int", Kind::Signed, 4);
    pub const UNSIGNED: Number = Number::new("unsigned int", Kind::Unsigned, 4);
    pub const LONG: Number = Number::new("long", Kind::Signed, 8);
    pub const UNSIGNED_LONG: Number = Number::new("unsigned long", Kind::Unsigned, 8);
    pub const INT128: Number = Number::new("__int128", Kind::Signed, 16);
    pub const UNSIGNED_INT128: Number = Number::new("unsigned __int128", Kind::Unsigned, 16);
    pub const FLOAT: Number = Number::new("float", Kind::Float, 4);
    pub const DOUBLE: Number = Number::new("double", Kind::Float, 8);

    const ALL: &[Number] = &[
        Number::BOOL,
        Number::CHAR,
        Number::new("signed char", Kind::Signed, 1),
        Number::new("unsigned char", Kind::Unsigned, 1),
        Number::new("short", Kind::Signed, 2),
        Number::new("unsigned short", Kind::Unsigned, 2),
        Number::INT,
        Number::UNSIGNED,
        Number::LONG,
        Number::UNSIGNED_LONG,
        Number::new("long long", Kind::Signed, 8),
        Number::new("unsigned long long", Kind::Unsigned, 8),
        Number::INT128,
        Number::UNSIGNED_INT128,
        Number::new("__half", Kind::Float, 2),
        Number::new("__nv_bfloat16", Kind::BrainFloat, 2),
        Number::FLOAT,
        Number::DOUBLE,
    ];

    pub fn named(name: &str) -> Option<Number> {
        let bytes = |bits: &str| bits.parse::<u8>().ok().filter(|bits| bits % 8 == 0).map(|bits| bits / 8);
        match name {
            "__int128_t" => Some(Number::INT128),
            "__uint128_t" => Some(Number::UNSIGNED_INT128),
            "half" => Number::named("__half"),
            "nv_bfloat16" => Number::named("__nv_bfloat16"),
            "size_t" | "uintptr_t" => Some(Number::UNSIGNED_LONG),
            "ptrdiff_t" | "intptr_t" => Some(Number::LONG),
            _ => match name.strip_suffix("_t").and_then(|stem| stem.split_once("int")) {
                Some(("", bits)) => Number::of(Kind::Signed, bytes(bits)?),
                Some(("u", bits)) => Number::of(Kind::Unsigned, bytes(bits)?),
                _ => Number::ALL.iter().copied().find(|number| number.name == name),
            },
        }
    }

    pub fn of(kind: Kind, size: u8) -> Option<Number> {
        Number::ALL.iter().copied().find(|number| (number.kind, number.size) == (kind, size))
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }
}

impl Record {
    pub fn members(&self) -> &[Member] {
        self.members.get().map_or(&[], Vec::as_slice)
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl Type {
    /// One of CUDA's vector types, such as `float4`.
    pub(crate) fn vector(name: &str) -> Option<Type> {
        let (stem, count) = name.split_at_checked(name.len().checked_sub(1)?)?;
        let count = count.parse::<usize>().ok().filter(|count| (1..=4).contains(count))?;
        let spelled = stem.replace("longlong", "long long");
        let element =
            Number::named(&spelled.strip_prefix('u').map_or(spelled.clone(), |rest| format!("unsigned {rest}")))?;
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
        Some(Type::Record(Arc::new(Record {
            keyword: "struct",
            name: name.into(),
            size: size * count as u64,
            members: members.into(),
            identity: Identity::default(),
        })))
    }

    pub(crate) fn pointer(&self) -> Type {
        Type::Pointer(Arc::new(self.clone()))
    }

    /// Whether both are one class. The debug information describes a class once more where it serves as a base.
    pub(crate) fn is_same_class(&self, other: &Type) -> bool {
        let (Type::Record(own), Type::Record(other)) = (self.bare(), other.bare()) else { return false };
        match (&own.identity.qualified_name, &other.identity.qualified_name) {
            (Some(own), Some(other)) => own == other,
            (None, None) => own.identity.line == other.identity.line && own.name == other.name,
            _ => own.identity.line == other.identity.line && stem(&own.name) == stem(&other.name),
        }
    }

    pub(crate) fn qualified_name(&self) -> Option<&str> {
        if let Type::Record(record) = self { record.identity.qualified_name.as_deref() } else { None }
    }

    /// What is left without pointers, references and arrays.
    pub(crate) fn innermost(&self) -> &Type {
        match self.bare() {
            Type::Pointer(inner) | Type::Reference(inner) | Type::Array(inner, _) => inner.innermost(),
            bare => bare,
        }
    }

    /// Without aliases and qualifiers.
    pub(crate) fn bare(&self) -> &Type {
        match self {
            Type::Alias(alias) => alias.1.bare(),
            Type::Qualified(_, inner) => inner.bare(),
            _ => self,
        }
    }

    pub(crate) fn size(&self) -> u64 {
        match self.bare() {
            Type::Record(record) => record.size,
            Type::Array(element, length) => element.size().saturating_mul(*length),
            other => other.number().map_or(1, |number| number.size.into()),
        }
    }

    /// How a scalar is stored.
    pub(crate) fn number(&self) -> Option<Number> {
        match self.bare() {
            Type::Number(number) => Some(*number),
            Type::Enum(enumeration) => Some(enumeration.underlying),
            Type::Pointer(_) | Type::Reference(_) => Some(Number::UNSIGNED_LONG),
            _ => None,
        }
    }

    /// `None` unless it is a pointer, or a number that fits a register.
    pub fn shape(&self) -> Option<Shape> {
        self.number().filter(|number| number.size <= 8).map(|Number { kind, size, .. }| match kind {
            Kind::Signed => Shape::Signed(size),
            Kind::Unsigned | Kind::Bool => Shape::Unsigned(size),
            Kind::Float => Shape::Float(size),
            Kind::BrainFloat => Shape::BrainFloat,
        })
    }

    /// For a pointer, an array of unknown length of what it points to.
    pub fn pointed_array(&self) -> Option<Type> {
        let Type::Pointer(target) = self.bare() else { return None };
        Some(Type::Array(target.clone(), 0))
    }

    /// The indexes and members, such as `[3].y`, that lead to the scalar of `size` bytes at an offset; and its type.
    pub fn path_to(&self, offset: u64, size: u64) -> Option<(String, &Type)> {
        self.path_within(offset, size, MAX_NESTING)
    }

    fn path_within(&self, offset: u64, size: u64, depth_left: usize) -> Option<(String, &Type)> {
        let depth_left = depth_left.checked_sub(1)?;
        match self.bare() {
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

    /// How C++ declares `name` with this type.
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

    /// The type with its members or values spelled out, as `ptype` shows it.
    pub fn definition(&self) -> String {
        match self.bare() {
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
            Type::Pointer(target) if matches!(target.bare(), Type::Record(_)) => format!("{} *", target.definition()),
            Type::Reference(target) if matches!(target.bare(), Type::Record(_)) => format!("{} &", target.definition()),
            bare if matches!(self, Type::Alias(_)) => bare.to_string(),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.declare(""))
    }
}
