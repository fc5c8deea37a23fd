"""Runs inside gdb, to show small floats as numbers and Thrust's vectors as their elements."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import gdb  # type: ignore[import-not-found, import-untyped, unused-ignore]
import gdb.xmethod  # type: ignore[import-not-found, import-untyped, unused-ignore]

VECTOR = re.compile(r"thrust::(\w+::)*(vector_base|device_vector|host_vector)<(?!bool\b).*>$")


class SmallFloat:
    def __init__(self, value: Any, encoding: str, texts: list[str]) -> None:
        self._value, self._encoding, self._texts = value, encoding, texts

    def to_string(self) -> str:
        bits: int = int(innermost(self._value)) % (1 << 8 * self._value.type.sizeof)
        if self._texts:
            return self._texts[bits]
        if "bfloat" in self._encoding:
            return f"{struct.unpack('<f', struct.pack('<I', bits << 16))[0]:.4g}"
        return f"{struct.unpack('<e', struct.pack('<H', bits))[0]:.5g}"


def innermost(value: Any) -> Any:
    """Unwraps classes that hold nothing but one number or pointer."""
    while value.type.strip_typedefs().code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        fields = [field for field in value.type.strip_typedefs().fields() if hasattr(field, "bitpos")]
        value = value[max(fields, key=lambda field: (field.type.sizeof, not field.is_base_class))]
    return value


def length_of(vector: Any) -> Any:
    return vector["m_size"]


def element_of(vector: Any, index: Any) -> Any:
    if not 0 <= int(index) < int(length_of(vector)):
        raise gdb.GdbError(f"index {index} is outside a vector of {length_of(vector)} elements")
    return innermost(vector["m_storage"]["m_begin"])[int(index)]


class Vector:
    def __init__(self, value: Any) -> None:
        self._value = value

    def display_hint(self) -> str:
        return "array"

    def to_string(self) -> str:
        return f"vector of length {length_of(self._value)}"

    def children(self) -> Iterator[tuple[str, Any]]:
        return ((f"[{index}]", element_of(self._value, index)) for index in range(int(length_of(self._value))))


class Method(gdb.xmethod.XMethodWorker):  # type: ignore[misc, unused-ignore]
    """Stands for a method, so that gdb need not call into the program."""

    def __init__(self, function: Callable[..., Any], arguments: list[Any], result: Any) -> None:
        self._function, self._arguments, self._result = function, arguments, result

    def get_arg_types(self) -> list[Any]:
        return self._arguments

    def get_result_type(self, *_: Any) -> Any:
        return self._result

    def __call__(self, this: Any, *arguments: Any) -> Any:
        return self._function(this.dereference(), *arguments)


class VectorMethods(gdb.xmethod.XMethodMatcher):  # type: ignore[misc, unused-ignore]
    def match(self, owner: Any, name: str) -> Method | None:
        if not VECTOR.match(owner.tag or ""):
            return None
        size = gdb.lookup_type("unsigned long")
        if name == "operator[]":
            return Method(element_of, [size], owner.template_argument(0))
        return Method(length_of, [], size) if name == "size" else None


def install(small_floats: dict[str, tuple[str, list[str]]]) -> None:
    def printer_for(value: Any) -> SmallFloat | Vector | None:
        name = value.type.strip_typedefs().tag or ""
        if VECTOR.match(name):
            return Vector(value)
        encoding, texts = small_floats.get(name.removeprefix("__"), small_floats.get(name, ("", [])))
        return SmallFloat(value, encoding, texts) if encoding and value.type.sizeof == (1 if texts else 2) else None

    gdb.pretty_printers.append(printer_for)
    gdb.xmethod.register_xmethod_matcher(None, VectorMethods("warpstep"))
