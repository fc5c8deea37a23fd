//! Fuzzes the parser of C++ expressions.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = warpstep_symbols::check_syntax(text);
});
