//! Tests the debugger's values for virtual bases, 128-bit integers, casts, static variables and bools.
//!
//! On each `PROBE(expression);` line the debugger evaluates the expression, and then the kernel prints it.

use super::support::{SCRATCH, TOOLKIT};
use super::{ProgramGenerator, debug, values_by_location};
use std::collections::BTreeSet;
use std::fmt::Write;

const HEADER: &str = r#"#include <cmath>
#include <cstdio>
__device__ void show(int line, int t, unsigned __int128 value) {
    printf("program %d %d: %lx %lx\n", line, t, (unsigned long)(value >> 64), (unsigned long)value);
}
#define PROBE(expression) show(__LINE__, t, (unsigned __int128)(expression))
"#;
const INTEGERS: [&str; 10] = [
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "unsigned",
    "long long",
    "unsigned long long",
    "__int128",
    "unsigned __int128",
];
const THREADS: usize = 2;

impl ProgramGenerator {
    fn line(&mut self, text: impl std::fmt::Display) {
        writeln!(self.source, "{text}").unwrap();
    }

    fn probe(&mut self, expression: impl std::fmt::Display) {
        self.line(format_args!("PROBE({expression});"));
    }

    /// Classes that derive from earlier ones. Each is a virtual base of any number, or a plain base of one.
    fn classes(&mut self, name: &str) {
        let mut ancestors: Vec<BTreeSet<usize>> = Vec::new();
        let mut with_member = BTreeSet::new();
        let mut is_plain_base = Vec::<bool>::new();
        let mut taken = BTreeSet::new();
        self.line(format_args!("namespace {name}_classes {{"));
        for class in 0..6 {
            let bases: Vec<usize> = (0..class)
                .rev()
                .filter(|&base| self.random_below(2) == 0 && (!is_plain_base[base] || taken.insert(base)))
                .collect();
            let spell = |&base: &usize| format!("{}C{base}", if is_plain_base[base] { "" } else { "virtual " });
            let list = bases.iter().map(spell).collect::<Vec<_>>().join(", ");
            // Empty classes, and those with nothing but virtual functions, are laid out in ways of their own.
            let mut body =
                ["", "virtual __device__ void f#() {}"][self.random_below(2)].replace('#', &class.to_string());
            if self.random_below(4) > 0 {
                body += &format!(" {} m{class};", ["short", "int", "long long"][self.random_below(3)]);
                with_member.insert(class);
            }
            self.line(format_args!("struct C{class} {} {list} {{ {body} }};", if bases.is_empty() { "" } else { ":" }));
            ancestors.push(bases.iter().flat_map(|&base| ancestors[base].clone()).chain([class]).collect());
            is_plain_base.push(self.random_below(3) == 0);
        }
        self.line(format_args!("__device__ void {name}(int t) {{"));
        for whole in 4..6 {
            self.line(format_args!("C{whole} o{whole};"));
            for member in &ancestors[whole] & &with_member {
                self.line(format_args!("o{whole}.m{member} = {whole}{member}0 + t;"));
            }
            for &base in &ancestors[whole] {
                self.line(format_args!("C{base} *p{whole}{base} = &o{whole};"));
                for member in &ancestors[base] & &with_member {
                    self.probe(format_args!("p{whole}{base}->m{member}"));
                    self.probe(format_args!("((C{member} *)p{whole}{base})->m{member}"));
                }
            }
        }
        self.line(format_args!("}}\n}}\n__device__ void {name}(int t) {{\n{name}_classes::{name}(t);"));
    }

    fn wide_integers(&mut self, name: &str) {
        self.line(format_args!("struct {name}_bits {{ __int128 low : 100; unsigned __int128 high : 20; }};"));
        self.line(format_args!("__device__ void {name}(int t) {{"));
        for (variable, ty) in [("s", "__int128"), ("u", "unsigned __int128")] {
            let [high, low] = [(); 2].map(|()| self.random_below(1 << 30) as u64 * 0x3_0000_0007);
            self.line(format_args!(
                "{ty} {variable} = (({ty})({high}ul << 1 | (unsigned long)t << 63) << 64) + {low}ul;"
            ));
        }
        self.line(format_args!("volatile long n = -7 - t;\n{name}_bits bits;\nbits.low = s;\nbits.high = u;"));
        for _ in 0..20 {
            let [x, y] = [(); 2].map(|()| ["s", "u", "n", "-s", "~u", "bits.low", "(u >> 70)"][self.random_below(7)]);
            let operator = ["+", "-", "*", "/", "%", "&", "^", "<", ">="][self.random_below(9)];
            let ty = INTEGERS[self.random_below(INTEGERS.len())];
            let count = self.random_below(128);
            self.probe(format_args!("{x} {operator} {y}"));
            self.probe(format_args!("({ty})({} >> {count})", ["s", "u"][count % 2]));
        }
        self.probe("bits.high + n");
        self.probe("(long)((double)u / 1e25)");
    }

