"""Times what an editor does at each step: `next`, then the threads, the stack and the locals.

Usage: bench/adapter.py [WARPSTEP [virtual|gpu]]

The grid has a million threads. The peer does the same over gdb's machine interface: cuda-gdb in the same kernel on a
real GPU, and otherwise gdb in the program's host code.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import WARPSTEP, Builder

SIZE = "1024"
STEPS = 30
Message = dict[str, Any]


class Pipes:
    def __init__(self, *command: str | Path) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout

    def write(self, text: str) -> None:
        self.input.write(text.encode())
        self.input.flush()

    def line(self) -> str:
        return self.output.readline().decode() or sys.exit("the debugger has ended")


def median_seconds(step: Callable[[], None]) -> float:
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def ours(program: Path, target: str) -> float:
    adapter = Pipes(WARPSTEP, "dap")

    def ask(command: str, event: str = "", **arguments: object) -> Message:
        text = json.dumps({"seq": 1, "type": "request", "command": command, "arguments": arguments})
        adapter.write(f"Content-Length: {len(text)}\r\n\r\n{text}")
        while True:
            size, _ = int(adapter.line().split(":")[1]), adapter.line()
            message = json.loads(adapter.output.read(size))
            if message.get("success") is False or message.get("event") == "exited":
                sys.exit(str(message))
            if message.get("event") == event or (not event and message["type"] == "response"):
                return dict(message.get("body", {}))

    def step() -> None:
        thread = ask("next", "stopped", threadId=1)["threadId"]
        ask("threads")
        frame = ask("stackTrace", threadId=thread)["stackFrames"][0]
        scope = ask("scopes", frameId=frame["id"])["scopes"][0]
        variables = ask("variables", variablesReference=scope["variablesReference"])["variables"]
        assert any(variable["value"] == SIZE for variable in variables), variables

    ask("initialize")
    ask("launch", "initialized", program=str(program), args=[SIZE], target=target)
    ask("setFunctionBreakpoints", breakpoints=[{"name": "matmul"}])
    ask("configurationDone", "stopped")
    ask("setFunctionBreakpoints", breakpoints=[])
    seconds = median_seconds(step)
    adapter.process.communicate()
    return seconds


def peer(debugger: str, program: Path, function: str) -> float:
    gdb = Pipes(debugger, "--nx", "--interpreter=mi", "--args", program, SIZE)

    def ask(command: str, answer: str = "^done") -> None:
        gdb.write(command + "\n")
        while not (line := gdb.line()).startswith(answer):
            if line.startswith("^error"):
                sys.exit(line)

    def step() -> None:
        ask("-exec-next", "*stopped")
        for command in ["-thread-info", "-stack-list-frames", "-stack-list-variables --simple-values"]:
            ask(command)

    ask(f"-break-insert -f {function}")
    ask("-exec-run", "*stopped")
    ask("-break-delete")
    seconds = median_seconds(step)
    gdb.process.communicate(b"-gdb-exit\n")
    return seconds


def main() -> None:
    target = sys.argv[2] if len(sys.argv) > 2 else "virtual"
    debugger, function = ("cuda-gdb", "matmul") if target == "gpu" else ("gdb", "main")
    with tempfile.TemporaryDirectory() as scratch:
        program = Builder(Path(scratch)).cuda("examples/matmul.cu", "-G", "-g")
        own, theirs = ours(program, target), peer(debugger, program, function)
    print(f"warpstep {own * 1e3:.2f} ms, {debugger} {theirs * 1e3:.2f} ms, ratio {own / theirs:.2f}")


if __name__ == "__main__":
    main()
