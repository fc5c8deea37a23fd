//! Reads the dotted suffixes of a PTX instruction, such as `.rn.f32`. Lowering takes each modifier that it understands,
//! and one that is left over makes the instruction unsupported.

use crate::lowering::Result;
use warpstep_ir::{ArithmeticMode, Rounding, Space, Type};

#[derive(Clone)]
pub struct Modifiers<'a>(Vec<&'a str>);

/// A type, and whether a register holds two of it.
pub type PackedType = (Type, bool);

const TYPES: &[(&str, PackedType)] = &[
    ("pred", (Type::Bool, false)),
    ("b8", (Type::U8, false)),
    ("u8", (Type::U8, false)),
    ("s8", (Type::S8, false)),
    ("b16", (Type::U16, false)),
    ("u16", (Type::U16, false)),
    ("s16", (Type::S16, false)),
    ("b32", (Type::U32, false)),
    ("u32", (Type::U32, false)),
    ("s32", (Type::S32, false)),
    ("b64", (Type::U64, false)),
    ("u64", (Type::U64, false)),
    ("s64", (Type::S64, false)),
    ("f16", (Type::F16, false)),
    ("bf16", (Type::Bf16, false)),
    ("f32", (Type::F32, false)),
    ("f64", (Type::F64, false)),
    ("u16x2", (Type::U16, true)),
    ("s16x2", (Type::S16, true)),
    ("f32x2", (Type::F32, true)),
    ("f16x2", (Type::F16, true)),
    ("bf16x2", (Type::Bf16, true)),
];

const SPACES: &[(&str, Space)] = &[
    ("global", Space::Global),
    ("const", Space::Constant),
    ("shared", Space::Shared),
    ("shared::cta", Space::Shared),
    ("shared::cluster", Space::Shared),
    ("local", Space::Local),
    ("param", Space::Parameter),
    ("param::entry", Space::Parameter),
    ("param::func", Space::Parameter),
];

impl<'a> Modifiers<'a> {
    pub fn new(modifiers: Vec<&'a str>) -> Self {
        Modifiers(modifiers)
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.choose(&[(name, ())]).is_some()
    }

    pub fn starts_with(&self, names: &[&str]) -> bool {
        self.0.first().is_some_and(|modifier| names.contains(modifier))
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|modifier| names.contains(modifier))
    }

    /// Takes the first modifier that the table knows.
    pub fn choose<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.parse(|modifier| table.iter().find(|(name, _)| *name == modifier).map(|&(_, meaning)| meaning))
    }

    /// Takes the first modifier for which `meaning` returns a value.
    pub fn parse<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, meaning) =
            self.0.iter().enumerate().find_map(|(index, modifier)| Some((index, meaning(modifier)?)))?;
        self.0.remove(index);
        Some(meaning)
    }

    pub fn require<T: Copy>(&mut self, table: &[(&str, T)]) -> Result<T> {
        self.choose(table).ok_or_else(|| self.finish().err().unwrap_or_else(|| "a modifier is missing".into()))
    }

    /// Takes all that pass the test, and tells whether there were any.
    pub fn take_where(&mut self, test: impl Fn(&str) -> bool) -> bool {
        self.0.extract_if(.., |modifier| test(modifier)).count() > 0
    }

    pub fn take_all(&mut self) {
        self.0.clear();
    }

    pub fn packed_type(&mut self) -> Result<PackedType> {
        self.require(TYPES)
    }

    pub fn ty(&mut self) -> Result<Type> {
        match self.packed_type()? {
            (ty, false) => Ok(ty),
            _ => Err("a packed type is not supported here".into()),
        }
    }

    pub fn space(&mut self) -> Space {
        self.choose(SPACES).unwrap_or(Space::Generic)
    }

    /// Takes the rounding to an integer, as in `.rni`.
    pub fn integral_rounding(&mut self) -> Option<Rounding> {
        self.choose(&[
            ("rni", Rounding::Nearest),
            ("rzi", Rounding::Zero),
            ("rmi", Rounding::Down),
            ("rpi", Rounding::Up),
        ])
    }

    pub fn mode(&mut self) -> ArithmeticMode {
        let roundings =
            [("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];
        ArithmeticMode {
            rounding: self.choose(&roundings).unwrap_or_default(),
            flush_to_zero: self.take("ftz"),
            saturate: self.take("sat"),
            relu: self.take("relu"),
            keep_nan: self.take("NaN"),
            approximate: self.take("approx"),
            finite: self.take("satfinite"),
            xor_sign: self.take("xorsign") && self.take("abs"),
        }
    }

    pub fn finish(&self) -> Result {
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(format!("the form .{} is not supported", self.0.join("."))),
        }
    }
}
