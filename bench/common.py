"""What the benchmarks of the virtual GPU share."""

import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WARPSTEP = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "target/release/warpstep"
RUNS = 7


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def reported_seconds(*command: str | Path, runs: int = RUNS) -> float:
    """What the program measures itself, and prints last."""
    return statistics.median(float(output(*command).split()[-1]) for _ in range(runs))


@dataclass
class Builder:
    scratch: Path

    def cuda(self, source: str | Path, *flags: str) -> Path:
        nvcc = re.findall(r"^nvcc: (.*)$", output(WARPSTEP, "doctor", "--install-toolkit"), re.MULTILINE)[0]
        result = self.scratch / (Path(source).stem + flags[0])
        output(nvcc, *flags, ROOT / source, "-o", result)
        return result

    def peers(self) -> Path:
        output("g++", "-O2", ROOT / "bench/matmul_peers.cpp", "-lOpenCL", "-o", self.scratch / "peers")
        return self.scratch / "peers"
