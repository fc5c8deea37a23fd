"""Times PyTorch and cuBLAS under warpstep against their peers, in one run. Usage: bench/pytorch.py WARPSTEP [gpu]

This Python needs PyTorch, and without `gpu` also CuPy. With `gpu`, the machine needs one, and compute-sanitizer.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from common import ROOT, WARPSTEP, output

Command = Sequence[str | Path]

ROUNDS = 5
RUN: Command = [WARPSTEP, "run", "--target", "virtual"]
TRAINING: Command = [sys.executable, ROOT / "bench/workloads/training.py"]
PRODUCT: Command = [sys.executable, ROOT / "bench/workloads/product.py"]


def reported(command: Command) -> float:
    return float(output(*command).split()[-1])


def whole(command: Command) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def in_turns(measure: Callable[[Command], float], peer: Command, ours: Command) -> tuple[float, float]:
    runs = [(measure(peer), measure(ours)) for _ in range(ROUNDS)]
    return statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs)


def on_virtual_gpu() -> bool:
    cpu, virtual = in_turns(reported, [*TRAINING, "cpu", "5"], [*RUN, *TRAINING, "cuda", "5"])
    print(f"a training step: {cpu:.3f} s on the CPU, times {virtual / cpu:.2f} (target 1.3)")
    first = "import torch; torch.zeros(4, device='{}').sum().item()"
    python = [sys.executable, "-c"]
    alone, started = in_turns(whole, [*python, first.format("cpu")], [*RUN, *python, first.format("cuda")])
    print(f"start-up: {alone:.2f} s alone, {started - alone:+.2f} s (target 0.5)")
    numpy, cublas = in_turns(reported, [*PRODUCT, "numpy"], [*RUN, *PRODUCT, "cupy"])
    print(f"Sgemm at 2048: {numpy:.3f} s in numpy, times {cublas / numpy:.2f} (target 1.5)")
    return virtual / cpu <= 1.3 and started - alone < 0.5 and cublas / numpy <= 1.5


def on_real_gpu() -> bool:
    training = [*TRAINING, "cuda", "200", "triton"]
    whole(training)
    print(f"200 steps alone: {whole(training):.1f} s")
    ours = whole([WARPSTEP, "check", "--target", "gpu", *training])
    print(f"check --target gpu: {ours:.1f} s")
    # The peers are given only the kernel that warpstep checks, which favours them.
    sanitizer = ["compute-sanitizer", "--kernel-name", "kns=silu_kernel", "--tool"]
    peers = [whole([*sanitizer, tool, *training]) for tool in ("memcheck", "racecheck")]
    print(f"memcheck: {peers[0]:.1f} s, racecheck: {peers[1]:.1f} s; ratio {ours / sum(peers):.2f} (target 1)")
    return ours < sum(peers)


sys.exit(not (on_real_gpu() if "gpu" in sys.argv[2:] else on_virtual_gpu()))
