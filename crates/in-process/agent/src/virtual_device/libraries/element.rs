//! The types of the libraries' numbers. Outside large products, every one is computed as a complex double.

use super::call::{Failure, Outcome};
use half::{bf16, f16};

pub type Number = rustfft::num_complex::Complex<f64>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Element {
    F8E4M3,
    F8E5M2,
    F16,
    Bf16,
    F32,
    F64,
    C16,
    C32,
    C64,
    I8,
    I32,
    I64,
}

/// Multiplies real numbers as such, since the complex rule would turn an infinity into a NaN.
#[inline(always)]
pub fn times(a: Number, b: Number) -> Number {
    if a.im == 0.0 && b.im == 0.0 { (a.re * b.re).into() } else { a * b }
}

pub fn over(a: Number, b: Number) -> Number {
    if a.im == 0.0 && b.im == 0.0 { (a.re / b.re).into() } else { a.fdiv(b) }
}

fn decode_e4m3(bits: u8) -> f64 {
    // Its fields fit the top of a half's, whose exponent is biased by 8 more.
    let widened = f16::from_bits(u16::from(bits & 0x80) << 8 | u16::from(bits & 0x7F) << 7);
    if bits & 0x7F == 0x7F { f64::NAN } else { widened.to_f64() * 256.0 }
}

impl Element {
    /// Converts a `cudaDataType`.
    pub fn of_data_type(code: u32) -> Outcome<Element> {
        use Element::*;
        let types = [
            (0, F32),
            (1, F64),
            (2, F16),
            (3, I8),
            (4, C32),
            (5, C64),
            (6, C16),
            (10, I32),
            (14, Bf16),
            (28, F8E4M3),
            (29, F8E5M2),
        ];
        let found = types.into_iter().find(|&(own, _)| own == code);
        found.map(|(_, element)| element).ok_or_else(|| Failure::Unsupported(format!("the cudaDataType {code}")))
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        match self {
            Element::F8E4M3 | Element::F8E5M2 | Element::I8 => 1,
            Element::F16 | Element::Bf16 => 2,
            Element::F32 | Element::I32 | Element::C16 => 4,
            Element::F64 | Element::C32 | Element::I64 => 8,
            Element::C64 => 16,
        }
    }

    /// The type of its real part.
    pub fn real(self) -> Element {
        match self {
            Element::C16 => Element::F16,
            Element::C32 => Element::F32,
            Element::C64 => Element::F64,
            real => real,
        }
    }

    pub fn is_complex(self) -> bool {
        self.real() != self
    }

    #[inline(always)]
    fn decode_real(self, bytes: &[u8]) -> f64 {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            bytes.first_chunk().copied().unwrap_or([0; N])
        }
        match self {
            Element::F8E4M3 => decode_e4m3(bytes[0]),
            Element::F8E5M2 => f16::from_le_bytes([0, bytes[0]]).to_f64(),
            Element::F16 | Element::C16 => f16::from_le_bytes(first(bytes)).to_f64(),
            Element::Bf16 => bf16::from_le_bytes(first(bytes)).to_f64(),
            Element::F32 | Element::C32 => f32::from_le_bytes(first(bytes)).into(),
            Element::F64 | Element::C64 => f64::from_le_bytes(first(bytes)),
            Element::I8 => (bytes[0] as i8).into(),
            Element::I32 => i32::from_le_bytes(first(bytes)).into(),
            Element::I64 => i64::from_le_bytes(first(bytes)) as f64,
        }
    }

    #[inline(always)]
    pub fn decode(self, bytes: &[u8]) -> Number {
        Number::new(
            self.decode_real(bytes),
            if self.is_complex() { self.decode_real(&bytes[self.size() / 2..]) } else { 0.0 },
        )
    }

    /// No routine has results of 8-bit floats.
    #[inline(always)]
    fn encode_real(self, value: f64, bytes: &mut [u8]) {
        match self {
            Element::F16 | Element::C16 => bytes.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
            Element::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
            Element::F32 | Element::C32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
            Element::F64 | Element::C64 => bytes.copy_from_slice(&value.to_le_bytes()),
            Element::I8 => bytes[0] = value.round_ties_even() as i8 as u8,
            Element::I32 => bytes.copy_from_slice(&(value as i64 as i32).to_le_bytes()),
            Element::I64 => bytes.copy_from_slice(&(value as i64).to_le_bytes()),
            Element::F8E4M3 | Element::F8E5M2 => unreachable!("such results are refused"),
        }
    }

    #[inline(always)]
    pub fn encode(self, value: Number, bytes: &mut [u8]) {
        let (real, imaginary) = bytes.split_at_mut(self.real().size());
        self.encode_real(value.re, real);
        if self.is_complex() {
            self.encode_real(value.im, imaginary);
        }
    }

    /// Calls `run` with this type as a constant if it is a common one, so that a loop in it is compiled for that type.
    #[inline(always)]
    pub fn specialise<R>(self, run: impl FnOnce(Element) -> R) -> R {
        match self {
            Element::F32 => run(Element::F32),
            Element::F64 => run(Element::F64),
            other => run(other),
        }
    }
}

#[test]
fn small_floats_have_the_values_of_the_ocp_specification() {
    let decode = |element: Element, byte| element.decode(&[byte]).re;
    assert_eq!([0x01, 0x38, 0x7E, 0xC0].map(|byte| decode(Element::F8E4M3, byte)), [2f64.powi(-9), 1.0, 448.0, -2.0]);
    assert_eq!([0x01, 0x3C, 0x7B].map(|byte| decode(Element::F8E5M2, byte)), [2f64.powi(-16), 1.0, 57344.0]);
    assert!(decode(Element::F8E4M3, 0x7F).is_nan());
}
