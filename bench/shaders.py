"""Times the Vulkan layer and the debugging of pixels, on lavapipe. Usage: xvfb-run bench/shaders.py WARPSTEP

It needs the tests' Vulkan packages, and Debian's vulkan-tools, xvfb and python3-renderdoc.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import ROOT, RUNS, WARPSTEP, output

SOURCES = ROOT / "tests/shaders"
MAX_LAYER_RATIO = 1.1
MAX_SEARCH_SECONDS = 2
VKCUBE = "/usr/bin/vkcube"


def debug(commands: list[str], program: list[str]) -> list[str]:
    options = [word for command in commands for word in ("-ex", command)]
    return [str(WARPSTEP), "debug", "--target", "virtual", "--batch", *options, *program]


def said(command: list[str]) -> str:
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout


def own_seconds(command: list[str]) -> float:
    return float(said(command).split("seconds: ")[1].split()[0])


def whole_seconds(command: list[str], expected: str) -> float:
    start = time.perf_counter()
    text = said(command)
    assert expected in text, text
    return time.perf_counter() - start


def medians(*jobs: Callable[[], float]) -> list[float]:
    """The jobs take turns, so that all meet the same conditions."""
    rounds = [[job() for job in jobs] for _ in range(RUNS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def build(scratch: Path) -> list[str]:
    """Returns the command that draws the tests' scene."""
    output("g++", "-O2", SOURCES / "draw.cpp", "-lvulkan", "-o", scratch / "draw")
    for name in ("scene.vert", "scene.frag"):
        output("glslangValidator", "-V", "-g", SOURCES / name, "-o", scratch / name)
    return [str(scratch / name) for name in ("draw", "scene.vert", "scene.frag")]


def layer_ratio(draw: list[str], frames: int, *options: str) -> float:
    program = [*draw, f"frames={frames + 1}", *options]
    alone, followed = medians(lambda: own_seconds(program), lambda: own_seconds(debug(["run"], program)))
    print(
        f"{' '.join(options)}: a frame takes {alone / frames * 1e3:.2f} ms alone, and {followed / alone:.3f} times that"
    )
    return followed / alone


def search_seconds(draw: list[str], width: int, height: int) -> float:
    """The pixel lies in the last corner that is drawn, so the condition is tried on nearly all."""
    line = next(n for n, text in enumerate((SOURCES / "scene.frag").read_text().splitlines(), 1) if "@result" in text)
    stop = f"break scene.frag:{line} if gl_FragCoord.x == {width - 0.5} && gl_FragCoord.y == {height - 0.5}"
    command = debug([stop, "run", "print lit"], [*draw, f"width={width}", f"height={height}"])
    [seconds] = medians(lambda: whole_seconds(command, "$1 = {x = 0, y = 0.5, z = 0}"))
    print(f"a condition over {width} x {height} pixels: {seconds:.2f} s from the start")
    return seconds


def render_doc_ratio() -> float:
    commands = ["set vulkan break_on_frame on", "run", "pixel 250 250", "fragment 1", "info locals"]
    peer = ["/usr/bin/python3", str(ROOT / "bench/render_doc.py"), VKCUBE, "250", "250"]
    own, peers = medians(
        lambda: whole_seconds(debug(commands, [VKCUBE]), "pixel (250, 250)"), lambda: whole_seconds(peer, " steps")
    )
    print(f"a pixel of vkcube: {own:.2f} s, and {peers:.2f} s with RenderDoc")
    return own / peers


with tempfile.TemporaryDirectory() as directory:
    scene = build(Path(directory))
    ratios = [layer_ratio(scene, 50, "width=1920", "height=1080"), layer_ratio(scene, 10, "draws=1000")]
    search_seconds(scene, 608, 342)
    is_search_slow = search_seconds(scene, 1920, 1080) > MAX_SEARCH_SECONDS
    sys.exit(render_doc_ratio() > 1 or max(ratios) > MAX_LAYER_RATIO or is_search_slow)
