"""Has RenderDoc capture a frame, and debug a pixel of its last draw. Usage: /usr/bin/python3 render_doc.py PROGRAM X Y"""

import os
import signal
import sys
import tempfile
from typing import Any

import renderdoc  # type: ignore[import-not-found]

ANY = 0xFFFFFFFF


def capture(program: str, template: str) -> str:
    started = renderdoc.ExecuteAndInject(program, "", "", [], template, renderdoc.GetDefaultCaptureOptions(), False)
    target = renderdoc.CreateTargetControl("", started.ident, "bench", True)
    try:
        target.TriggerCapture(1)
        while target.Connected():
            message = target.ReceiveMessage(None)
            if message.type == renderdoc.TargetControlMessageType.NewCapture:
                return str(message.newCapture.path)
        sys.exit(f"{program} ended before a frame was captured")
    finally:
        os.kill(target.GetPID(), signal.SIGKILL)
        target.Shutdown()


def count_steps(controller: Any, x: int, y: int) -> int:
    draws = [action for action in controller.GetRootActions() if action.flags & renderdoc.ActionFlags.Drawcall]
    controller.SetFrameEvent(draws[-1].eventId, True)
    trace = controller.DebugPixel(x, y, ANY, ANY)
    steps = 0
    while trace.debugger is not None and (states := controller.ContinueDebug(trace.debugger)):
        steps += len(states)
    return steps


renderdoc.InitialiseReplay(renderdoc.GlobalEnvironment(), [])
with tempfile.TemporaryDirectory() as directory:
    file = renderdoc.OpenCaptureFile()
    file.OpenFile(capture(sys.argv[1], f"{directory}/frame"), "", None)
    _, replay = file.OpenCapture(renderdoc.ReplayOptions(), None)
    total = count_steps(replay, int(sys.argv[2]), int(sys.argv[3]))
    replay.Shutdown()
print(f"{total} steps")
sys.exit(total == 0)
