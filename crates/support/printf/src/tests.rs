//! The expected output follows C17 7.21.6.1, which defines `fprintf`.

use super::*;

#[derive(Clone, Copy)]
enum Given {
    Int(i32),
    Long(i64),
    Double(f64),
    Text(&'static str),
    Unavailable,
}
use Given::*;

/// Fails if the format asks for another type than the next argument has, or for too many arguments.
struct GivenArguments<'a>(&'a [Given]);

impl GivenArguments<'_> {
    fn next<T>(&mut self, convert: impl FnOnce(Given) -> Option<T>) -> Result<PrintfArgument<T>, ()> {
        match *self.0.split_off_first().ok_or(())? {
            Unavailable => Ok(PrintfArgument::Missing("<unavailable>".into())),
            given => convert(given).map(PrintfArgument::Known).ok_or(()),
        }
    }
}

impl PrintfArguments for GivenArguments<'_> {
    type Error = ();

    fn integer(&mut self, size: usize) -> Result<PrintfArgument<u64>, ()> {
        self.next(|given| match (given, size) {
            (Int(value), 4) => Some((value as u32).into()),
            (Long(value), 8) => Some(value as u64),
            _ => None,
        })
    }

    fn double(&mut self) -> Result<PrintfArgument<f64>, ()> {
        self.next(|given| if let Double(value) = given { Some(value) } else { None })
    }

    fn text(&mut self) -> Result<PrintfArgument<Vec<u8>>, ()> {
        self.next(|given| if let Text(text) = given { Some(text.into()) } else { None })
    }
}

fn printed(template: &str, given: &[Given]) -> String {
    let mut arguments = GivenArguments(given);
    let mut out = Vec::new();
    format(template.as_bytes(), &mut arguments, &mut out).unwrap();
    assert!(arguments.0.is_empty(), "{template} left arguments over");
    String::from_utf8(out).unwrap()
}

#[test]
fn length_modifiers_choose_the_size_of_an_integer() {
    assert_eq!(printed("%d %u %hhd %hx", &[Int(-1), Int(-1), Int(255), Int(0x12345)]), "-1 4294967295 -1 2345");
    assert_eq!(printed("%lld %zu %lx", &[Long(-1 << 40), Long(7), Long(1 << 32)]), "-1099511627776 7 100000000");
}

#[test]
fn flags_widths_and_precisions_apply() {
    assert_eq!(printed("[%-4d][%+04d][%#o]", &[Int(7), Int(7), Int(8)]), "[7   ][+007][010]");
    assert_eq!(printed("%6.2f %.f %e", &[Double(1.5), Double(3.25), Double(1500.0)]), "  1.50 3 1.500000e+03");
    assert_eq!(printed("%.2s%3c 5%%", &[Text("abc"), Int(65)]), "ab  A 5%");
}

#[test]
fn a_star_takes_the_next_argument() {
    assert_eq!(printed("[%*d][%*d]", &[Int(3), Int(1), Int(-3), Int(1)]), "[  1][1  ]");
    assert_eq!(printed("%.*f %.*f", &[Int(1), Double(0.5), Int(-1), Double(0.5)]), "0.5 0.500000");
}

#[test]
fn unknown_conversions_never_reach_the_c_library() {
    assert_eq!(printed("%n %1$s %Lf %", &[]), "%n %1$s %Lf %");
}

#[test]
fn a_huge_width_is_limited() {
    assert_eq!(printed("%99999999999999999999d", &[Int(1)]).len(), MAX_FIELD as usize);
}

#[test]
fn an_unavailable_argument_prints_its_note() {
    assert_eq!(printed("%5d and %d", &[Unavailable, Int(2)]), "<unavailable> and 2");
}

#[test]
fn general_drops_trailing_zeros() {
    assert_eq!([general(0.5, 6), general(1e10, 6), general(1.0 / 3.0, 3)], ["0.5", "1e+10", "0.333"]);
}

#[test]
fn other_systems_get_glibcs_spellings() {
    let printed = |spec: &[u8], value: &CValue| {
        let mut out = Vec::new();
        append_converted(spec, value, &mut out);
        out
    };
    let floats = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(|number| ("fEgA", CValue::Double(number)));
    for (letters, value) in floats.into_iter().chain([0, 0x2000_1234_abcd].map(|it| ("p", CValue::Long(it)))) {
        let signs = if letters == "p" { &[][..] } else { &["+", " 7.2"] };
        for options in ["", "20", "-20", "020", ".3"].iter().chain(signs) {
            for spec in letters.chars().map(|letter| format!("%{options}{letter}\0")) {
                let (other, converted) = as_on_linux(spec.as_bytes(), &value).unwrap();
                assert_eq!(printed(&other, &converted), printed(spec.as_bytes(), &value), "{spec}");
            }
        }
    }
}
