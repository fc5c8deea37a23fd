//! Reassigns variables in random branches and loops, and holds what the debugger shows against the program's own values.

mod support;

use std::collections::BTreeMap;
use std::fmt::Write;
use support::{SCRATCH, TOOLKIT, debug_on, text};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

struct Generator {
    state: u64,
    source: String,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.state >> 33) as usize % limit
    }

    fn block(&mut self, depth: usize, in_loop: bool) {
        for _ in 0..2 + self.below(3) {
            let [x, y, z] = [(); 3].map(|()| NAMES[self.below(4)]);
            let (number, condition) = (self.below(50), format!("(t + {y}) % {} == 0", 2 + self.below(2)));
            let (opening, closing, is_loop) = match self.below(if depth < 3 { 11 } else { 7 }) {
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

/// With `READS`, the kernel prints its variables. Without, it never looks, so most are dead, and the host prints them.
fn source(seed: u64, functions: u32) -> String {
    let header = r#"#include <cstdio>
#if defined(__CUDA_ARCH__) == READS
#define PROBE printf("program %d %d: %d %lld %u %d\n", __LINE__, t, a, b, c, d)
#else
#define PROBE ++*sink
#endif
"#;
    let mut generator = Generator { state: seed, source: header.into() };
    for function in 0..functions {
        let inline = if function % 3 == 0 { "__forceinline__" } else { "" };
        writeln!(generator.source, "__host__ __device__ {inline} void f{function}(int t, int a, int *sink) {{")
            .unwrap();
        generator.source += "long long b = 7;\nunsigned c = t * 5;\nshort d = a;\n";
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

fn check(seed: u64, flags: &str) {
    let (target, functions) = if flags.contains("native") { ("gpu", 9) } else { ("virtual", 24) };
    let (source, path) = (source(seed, functions), SCRATCH.join(format!("reassign{seed}.cu")));
    std::fs::write(&path, &source).unwrap();
    let probes = source.lines().zip(1..).filter(|(line, _)| *line == "PROBE;");
    let log = |line, name| format!(r#"dprintf reassign{seed}.cu:{line},"\n{name} {line} %d: %ld\n", t, {name}"#);
    let commands: Vec<_> =
        probes.flat_map(|(_, line)| NAMES.map(|name| log(line, name))).chain(["run".into()]).collect();
    let program = TOOLKIT.build(&[path], flags);
    let output =
        text(&debug_on(target, &program, &commands.iter().map(String::as_str).collect::<Vec<_>>()).output().unwrap());

    let by_place = |name| {
        let mut places = BTreeMap::<&str, Vec<&str>>::new();
        for (place, values) in
            output.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_once(": "))
        {
            places.entry(place).or_default().push(values);
        }
        places
    };
    let (truth, mut right, mut unknown, mut wrong) = (by_place("program"), 0, 0, Vec::new());
    for (index, name) in NAMES.into_iter().enumerate() {
        let shown = by_place(name);
        for (place, lines) in &truth {
            // A variable that is never read may have no debug information at all, so that its dprintf is refused.
            let values = shown.get(place).cloned().unwrap_or_else(|| vec!["<optimized out>"; lines.len()]);
            assert_eq!(values.len(), lines.len(), "hits at line and thread {place}");
            for (value, line) in values.into_iter().zip(lines) {
                match line.split(' ').nth(index).unwrap() {
                    expected if expected == value => right += 1,
                    _ if value.starts_with("<optimized out") => unknown += 1,
                    expected => wrong.push(format!("{name} at line and thread {place}: {value}, not {expected}")),
                }
            }
        }
    }
    assert!(
        wrong.is_empty(),
        "{right} right, {} wrong: {:#?}",
        wrong.len(),
        wrong.iter().step_by(wrong.len() / 12 + 1).collect::<Vec<_>>()
    );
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
        return eprintln!("skipped: sm_120 needs a newer nvcc than {}", TOOLKIT.release);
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
