"""Makes the variables of Triton's kernels visible to the debugger, each tile whole.

Triton spreads a tile over the registers of a block's threads, in a layout that its debug information does not give. So
this module has the compiler leave a comment in the PTX for each element that a statement assigns, with the registers
that hold its value and its index. The virtual GPU then runs a copy of the PTX in which those comments have become
stores to an array in shared memory. Before each statement, another comment lists the variables in scope. The debugger
reads that in `cuda/triton.rs`.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote, unquote

# Change this with the form of the comments, since Triton caches compiled kernels under it.
CACHE_KEY = "warpstep-variables-4"
# The virtual GPU does not count arrays with this prefix against a block's shared memory.
PREFIX = "__warpstep_"
C_TYPES = {"int1": "bool", "fp16": "__half", "bf16": "__nv_bfloat16", "fp32": "float", "fp64": "double"}


def c_type(dtype: Any) -> str:
    if dtype.is_ptr():
        return "void*" if dtype.element_ty.is_block() or dtype.element_ty.is_fp8() else f"{c_type(dtype.element_ty)}*"
    return C_TYPES.get(dtype.name) or ("float" if dtype.is_floating() else f"{dtype.name}_t")


class Annotator:
    """Adds the comments to one function as Triton generates its code."""

    def __init__(self, generator: Any) -> None:
        from triton.language import core

        self.generator = generator
        self.core: Any = core
        self.stored: set[str] = set()
        self.parameters: list[str] = []

    def call(self, builtin: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return builtin(*args, **kwargs, _semantic=self.generator.semantic)

    def comment(self, text: str, *operands: Any) -> None:
        constraints = ["=r", *("l" if operand.dtype.primitive_bitwidth == 64 else "r" for operand in operands)]
        # The compiler gives the instruction a line, which the comment then shares.
        code = f"mov.b32 $0, 0;\n// warpstep {text}"
        self.call(self.core.inline_asm_elementwise, code, ",".join(constraints), operands, self.core.int32, False, 1)

    def describe(self, name: str) -> tuple[str, list[int], str] | None:
        """Returns a tensor's C type, its shape and the name of its array."""
        value = self.generator.lscope.get(name)
        if not isinstance(value, self.core.tensor) or not (
            value.dtype.is_ptr() or value.dtype.is_int() or value.dtype.is_floating()
        ):
            return None
        if value.dtype.is_ptr() and value.dtype.element_ty.is_block():
            return None
        shape = [int(extent) for extent in value.shape]
        key = f"{self.generator.function_name} {name} {value.type}"
        return c_type(value.dtype), shape, PREFIX + hashlib.sha1(key.encode()).hexdigest()[:16]

    def bits_of(self, value: Any) -> tuple[Any, int]:
        """Returns the value as an integer that fills a register, and its size in the array."""
        core = self.core
        if value.dtype.is_ptr():
            value = self.call(core.cast, value, core.uint64)
        elif value.dtype.is_fp8():
            value = self.call(core.cast, value, core.float32)
        bits = value.dtype.primitive_bitwidth
        value = self.call(core.cast, value, core.get_int_dtype(bits, False), bitcast=True)
        return self.call(core.cast, value, core.uint64 if bits == 64 else core.uint32), max(bits // 8, 1)

    def store(self, names: Iterable[str]) -> None:
        tensors = [(name, found) for name in names if (found := self.describe(name))]
        if not tensors:
            return
        # Between the barriers, no warp is at a statement, so none can see a tile that is half written.
        self.comment("barrier")
        semantic = self.generator.semantic
        for name, (_, shape, array) in tensors:
            bits, size = self.bits_of(self.generator.lscope[name])
            offset, stride = semantic.to_tensor(0), size
            for axis in reversed(range(len(shape))):
                index = semantic.arange(0, shape[axis])
                for other in range(len(shape)):
                    index = index if other == axis else semantic.expand_dims(index, other)
                offset = semantic.add(offset, semantic.mul(index, stride, False), False)
                stride *= shape[axis]
            self.comment(f"store {array} {stride} {size} $1 $2", offset, bits)
            self.stored.add(array)
        self.comment("barrier")

    def forget(self, names: Iterable[str]) -> None:
        """Triton keeps a loop's variable in scope after the loop, but without a value."""
        self.stored -= {found[2] for name in names if (found := self.describe(name))}

    def begin_statement(self, statement: ast.stmt) -> None:
        generator = self.generator
        body = getattr(statement, "body", None)
        last = max(body[0].lineno - 1, statement.lineno) if body else statement.end_lineno
        fields = [
            os.path.basename(generator.file_name),
            generator.begin_line + statement.lineno,
            generator.begin_line + last,
        ]
        for name, value in generator.lscope.items():
            role = "parameter" if name in self.parameters else "local"
            constant = value.value if isinstance(value, self.core.constexpr) else None
            if (found := self.describe(name)) and found[2] in self.stored:
                fields.append(" ".join(map(str, (role, name, found[0], found[2], *found[1]))))
            elif isinstance(constant, (int, float)) and abs(constant) < 1 << 63:
                kind = {bool: "bool", float: "double"}.get(type(constant), "long")
                fields.append(f"{role} {name} {kind} {constant + 0}")
        self.comment("locals " + quote("\t".join(map(str, fields))))


def assigned_names(statement: ast.stmt) -> list[str]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Pass())]
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def is_users(generator: Any) -> bool:
    if generator.is_gluon or generator.jit_fn.__module__.startswith(("triton.", "torch._inductor.")):
        return False
    # A function of scalars alone may combine the elements of a reduction, which only some threads do.
    tensors = [value for value in generator.lscope.values() if hasattr(value, "dtype") and hasattr(value, "shape")]
    return bool(generator.is_kernel) or any(value.shape or value.dtype.is_ptr() for value in tensors)


