"""Records Nsight Compute's counters, which the profile's tests expect. Needs a GPU, nvcc and ncu.

Usage: tests/hardware/count.py [DIRECTORY]
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
# L1 counts these two itself. The others are the columns of the Source page.
L1_SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("ld", "st", "atom", "red")]
L1_CONFLICTS = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum"
SECTORS, IDEAL_SECTORS = "memory_l2_theoretical_sectors_global", "memory_l2_theoretical_sectors_global_ideal"
WAVEFRONTS, IDEAL_WAVEFRONTS = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
METRICS = [SECTORS, IDEAL_SECTORS, WAVEFRONTS, IDEAL_WAVEFRONTS, *L1_SECTORS, L1_CONFLICTS]


def build(source: str, scratch: Path) -> Path:
    program = scratch / Path(source).stem
    subprocess.run(["nvcc", "-O2", "-lineinfo", "-arch=sm_90", ROOT / source, "-o", program], check=True)
    return program


def count(*command: str | Path) -> tuple[list[str], list[tuple[str, dict[str, int]]]]:
    """The program's output, and each launch's kernel and counters."""
    with tempfile.NamedTemporaryFile("r") as log:
        options = [
            "--clock-control",
            "none",
            "--cache-control",
            "none",
            "--csv",
            "--page",
            "raw",
            "--print-units",
            "base",
        ]
        ncu = ["ncu", *options, "--log-file", log.name, "--metrics", ",".join(METRICS)]
        output = subprocess.run([*ncu, *command], check=True, text=True, stdout=subprocess.PIPE).stdout
        rows = list(csv.DictReader(line for line in log if line.startswith('"')))[1:]
    launches = []
    for row in rows:
        own = {name: int(float(row[name].replace(",", ""))) for name in METRICS}
        counters = {
            "global_sectors": own[SECTORS],
            "ideal_sectors": own[IDEAL_SECTORS],
            "shared_wavefronts": own[WAVEFRONTS],
            "shared_conflicts": own[WAVEFRONTS] - own[IDEAL_WAVEFRONTS],
            "l1_sectors": sum(own[name] for name in L1_SECTORS),
            "l1_conflicts": own[L1_CONFLICTS],
        }
        launches.append((row["Kernel Name"].split("(")[0], counters))
    return output.splitlines(), launches


def write(path: Path, first: str, launches: list[tuple[str, dict[str, int]]]) -> None:
    rows = [f"{name}: {' '.join(map(str, counters.values()))}\n" for name, counters in launches]
    path.write_text(f"# {first}: {' '.join(launches[0][1])}\n{''.join(rows)}")


def main() -> None:
    out = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "tests/hardware"
    with tempfile.TemporaryDirectory() as scratch:
        sources = ["tests/programs/profiled.cu", "examples/matmul.cu"]
        launches = [launch for source in sources for launch in count(build(source, Path(scratch)), "256")[1]]
        write(out / "counters.txt", "kernel", launches)
        patterns, launches = count(build("tests/programs/access_patterns.cu", Path(scratch)))
        named = [(pattern, counters) for pattern, (_, counters) in zip(patterns, launches, strict=True)]
        write(out / "access_patterns.txt", "direction size indexes", named)


if __name__ == "__main__":
    main()
