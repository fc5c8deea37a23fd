//! Fuzzes the Debug Adapter Protocol's framing, its requests and launch configurations, and environment files.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    warpstep_dap::parse_untrusted_input(bytes);
});
