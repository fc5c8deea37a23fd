//! Generates random programs, and compares the values that the debugger shows with those that the program prints.
//!
//! The programs here reassign variables in branches and loops. Those in `types` have values that are hard to find or to
//! compute with.

mod support;
#[path = "variables/types.rs"]
mod types;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use support::{SCRATCH, TOOLKIT, debug_on, text};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// The name of a `bool`. nvcc describes few reassigned bools, so this one may be unknown any number of times.
const FLAG: &str = "e";

struct ProgramGenerator {
    state: u64,
    source: String,
}

impl ProgramGenerator {
    fn random_below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % limit
    }

    fn block(&mut self, depth: usize, in_loop: bool) {
        for _ in 0..2 + self.random_below(3) {
            let [x, y, z] = [(); 3].map(|()| NAMES[self.random_below(4)]);
            let number = self.random_below(50);
            let condition = format!("(t + {y}) % {} == 0", 2 + self.random_below(2));
            let (opening, closing, is_loop) = match self.random_below(if depth < 3 { 11 } else { 7 }) {
                0 => (format!("{x} = {number};"), "", false),
                1 => (format!("{x} = {y};"), "", false),
                2 => (format!("{x} = ({y} * 3 + {z} + t) % 1000;"), "", false),
                3 => (format!("{{ auto old = {x}; {x} = {y}; {y} = old; }}"), "", false),
                4 => (format!("{x} = {condition} ? {z}++ : {number};").replace(&format!("{x}++"), x), "", false),
                5 if in_loop => (format!("if ({condition}) {};", ["break", "continue"][number % 2]), "", false),
                5 | 6 => (format!("{x} += {number};"), "", false),
                7 => (format!("if ({condition}) {{"), "}", false),
                8 => (format!("if ({condition}) {{"), "} else {", false),
                9 => (format!("for (int i = 0; i < 1 + t % 3; ++i, ++{x}) {{"), "}", true),
                _ => (format!("{{ int n = {}; do {{", number % 3), "} while (n--); }", true),
            };
            if number.is_multiple_of(6) {
                writeln!(self.source, "{FLAG} = {condition};").unwrap();
            }
            writeln!(self.source, "{opening}").unwrap();
            for closing in
                [closing, if closing.ends_with('{') { "}" } else { "" }].into_iter().filter(|text| !text.is_empty())
            {
                self.source += "PROBE;\n";
                self.block(depth + 1, in_loop || is_loop);
                writeln!(self.source, "{closing}").unwrap();
            }
            self.source += "PROBE;\n";
        }
    }
}

/// If `READS` is 1, the kernel prints its variables. Otherwise it never reads them, so most are dead, and the host
/// prints them.
fn source(seed: u64, functions: u32) -> String {
    let header = r#"#include <cstdio>
#if defined(__CUDA_ARCH__) == READS
#define PROBE printf("program %d %d: %d %lld %u %d %d\n", __LINE__, t, a, b, c, d, e)
#else
#define PROBE ++*sink
#endif
"#;
    let mut generator = ProgramGenerator { state: seed, source: header.into() };
    for function in 0..functions {
        let inline = if function % 3 == 0 { "__forceinline__" } else { "" };
        writeln!(generator.source, "__host__ __device__ {inline} void f{function}(int t, int a, int *sink) {{")
            .unwrap();
        generator.source += "long long b = 7;\nunsigned c = t * 5;\nshort d = a;\nbool e = t > 2;\n";
        generator.block(0, false);
        generator.source += "}\n";
    }
    let calls: String = (0..functions).map(|function| format!("f{function}(t, t + {function}, sink); ")).collect();
    generator.source
        + &format!(
            "__global__ void kernel(int *sink) {{ int t = threadIdx.x; {calls} }}\n\
             int main() {{ int *sink; cudaMallocManaged(&sink, 4); kernel<<<1, 6>>>(sink); cudaDeviceSynchronize();\n\
             for (int t = 0; t < 6; ++t) {{ {calls} }} }}\n"
        )
}

/// The lines of the output that begin with `name`, as values by line and thread.
fn values_by_location<'a>(output: &'a str, name: &str) -> BTreeMap<&'a str, Vec<&'a str>> {
    let mut locations = BTreeMap::<&str, Vec<&str>>::new();
    for (location, values) in
        output.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_once(": "))
    {
        locations.entry(location).or_default().push(values);
    }
    locations
}

fn target_for(flags: &str) -> &'static str {
    if flags.contains("native") { "gpu" } else { "virtual" }
}

