"""Measures a session over a link with 50 ms of round-trip delay. Usage: bench/remote.py [WARPSTEP]

The peer is a byte that is echoed over the same kind of link. Exits with 1 if a target is missed.
"""

import json
import os
import queue
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from common import ROOT, WARPSTEP, Builder, output

DELAY = 0.025
STEPS = 20
PROGRAM_BYTES = 200_000_000
MAX_ROUND_TRIPS = 2
MAX_RELAUNCH_BYTES = 100_000


def background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


class Link:
    """Leads to a port on loopback, delays each direction, and counts the bytes sent there."""

    def __init__(self, port: int) -> None:
        self.listener, self.sent = socket.create_server(("127.0.0.1", 0)), 0
        self.port: int = self.listener.getsockname()[1]
        background(self.accept, port)

    def accept(self, port: int) -> None:
        while True:
            near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for source, sink in (near, far), (far, near):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                background(self.take, source, flight, source is near)
                background(self.deliver, sink, flight)

    def take(self, source: socket.socket, flight: queue.SimpleQueue[tuple[float, bytes]], counts: bool) -> None:
        with suppress(OSError):
            while block := source.recv(1 << 20):
                if counts:
                    self.sent += len(block)
                flight.put((time.perf_counter() + DELAY, block))
        flight.put((time.perf_counter() + DELAY, b""))

    def deliver(self, sink: socket.socket, flight: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            for due, block in iter(flight.get, None):
                time.sleep(max(0.0, due - time.perf_counter()))
                if not block:
                    return sink.shutdown(socket.SHUT_WR)
                sink.sendall(block)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object]) -> float:
    return statistics.median(seconds(work) for _ in range(STEPS))


def round_trip() -> float:
    server = socket.create_server(("127.0.0.1", 0))
    near = socket.create_connection(("127.0.0.1", Link(server.getsockname()[1]).port))
    far = server.accept()[0]
    return median_seconds(lambda: (near.send(b"."), far.send(far.recv(1)), near.recv(1)))


def prompt_step(ticket: str, program: Path) -> float:
    command: list[str | Path] = [WARPSTEP, "debug", "--target", "virtual", "--remote", ticket, program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def ask(commands: str, expected: str) -> None:
            assert process.stdin and process.stdout
            print(f"{commands}\necho done\\n", file=process.stdin, flush=True)
            answer = "".join(iter(lambda: process.stdout and process.stdout.readline() or "done\n", "done\n"))
            assert expected in answer, answer

        ask("tbreak matmul\nrun\nnext 3\ndisplay sum", "1: sum = ")
        return median_seconds(lambda: ask("next\ninfo locals", "row = "))


def editor_step(ticket: str, program: Path) -> float:
    """With what VS Code asks at each stop."""
    with subprocess.Popen([WARPSTEP, "dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def hear(key: str, value: str) -> Any:
            assert process.stdout
            while True:
                length, _ = int(process.stdout.readline().split()[1]), process.stdout.readline()
                message = json.loads(process.stdout.read(length))
                assert message.get("success", True), message
                if message.get(key) == value:
                    return message.get("body")

        def ask(command: str, **arguments: object) -> Any:
            assert process.stdin
            body = json.dumps({"seq": 1, "type": "request", "command": command, "arguments": arguments}).encode()
            process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            process.stdin.flush()
            return hear("command", command)

        def step() -> list[str]:
            ask("next", threadId=1)
            hear("event", "stopped")
            ask("threads")
            frame = ask("stackTrace", threadId=1, startFrame=0, levels=20)["stackFrames"][0]["id"]
            scope = ask("scopes", frameId=frame)["scopes"][0]["variablesReference"]
            ask("evaluate", expression="threadIdx.x + n", frameId=frame, context="watch")
            return [variable["name"] for variable in ask("variables", variablesReference=scope)["variables"]]

        ask("initialize", adapterID="warpstep")
        ask("launch", program=str(program), target="virtual", remote=ticket, breakOnLaunch=True)
        ask("configurationDone")
        hear("event", "stopped")
        result = median_seconds(step)
        assert "sum" in step()
        ask("disconnect")
        return result


def relaunch(link: Link, ticket: str, program: Path) -> int:
    large = Path(shutil.copy(program, program.with_name("large")))
    with large.open("ab") as file:
        file.write(os.urandom(PROGRAM_BYTES - large.stat().st_size))
    for name in "first launch", "relaunch":
        link.sent = 0
        took = seconds(lambda: output(WARPSTEP, "run", "--target", "virtual", "--remote", ticket, large, "32"))
        print(f"{name} of 200 MB: {link.sent} bytes sent, {took:.2f} s")
    return link.sent


def main() -> None:
    os.chdir(ROOT)
    with tempfile.TemporaryDirectory() as scratch:
        program, state = Builder(Path(scratch)).cuda("examples/matmul.cu", "-G"), f"--state={scratch}/state"
        with subprocess.Popen([WARPSTEP, "monitor", "--listen=0", state], stderr=subprocess.PIPE, text=True) as monitor:
            try:
                assert monitor.stderr
                link = Link(int(monitor.stderr.readline().rsplit(":", 1)[1]))
                ticket = output(
                    WARPSTEP, "monitor", "invite", "bench", state, f"--address=127.0.0.1:{link.port}"
                ).strip()
                trip = round_trip()
                steps = {"prompt": prompt_step(ticket, program), "editor": editor_step(ticket, program)}
                print(f"round trip: {trip * 1e3:.1f} ms")
                for name, step in steps.items():
                    print(f"next with its locals, {name}: {step * 1e3:.1f} ms, {step / trip:.2f} round trips")
                sent = relaunch(link, ticket, program)
            finally:
                monitor.terminate()
    if max(steps.values()) >= MAX_ROUND_TRIPS * trip or sent >= MAX_RELAUNCH_BYTES:
        sys.exit(f"missed: under {MAX_ROUND_TRIPS} round trips, and under {MAX_RELAUNCH_BYTES} bytes")


if __name__ == "__main__":
    main()