def annotate(compiler: Any) -> None:
    from triton.compiler.code_generator import CodeGenerator

    generator_class: Any = CodeGenerator
    visit, get_cache_key = generator_class.visit, compiler.get_cache_key

    @functools.wraps(visit)
    def visit_and_annotate(generator: Any, node: Any) -> Any:
        # The statements that Triton makes up for itself have no mark.
        parent = getattr(node, "warpstep_parent", None)
        if isinstance(node, ast.stmt):
            for child in ast.iter_child_nodes(node):
                vars(child)["warpstep_parent"] = node
        if parent is None or not isinstance(node, ast.stmt):
            return visit(generator, node)
        if "warpstep_annotator" not in vars(generator):
            generator.warpstep_annotator = Annotator(generator) if is_users(generator) else None
        annotator = generator.warpstep_annotator
        if not annotator:
            return visit(generator, node)
        if node is parent.body[0] and isinstance(parent, ast.FunctionDef):
            annotator.parameters = list(generator.lscope)
            annotator.store(annotator.parameters)
        elif node is parent.body[0]:
            annotator.store(assigned_names(parent))
        outer = generator.builder.get_loc()
        own = generator.builder.create_loc(generator.file_name, generator.begin_line + node.lineno, node.col_offset + 1)
        generator.builder.set_loc(own)
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            annotator.begin_statement(node)
        result = visit(generator, node)
        generator.builder.set_loc(own)
        if isinstance(node, ast.For):
            annotator.forget(assigned_names(node))
        else:
            annotator.store(assigned_names(node))
        generator.builder.set_loc(outer)
        return result

    generator_class.visit = visit_and_annotate
    compiler.get_cache_key = lambda *args, **kwargs: f"{get_cache_key(*args, **kwargs)}-{CACHE_KEY}"


def with_stores(ptx: str) -> str:
    """Turns the comments into code. All the code between two statements gets the line of the first."""
    arrays: dict[str, int] = {}
    lines = []
    latest = anchor = ""
    for line in ptx.splitlines():
        words = line.split()
        if words[:1] == [".loc"]:
            latest = line
            line += f"\n{anchor}"
        elif re.search(r"\.(entry|func)\b", line):
            anchor = ""
        elif words[:3] == ["//", "warpstep", "locals"]:
            anchor = latest
            line = f"{anchor}\n// warpstep locals {unquote(words[3])}"
        elif words[:3] == ["//", "warpstep", "barrier"]:
            anchor = latest
            line = f"{anchor}\nbar.sync 0;"
        elif words[:3] == ["//", "warpstep", "store"]:
            array, total, size, offset, value = words[3:]
            # Whole kilobytes keep the kernel's own shared memory aligned as it was.
            arrays[array] = -(-int(total) // 1024) * 1024
            address = f".reg .b32 %at; mov.b32 %at, {array}; add.s32 %at, %at, {offset};"
            line = f"{{ {address} st.shared.b{8 * int(size)} [%at], {value}; }}"
        lines.append(line)
    declarations = "".join(f"\n.shared .align 1024 .b8 {array}[{size}];" for array, size in arrays.items())
    return re.sub(r"\.address_size 64", lambda header: header[0] + declarations, "\n".join(lines), count=1)