/// Sets the breakpoints, and runs the program.
fn debug(program: &Path, flags: &str, breakpoints: &[String]) -> String {
    let commands: Vec<_> = breakpoints.iter().map(String::as_str).chain(["run"]).collect();
    text(&debug_on(target_for(flags), program, &commands).output().unwrap())
}

/// Fails at a wrong value. Returns how many of the integers were right, and how many unknown.
fn compare(output: &str) -> (u32, u32) {
    let expected_values = values_by_location(output, "program");
    let mut right = 0;
    let mut unknown = 0;
    let mut wrong = Vec::new();
    for (index, name) in NAMES.into_iter().chain([FLAG]).enumerate() {
        let shown = values_by_location(output, name);
        for (location, lines) in &expected_values {
            // A variable that is never read may have no debug information at all, so that its dprintf is refused.
            let values = shown.get(location).cloned().unwrap_or_else(|| vec!["<optimized out>"; lines.len()]);
            assert_eq!(values.len(), lines.len(), "hits at line and thread {location}");
            for (value, line) in values.into_iter().zip(lines) {
                match line.split(' ').nth(index).unwrap() {
                    expected if expected == value => right += u32::from(name != FLAG),
                    _ if value.starts_with("<optimized out") || value.starts_with("<unknown") => {
                        unknown += u32::from(name != FLAG)
                    }
                    expected => wrong.push(format!("{name} at line and thread {location}: {value}, not {expected}")),
                }
            }
        }
    }
    let examples: Vec<_> = wrong.iter().step_by(wrong.len() / 12 + 1).collect();
    assert!(wrong.is_empty(), "{right} right, {} wrong: {examples:#?}", wrong.len());
    (right, unknown)
}

fn check(seed: u64, flags: &str) {
    let target = target_for(flags);
    let functions = if target == "gpu" { 9 } else { 24 };
    let source = source(seed, functions);
    let path = SCRATCH.join(format!("reassign{seed}.cu"));
    std::fs::write(&path, &source).unwrap();
    let probes = source.lines().zip(1..).filter(|(line, _)| *line == "PROBE;");
    let log =
        |line, name| format!(r#"dprintf reassign{seed}.cu:{line},"\n{name} {line} %d: %ld\n", threadIdx.x, {name}"#);
    let logs = |(_, line)| NAMES.into_iter().chain([FLAG]).map(move |name| log(line, name));
    let breakpoints: Vec<_> = probes.flat_map(logs).collect();
    let program = TOOLKIT.build(std::slice::from_ref(&path), flags);

    let output = debug(&program, flags, &breakpoints);
    let (right, unknown) = compare(&output);
    eprintln!("{flags}: {right} right, {unknown} unknown");
    assert!(right > 200 * functions, "{output}");
    // The compiler drops assignments that nothing reads, even at -G.
    // On hardware, a register is also reused once its value is dead.
    let allowed = match (target, flags.contains("READS=1")) {
        ("virtual", true) => right / 40,
        ("virtual", false) => right / 2,
        (_, true) => right / 10,
        (_, false) => right * 3,
    };
    assert!(unknown <= allowed, "{unknown} unknown, {right} right");

    // Only the source tells which assignments were dropped. Without it fewer values are known, but none is wrong.
    std::fs::remove_file(&path).unwrap();
    let (right_without_source, unknown) = compare(&debug(&program, flags, &breakpoints));
    eprintln!("{flags}, without the source: {right_without_source} right, {unknown} unknown");
    assert!(right_without_source > right / 4);
}

#[test]
fn live_variables_match_what_the_kernel_prints() {
    check(1, "-G -DREADS=1");
}

#[test]
fn dead_variables_match_what_the_host_computes() {
    check(2, "-G -DREADS=0");
}

#[test]
fn the_newer_compiler_backend_matches_too() {
    if TOOLKIT.release.starts_with("12.") {
        return support::skip(format!("sm_120 needs a newer nvcc than {}", TOOLKIT.release));
    }
    check(3, "-G -DREADS=1 -arch=sm_120");
    check(4, "-G -DREADS=0 -arch=sm_120");
}

#[test]
#[ignore = "needs a GPU; tests/hardware/run.sh runs it"]
fn live_variables_match_on_hardware() {
    check(5, "-G -DREADS=1 -arch=native");
}

#[test]
#[ignore = "needs a GPU; tests/hardware/run.sh runs it"]
fn dead_variables_match_on_hardware() {
    check(6, "-G -DREADS=0 -arch=native");
}
