"""Calls the agent. Its side of these functions is in `api/python.rs`."""

from __future__ import annotations

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_uint64, c_void_p
from typing import NamedTuple

from . import agent_function

# What `begin_operation` returns, unless that is 0 or an error of CUDA's.
IN_TURN = 1001
CAPTURED = 1002

# How an operation uses an operand.
READ = 0
MOVE = 1
WRITE = 2

Replay = ctypes.CFUNCTYPE(c_bool, c_uint64)
TakeText = ctypes.CFUNCTYPE(None, c_void_p, c_uint64)

label_calls = agent_function("warpstepLabelCalls", None, c_char_p)
unsupported = agent_function("warpstepUnsupported", c_int, c_char_p)
cannot_run = agent_function("warpstepCannotRun", c_int, c_char_p)
leave_unchecked = agent_function("warpstepLeaveUnchecked", c_int, c_char_p)
remember_source = agent_function("warpstepRememberSource", c_int, c_char_p, c_uint64, c_char_p)
begin_operation = agent_function("warpstepBeginOperation", c_int, c_char_p, c_uint64, c_char_p, c_uint64, c_bool)
end_operation = agent_function("warpstepEndOperation", c_int)
capture_operation = agent_function(
    "warpstepCaptureOperation", c_int, c_char_p, c_uint64, c_char_p, c_uint64, Replay, c_uint64
)
set_test = agent_function("warpstepSetTest", None, c_char_p)


class Device(NamedTuple):
    """Where the virtual GPU's memory is, and who watches it."""

    first_address: int
    size: int
    mapping: int
    is_observed: bool


def describe() -> Device:
    """Connects the process to the virtual GPU."""
    words = (c_uint64 * 4)()
    if error := agent_function("warpstepDescribe", c_int, c_void_p)(words):
        raise RuntimeError(f"warpstep: the virtual GPU cannot be used in this process (CUDA error {error})")
    return Device(words[0], words[1], words[2], bool(words[3]))


def is_checked() -> bool:
    """This does not connect, so a process can still fork children that use CUDA."""
    return bool(agent_function("warpstepIsChecked", c_uint64)())


def is_debugged() -> bool:
    return bool(agent_function("warpstepIsDebugged", c_uint64)())


def is_on_hardware() -> bool:
    """On a real GPU, this package is loaded only for a check, to give each array an allocation of its own."""
    return bool(agent_function("warpstepIsOnHardware", c_uint64)())


def take_test_errors() -> list[str]:
    errors: list[str] = []
    take = TakeText(lambda text, size: errors.append(ctypes.string_at(text, size).decode()))
    agent_function("warpstepTakeTestErrors", None, TakeText)(take)
    return errors
