"""A dispatch, and its full source: a kernel's text with bindings and accessors for its operands.

A kernel knows an operand only as a function of a row-major position: `x(at)` reads, and
`y(at, values)` writes, 1 or 4 elements from there on. Strides, broadcasting, packing and the
choice of vec4 loads are settled here, so every kernel takes every view of every dtype.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cenote.backends.buffers import Buffer, View, coalesce
from cenote.backends.gpu import dtypes, sizes
from cenote.backends.gpu.memory import ALIGNMENT
from cenote.backends.gpu.templates import with_library
from cenote.spec import Array, DType


class Operand(NamedTuple):
    """With 4 `lanes`, the kernel asks only for positions that are multiples of 4."""

    view: View
    lanes: int = 1
    mode: str = "read"
    """Or "write", or "swap" for an `int32` accessor that is an atomic exchange."""
    halved: bool = False
    """float32 that is stored as float16."""
    packed: bool = False
    """It shares a buffer with other operands, to save bindings."""

    @property
    def stored(self) -> DType:
        return dtypes.FLOAT16 if self.halved else self.view.dtype

    @property
    def is_literal(self) -> bool:
        """A constant of one element, which goes with the sizes and takes no binding."""
        array = self.view.buffer.array
        return array is not None and array.size == 1

    @property
    def is_vector(self) -> bool:
        """Whether all four lanes come with one access."""
        (view,) = coalesce([self.view])
        if self.lanes == 1 or self.packed or self.stored.itemsize == 8 or view.strides[-1:] != (1,):
            return False
        return all(n % 4 == 0 for n in (view.shape[-1], view.offset, *view.strides[:-1]))

    @property
    def element(self) -> str:
        """The type of the array that its buffer is bound as."""
        size = self.stored.itemsize
        if self.is_vector:
            return "u32" if size == 1 else f"vec{size}<u32>"
        shares_words = self.mode == "write" and size < 4
        return "atomic<u32>" if shares_words or self.mode == "swap" else "u32"

    def extent(self) -> tuple[int, int]:
        """The range of bytes to bind."""
        view, size = self.view, self.stored.itemsize
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        start = (view.offset + sum(min(reach, 0) for reach in reaches)) * size
        stop = (view.offset + sum(max(reach, 0) for reach in reaches) + 1) * size
        return start - start % ALIGNMENT, stop + -stop % 16


class Dispatch(NamedTuple):
    label: str
    text: str
    operands: Mapping[str, Operand]
    groups: int
    work: float


class Binding(NamedTuple):
    buffer: Buffer
    element: str
    start: int
    stop: int
    writable: bool


def bindings_of(operands: Mapping[str, Operand], same: Mapping[Buffer, Buffer]) -> list[Binding]:
    """`same` names the buffers that are really another, as in a run in place."""
    ranges: dict[tuple[Buffer, str], tuple[int, int]] = {}
    written = set()
    for operand in (operand for operand in operands.values() if not operand.is_literal):
        buffer = same.get(operand.view.buffer, operand.view.buffer)
        start, stop = operand.extent()
        low, high = ranges.get((buffer, operand.element), (start, stop))
        ranges[buffer, operand.element] = (min(low, start), max(high, stop))
        if operand.mode != "read":
            written.add(buffer)
    return [Binding(*key, *extent, key[0] in written) for key, extent in ranges.items()]


class Shader(NamedTuple):
    """`words` go in a uniform buffer, which is bound after the others."""

    source: str
    bindings: list[Binding]
    words: Array


def render(dispatch: Dispatch, same: Mapping[Buffer, Buffer]) -> Shader:
    bindings = bindings_of(dispatch.operands, same)
    declarations = [
        f"@group(0) @binding({index}) var<storage, {'read_write' if b.writable else 'read'}> "
        f"buffer{index}: array<{b.element}>;"
        for index, b in enumerate(bindings)
    ]
    parts = [dispatch.text, "\n".join(declarations)]
    places = {(b.buffer, b.element): (f"buffer{i}", b.start) for i, b in enumerate(bindings)}
    for name, operand in dispatch.operands.items():
        if operand.is_literal:
            parts.append(_literal(name, operand))
            continue
        buffer, start = places[same.get(operand.view.buffer, operand.view.buffer), operand.element]
        parts.append(_offset(name, operand.view, start // operand.stored.itemsize))
        parts.append(_ACCESSORS[operand.mode](name, operand, buffer))
    source, words = sizes.extract("\n\n".join(parts), len(bindings))
    return Shader(with_library(source), bindings, words)


def _offset(name: str, view: View, first: int) -> str:
    """The position is taken apart from its last axis on, with one division an axis."""
    (view,) = coalesce([view])
    lines, terms = ["let at0 = at;"], [sizes.free(f"{name}_start", view.offset - first)]
    axes = list(zip(view.shape, view.strides, strict=True))[::-1]
    for index, (size, stride) in enumerate(axes):
        position = f"at{index}"
        if index + 1 < len(axes):
            by = sizes.divisor(f"{name}_size{index}", size)
            lines.append(f"let at{index + 1} = quotient({position}, {by});")
            position = f"({position} - at{index + 1} * {sizes.free(f'{name}_size{index}', size)})"
        if stride == 1:
            terms.append(position)
        elif stride:
            terms.append(f"{position} * {sizes.free(f'{name}_stride{index}', stride)}")
    return _function(f"{name}_offset(at: u32) -> u32", [*lines, f"return {' + '.join(terms)};"])


def _function(signature: str, lines: list[str]) -> str:
    return "\n".join([f"fn {signature} {{", *(f"    {line}" for line in lines), "}"])


def _returning(name: str, operand: Operand, lines: list[str], cells: list[str]) -> str:
    bundle = dtypes.bundle(operand.view.dtype, operand.lanes)
    return _function(
        f"{name}(at: u32) -> {bundle}", [*lines, f"return {bundle}({', '.join(cells)});"]
    )


def _literal(name: str, operand: Operand) -> str:
    array = operand.view.buffer.array
    assert array is not None
    value, kind = array.item(), dtypes.register(array.dtype)
    if kind == "f32":
        value = int(np.float32(value).view(np.uint32))
    cell = sizes.free(name, int(value))
    if kind == dtypes.WIDE:
        cell = f"vec2({cell}, {sizes.free(f'{name}_high', value >> 32)})"
    return _returning(name, operand, [], [f"bitcast<{kind}>({cell})"] * operand.lanes)


def _reader(name: str, operand: Operand, buffer: str) -> str:
    dtype, size = operand.stored, operand.stored.itemsize
    if operand.is_vector:
        words = [f"words[{lane * size // 4}]" if size > 1 else "words" for lane in range(4)]
        cells = [
            dtypes.decode(f"{word} >> {lane * size % 4 * 8}u" if size < 4 else word, dtype)
            for lane, word in enumerate(words)
        ]
        return _returning(name, operand, [f"let words = {buffer}[{name}_offset(at) / 4u];"], cells)
    (view,) = coalesce([operand.view])
    is_even = not view.shape or (view.strides[-1] == 0 and view.shape[-1] % 4 == 0)
    lines, cells = [], []
    for lane in range(1 if is_even else operand.lanes):
        lines.append(f"let i{lane} = {name}_offset(at + {lane}u);")
        if size == 8:
            cells.append(f"vec2({buffer}[2u * i{lane}], {buffer}[2u * i{lane} + 1u])")
            continue
        share = 4 // size
        shifted = f"{buffer}[i{lane} / {share}u] >> (i{lane} % {share}u * {8 * size}u)"
        cells.append(dtypes.decode(shifted if share > 1 else f"{buffer}[i{lane}]", dtype))
    return _returning(name, operand, lines, cells * (operand.lanes // len(cells)))


def _writer(name: str, operand: Operand, buffer: str) -> str:
    dtype, size = operand.stored, operand.stored.itemsize
    signature = f"{name}(at: u32, values: {dtypes.bundle(dtype, operand.lanes)})"
    if operand.is_vector:
        fields = [
            f"({dtypes.encode(f'values[{lane}]', dtype)} << {lane * size % 4 * 8}u)"
            for lane in range(4)
        ]
        words = [" | ".join(fields[first : first + 4 // size]) for first in range(0, 4, 4 // size)]
        store = f"{buffer}[{name}_offset(at) / 4u] = {operand.element}({', '.join(words)});"
        return _function(signature, [store])
    lines = []
    for lane in range(operand.lanes):
        at, value = f"i{lane}", f"values[{lane}]"
        lines.append(f"let {at} = {name}_offset(at + {lane}u);")
        if size == 8:
            lines += [f"{buffer}[2u * {at} + {word}u] = {value}[{word}];" for word in (0, 1)]
        elif size == 4:
            lines.append(f"{buffer}[{at}] = {dtypes.encode(value, dtype)};")
        else:  # other invocations write the rest of the word
            word, shift = f"&{buffer}[{at} / {4 // size}u]", f"({at} % {4 // size}u * {8 * size}u)"
            lines.append(f"atomicAnd({word}, ~({256**size - 1}u << {shift}));")
            lines.append(f"atomicOr({word}, {dtypes.encode(value, dtype)} << {shift});")
    return _function(signature, lines)


def _swapper(name: str, operand: Operand, buffer: str) -> str:
    exchange = f"atomicExchange(&{buffer}[{name}_offset(at)], bitcast<u32>(value))"
    return _function(f"{name}(at: u32, value: i32) -> i32", [f"return bitcast<i32>({exchange});"])


_ACCESSORS = {"read": _reader, "write": _writer, "swap": _swapper}