    fn casts(&mut self, name: &str) {
        self.line(format_args!("__device__ void {name}(int t) {{"));
        let values = ["-1.5", "300.7", "-70000", "3e9", "-3e9", "1e19", "1e30", "-1e30", "INFINITY", "NAN"];
        self.line(format_args!("volatile float f[] = {{{0}}};\nvolatile double d[] = {{{0}}};", values.join(", ")));
        for ty in INTEGERS {
            for index in (0..values.len()).step_by(THREADS) {
                self.probe(format_args!("({ty})f[{index} + t]"));
                self.probe(format_args!("({ty})d[{index} + t]"));
            }
        }
    }

    /// Every such function has variables of the same names.
    fn statics(&mut self, name: &str) {
        let kind = ["static", "__forceinline__", "extern \"C\"", "template <int N = 3>", ""][self.random_below(5)];
        let length = THREADS + self.random_below(9);
        self.line(format_args!(
            "{kind} __device__ void {name}(int t) {{ __shared__ int tile[{length}]; tile[t] = {length} + t;"
        ));
        self.line(format_args!("static int calls[{THREADS}] = {{{length}}};\n++calls[t];"));
        self.probe("tile[t] * 1000 + sizeof(tile)");
        self.line("{\n__shared__ short tile[20];\ntile[t] = 77;");
        self.probe("tile[t] * 1000 + sizeof(tile)");
        self.line("}");
        self.probe("tile[t] * 1000 + sizeof(tile)");
        self.probe("calls[t]");
    }

    fn bools(&mut self, name: &str) {
        self.line(format_args!("__device__ void {name}(int t) {{\nfor (int i = 0; i < 3; ++i) {{"));
        for number in 0..3 {
            let comparison = ["==", "<", "!="][self.random_below(3)];
            self.line(format_args!("bool b{number} = (t + i) % 3 {comparison} 1;"));
            self.probe(format_args!("i + {number}"));
        }
        (0..3).for_each(|number| self.probe(format_args!("b{number}")));
        self.line("}");
    }
}

/// Writes a function of this name, all but its closing brace.
type WriteFunction = fn(&mut ProgramGenerator, &str);

fn source(seed: u64) -> String {
    let mut generator = ProgramGenerator { state: seed, source: HEADER.into() };
    let kinds: [(WriteFunction, usize); 5] = [
        (ProgramGenerator::classes, 5),
        (ProgramGenerator::wide_integers, 1),
        (ProgramGenerator::casts, 1),
        (ProgramGenerator::statics, 8),
        (ProgramGenerator::bools, 2),
    ];
    let mut calls = String::new();
    for (write, number) in kinds.into_iter().flat_map(|(write, count)| vec![write; count]).zip(0..) {
        write(&mut generator, &format!("f{number}"));
        generator.line("}");
        calls += &format!("f{number}(t); ");
    }
    generator.line(format_args!("__global__ void kernel() {{ int t = threadIdx.x; {calls} }}"));
    generator.line(format_args!("int main() {{ kernel<<<1, {THREADS}>>>(); return cudaDeviceSynchronize(); }}"));
    generator.source
}

fn check(seed: u64, flags: &str) {
    let source = source(seed);
    let path = SCRATCH.join(format!("types{seed}.cu"));
    std::fs::write(&path, &source).unwrap();
    let lines: Vec<_> = source.lines().collect();
    let log = |(text, line): (&&str, usize)| {
        let value = format!("(unsigned __int128){}", text.strip_prefix("PROBE")?.strip_suffix(';')?);
        Some(format!(r#"dprintf types{seed}.cu:{line},"\nshown {line} %d: %lx %lx\n", t, {value} >> 64, {value}"#))
    };
    let breakpoints: Vec<_> = lines.iter().zip(1..).filter_map(log).collect();
    let output = debug(&TOOLKIT.build(&[path], &format!("{flags} -w")), flags, &breakpoints);

    let expected_values = values_by_location(&output, "program");
    let shown = values_by_location(&output, "shown");
    assert_eq!(expected_values.len(), breakpoints.len() * THREADS, "{output}");
    let mut unknown = 0;
    let mut wrong = Vec::new();
    for (location, expected) in &expected_values {
        let text = lines[location.split(' ').next().unwrap().parse::<usize>().unwrap() - 1];
        match shown.get(location) {
            Some(values) if values == expected => {}
            // Before nvcc 13, such a bool has no debug information.
            None if text.len() == "PROBE(b0);".len() && TOOLKIT.release.starts_with("12.") => {}
            // Hardware reuses a register as soon as the program has no more need of it.
            Some(values) if flags.contains("native") && values.iter().all(|value| value.contains("<optimized out")) => {
                unknown += 1
            }
            values => wrong.push(format!("{text} at line and thread {location}: {values:?}, not {expected:?}")),
        }
    }
    assert!(wrong.is_empty(), "{} of {} are wrong:\n{}", wrong.len(), expected_values.len(), wrong.join("\n"));
    eprintln!("{flags}: {} right, {unknown} unknown", expected_values.len() - unknown);
    assert!(unknown * 10 <= expected_values.len());
}

#[test]
fn values_match_what_the_kernel_prints() {
    check(1, "-G");
}

#[test]
#[ignore = "needs a GPU; tests/hardware/run.sh runs it"]
fn values_match_on_hardware() {
    check(2, "-G -arch=native");
}
