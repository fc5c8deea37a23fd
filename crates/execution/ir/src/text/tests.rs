//! Tests that the IR's text form loses nothing, and that bad text is an error.

use super::syntax::Syntax;
use crate::{Op, Program};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The grammar's table generates these, so they use every form.
fn programs() -> impl Strategy<Value = Program> {
    Just(()).prop_perturb(|(), mut rng| Program::random(&mut rng))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 1000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_program_parses_back_from_its_text(program in programs()) {
        let text = program.to_string();
        prop_assert_eq!(text.parse(), Ok(program), "{}", text);
    }
}

const HEAD: &str = "shared [] static_end 0 dynamic_start 0 gaps 0\nroutines\ncode\n";

#[test]
fn blanks_do_not_matter() {
    let program: Program = format!("{HEAD}0 16:first\r\n jump\t7").parse().unwrap();
    assert_eq!(program.code[0].op, Op::Jump(7));
}

#[test]
fn an_error_names_its_line_and_the_text_there() {
    let error = format!("{HEAD}0 0: nop\n1 16: %r0 = add.u33(1, 2)\n").parse::<Program>().unwrap_err();
    assert_eq!(error.to_string(), "IR line 5: cannot read `u33(1, 2)`");
}

#[test]
fn deep_nesting_is_an_error_and_no_stack_overflow() {
    assert!(format!("{HEAD}0 0: {}", "repeat 1 [".repeat(100_000)).parse::<Program>().is_err());
}
