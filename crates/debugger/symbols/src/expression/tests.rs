//! Tests of parsing and evaluating expressions that need no GPU.

use super::*;
use crate::{ValueFormat, format_value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn value(text: &str) -> String {
    let object =
        Expression::parse(text, &Scope::empty()).and_then(|expression| expression.evaluate(ValueReader::Nothing));
    format_value(object, ValueFormat::default(), ValueReader::Nothing).unwrap_or_else(|error| error.to_string())
}

#[test]
fn constants_follow_the_rules_of_cpp() {
    let cases = [
        ("1 + 2 * 3 << 1", "14"),
        ("-7 / 2", "-3"),
        ("-7 % 2", "-1"),
        ("-1 < 0u", "false"),
        ("-1L < 0u", "true"),
        ("0xffffffff + 1", "0"),
        ("4294967295 + 1", "4294967296"),
        ("(unsigned char)300 + 0", "44"),
        ("0.1f", "0.100000001"),
        ("0.1f == 0.1", "false"),
        ("1 ? 1 : 2.5", "1"),
        ("(1 ? 1 : 2.5) / 2", "0.5"),
        ("0 && 1 / 0", "false"),
        ("1 / 0", "Division by zero"),
        ("'a'", "97 'a'"),
        ("010 + 0b11", "11"),
        ("sizeof(float4) + sizeof(long long[2][3])", "64"),
        ("(half)0.1", "0.099976"),
        ("(int *)8 + 2", "0x10"),
        ("static_cast<short>(70000)", "4464"),
        ("isnan(0.0 / 0)", "true"),
        ("(unsigned)-1.5f", "0"),
        ("(int)1e30", "2147483647"),
        ("(long long)(0.0 / 0)", "-9223372036854775808"),
        ("((__int128)1 << 64) + 5", "18446744073709551621"),
        ("-(unsigned __int128)1 / 3", "113427455640312821154458202477256070485"),
        ("340282366920938463463374607431768211455 > 1", "true"),
        ("1 +", "the expression ends where a value should be"),
    ];
    for (text, expected) in cases {
        assert_eq!(value(text), expected, "{text}");
    }
}

#[test]
fn huge_expressions_are_refused() {
    assert!(value(&format!("{}1{}", "(".repeat(100), ")".repeat(100))).contains("nests more than"));
    assert!(value(&"1+".repeat(100_000)).contains("more than 1000 tokens"));
    assert_eq!(value(&format!("{}1", "1+".repeat(490))), "491");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn any_tokens_give_a_value_or_a_message(words in prop::collection::vec(prop::sample::select(
        "( ) [ ] * & - ~ << / % @ . ? : , = 0 1 63 1e999 0xffffffffffffffff -2147483648 'a' é int long float3 sizeof \
         threadIdx x $ $1 :: < > (char) (int*) (half) abs".split(' ').collect::<Vec<_>>()), 1..9))
    {
        prop_assert!(!value(&words.join(" ")).is_empty());
    }
}
