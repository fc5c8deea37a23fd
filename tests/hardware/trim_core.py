"""Empties the driver's own code and memory in a core dump of crash.cu, so that only ours is kept.

Usage: trim_core.py DUMP | gzip -9 >crash.core.gz
"""

import struct
import sys
from pathlib import Path

GLOBAL, IMAGE, RELOCATED_IMAGE = (0x80000000 + number for number in (2, 6, 7))
# What the program has put in `data`, `weights` and `bias`.
OURS = [struct.pack("<64i", *range(100, 164)), struct.pack("<3i", 10, 20, 30), struct.pack("<d", 0.25)]

dump = bytearray(Path(sys.argv[1]).read_bytes())
(table,), (count,) = struct.unpack_from("<Q", dump, 0x28), struct.unpack_from("<H", dump, 0x3C)
for header in range(table, table + count * 64, 64):
    _, kind, _, _, start, size = struct.unpack_from("<IIQQQQ", dump, header)
    contents = bytes(dump[start : start + size])
    if kind == GLOBAL:
        dump[start : start + size] = bytes(size)
        for ours in OURS:
            if (at := contents.find(ours)) >= 0:
                dump[start + at : start + at + len(ours)] = ours
    elif kind == IMAGE or (kind == RELOCATED_IMAGE and b"crash.cu" not in contents):
        dump[start : start + size] = bytes(size)
        struct.pack_into("<Q", dump, header + 0x20, 0)
sys.stdout.buffer.write(dump)
