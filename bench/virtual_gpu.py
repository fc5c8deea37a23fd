"""Times the virtual GPU beside its peers in one run. Usage: bench/virtual_gpu.py [WARPSTEP]

Needs Debian's oclgrind, pocl-opencl-icd and ocl-icd-opencl-dev.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

from common import WARPSTEP, Builder, output, reported_seconds

LOOPS = ["arithmetic", "divergent", "global", "shared", "atomic"]
LARGE_MODULE = 20 << 20


def run(program: Path, *arguments: str | Path, threads: int = 1) -> list[str | Path]:
    return [WARPSTEP, "run", "--target", "virtual", "--threads", str(threads), program, *arguments]


def show(name: str, seconds: float, peer: str, peer_seconds: float) -> None:
    print(f"{name:34}{seconds * 1e3:10.3f} ms {seconds / peer_seconds:10.4f} x {peer} ({peer_seconds * 1e3:.1f} ms)")


def products(builder: Builder) -> None:
    peers, (fast, slow) = builder.peers(), (builder.cuda("examples/matmul.cu", flag) for flag in ("-O2", "-G"))
    naive, own = reported_seconds(peers, "naive", "512"), reported_seconds(*run(fast))
    show("matmul 512 -O2", own, "the C loop", naive)
    show("matmul 512 -O2", own, "tiled C", reported_seconds(peers, "tiled", "512"))
    pocl = ["env", "POCL_MAX_PTHREAD_COUNT=1", "POCL_CPU_MAX_CU_COUNT=1"]
    show("matmul 512 -O2", own, "PoCL", reported_seconds(*pocl, peers, "opencl", "512", runs=3))
    oclgrind = reported_seconds("oclgrind", "--num-threads", "1", peers, "opencl", "128", runs=1)
    show("matmul 128 -O2", reported_seconds(*run(fast, "128")), "Oclgrind", oclgrind)
    show("matmul 512 -O2, two threads", reported_seconds(*run(fast, threads=2)), "one thread", own)
    show("matmul 512 -G", reported_seconds(*run(slow)), "the C loop", naive)
    launches = builder.cuda("examples/launches.cu", "-O2")
    print(f"one launch {reported_seconds(*run(launches)) / 10000 * 1e6:.1f} us")


def loop_length(ptx: str, kernel: str) -> int:
    """The instructions between a kernel's last backward branch and its target."""
    body = ptx.split(f".entry {kernel}(")[1].split(".entry")[0]
    loop = re.findall(r"^(\$L\w+):(.*bra(?:\.uni)?\s+\1;)", body, re.MULTILINE | re.DOTALL)[0][1]
    return int(loop.count(";") - loop.count(".pragma"))


def peak_megabytes(command: list[str | Path]) -> float:
    """Of the larger of the two processes."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        return os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def loops(builder: Builder) -> None:
    program, ptx = builder.cuda("bench/loops.cu", "-O2"), builder.cuda("bench/loops.cu", "-ptx").read_text()
    for kind in LOOPS:
        instructions = int(output(*run(program, kind)).split()[0]) * loop_length(ptx, kind)
        rate = instructions / reported_seconds(*run(program, kind), runs=3)
        print(f"{kind + ' loop':34}{rate / 1e6:10.1f} million warp instructions a second")
    small, large = (run(program, "idle", blocks) for blocks in ("100000", "1000000"))
    show("a million empty blocks", reported_seconds(*large, runs=3), "a tenth", reported_seconds(*small))
    print(f"memory for those grids and 16 GB untouched: {peak_megabytes(small):.0f}, {peak_megabytes(large):.0f} MB")

    head, kernels = ptx.split(".visible", 1)
    names = re.compile(rf"\b({'|'.join([*LOOPS, 'idle'])})(?=\(|_param)")
    copies = (names.sub(rf"\g<1>{number}", ".visible" + kernels) for number in range(LARGE_MODULE // len(kernels) + 1))
    module, loader = builder.scratch / "large.ptx", builder.cuda("bench/first_launch.cu", "-O2")
    module.write_text(head + "".join(copies))
    print(f"first launch from 20 MB of PTX {reported_seconds(*run(loader, module)):.3f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        products(Builder(Path(scratch)))
        loops(Builder(Path(scratch)))


if __name__ == "__main__":
    main()
