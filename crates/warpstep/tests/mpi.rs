//! Debugs the ranks of a job under MPICH.

mod support;

use std::path::Path;
use support::{assert_in_order, line, skip, text};

const SOURCE: &str = "tests/programs/ranks.cu";

#[test]
fn rank_2_of_4_stops_on_the_host_and_on_the_device() {
    let headers = format!("/usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH);
    if !Path::new(&headers).exists() {
        return skip("this needs Debian's mpich and libmpich-dev");
    }
    let program = support::program(SOURCE, &format!("-g -G -DWITH_MPI -I{headers} -lmpich"));
    let commands = [
        &format!("break ranks.cu:{} if $rank == 2", line(SOURCE, "launch")),
        "break scale if $rank == 2 && threadIdx.x == 3",
        "run",
        "print rank",
        "continue",
        "print factor",
        &format!("break ranks.cu:{}", line(SOURCE, "reduce")),
        "continue",
        "print -ranks rank / 2",
        // The call returns only if the other ranks make it too.
        "next",
        "print total",
        "continue",
    ];
    let mut debugger = support::debug(Path::new("mpirun.mpich"), &commands);
    let output = text(&debugger.args(["-n", "4"]).arg(program).output().unwrap());
    let expected = [
        ", rank 2]\nBreakpoint 1, work (rank=2",
        "$1 = 2",
        "Breakpoint 2, scale",
        "$2 = 4",
        "Breakpoint 3, main",
        "  ranks 0-1: 0",
        "* ranks 2-3: 1",
        "$3 = 440",
        "[Program exited normally]",
    ];
    assert_in_order(&output, &expected);
}
