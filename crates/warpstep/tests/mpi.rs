//! Debugs the ranks of a job under MPICH.

mod support;

use std::path::Path;
use support::{root, skip, text};

const SOURCE: &str = "tests/programs/ranks.cu";

fn line_of(marker: &str) -> usize {
    let source = std::fs::read_to_string(root().join(SOURCE)).unwrap();
    1 + source.lines().position(|line| line.ends_with(&format!("// @{marker}"))).unwrap()
}

#[test]
fn rank_2_of_4_stops_on_the_host_and_on_the_device() {
    let headers = format!("/usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH);
    if !Path::new(&headers).exists() {
        return skip("this needs Debian's mpich and libmpich-dev");
    }
    let program = support::program(SOURCE, &format!("-g -G -DWITH_MPI -I{headers} -lmpich"));
    let commands = [
        &format!("break ranks.cu:{} if $rank == 2", line_of("launch")),
        "break scale if $rank == 2 && threadIdx.x == 3",
        "run",
        "print rank",
        "continue",
        "print factor",
        &format!("break ranks.cu:{}", line_of("reduce")),
        "continue",
        "print -ranks rank / 2",
        // The call returns only if the other ranks make it too.
        "next",
        "print total",
        "continue",
    ];
    let mut debugger = support::debug(Path::new("mpirun.mpich"), &commands);
    let output = text(&debugger.args(["-n", "4"]).arg(program).output().unwrap());
    let mut rest = &output[..];
    for part in [
        ", rank 2]\nBreakpoint 1, work (rank=2",
        "$1 = 2",
        "Breakpoint 2, scale",
        "$2 = 4",
        "Breakpoint 3, main",
        "  ranks 0-1: 0",
        "* ranks 2-3: 1",
        "$3 = 440",
        "[Program exited normally]",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in:\n{output}")).1;
    }
}
