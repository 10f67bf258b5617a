"""Every target's code is generated on every machine, whether or not it can run there."""

import ctypes
import re
from unittest import mock

import numpy as np
import pytest

from cenote.backends.cpu import jit, link
from cenote.backends.cpu.backend import lower
from cenote.backends.cpu.codegen import Builder
from cenote.backends.cpu.target import (
    AVX512,
    NEON,
    SSE4,
    TARGETS,
    available_targets,
    current_target,
)
from cenote.errors import ArgumentError
from cenote.native import loader
from cenote.ops import activation, arithmetic
from cenote.ops.convolution import Conv, ConvWeightGrad
from cenote.ops.logic import Cast
from cenote.ops.pooling import AvgPool, MaxPool
from cenote.ops.random import Noise
from cenote.ops.recurrent import QuantizedLstm
from cenote.ops.sampling import RoiAlign
from cenote.ops.softmax import LogSoftmax
from cenote.ops.trigonometry import Sin
from cenote.selftest import cases_of
from cenote.spec import INT64
from cenote.window import make_window
from tests.kernels import assembly, sources_for


def every_kind_of_kernel(image, *weights):
    stem, dense, per_channel, pointwise = weights
    same = make_window("", (24, 24), 3, 1, 1)
    halving = make_window("", (24, 24), 3, 2, 1)
    x = image.transpose((0, 2, 3, 1)).apply(Conv(same), stem).apply(activation.HardSwish())
    x = x.apply(Conv(same), dense).apply(activation.Gelu())
    x = x.apply(Conv(same, 36), per_channel).apply(Conv(make_window("", (24, 24), 1)), pointwise)
    y = x.apply(Conv(halving), dense)
    return [
        x.apply(ConvWeightGrad(halving), y),
        x.apply(ConvWeightGrad(halving, 36), y),
        x.apply(MaxPool(halving, (1, 2))),
        image.apply(AvgPool(halving, (2, 3))),
        (y ** y.apply(arithmetic.Round())).apply(LogSoftmax(3)).apply(Cast(np.dtype("f2"))),
    ]


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_kernels_use_vectors_and_call_no_library(target):
    shapes = [(1, 3, 24, 24), (36, 3, 3, 3), (36, 3, 3, 36), (36, 3, 3, 1), (36, 1, 1, 36)]
    sources = sources_for(every_kind_of_kernel, [np.zeros(shape, "f4") for shape in shapes], target)
    code = "\n".join(assembly(source, target) for source in sources)
    assert re.search(
        {"avx512": "fmadd.*zmm", "avx2": "fmadd.*ymm", "sse4": "mulps", "neon": r"fmla.*\.4s"}[
            target.name
        ],
        code,
    )
    assert not re.findall(r"^\s+(?:callq?|blr?)\s.*", code, re.MULTILINE)
    for emit in link.RUNTIME:  # these call through pointers
        code = assembly(emit(target, "function"), target)
        assert not re.findall(r"^\s+(?:callq?\s+[^*\s]|bl\s).*", code, re.MULTILINE)


def test_no_kernel_for_windows_has_an_undefined_symbol():
    """A Mac gets the very code that the test above has read for "neon"."""
    shapes = [(1, 3, 24, 24), (36, 3, 3, 3), (36, 3, 3, 36), (36, 3, 3, 1), (36, 1, 1, 36)]
    sources = sources_for(every_kind_of_kernel, [np.zeros(shape, "f4") for shape in shapes], AVX512)
    for source in (*sources, *(emit(AVX512, "function") for emit in link.RUNTIME)):
        assert jit.compile_code("function", source, AVX512, "win32").text
    assert jit.target_machine(NEON, "darwin").triple == jit.target_machine(NEON, "linux").triple


def with_a_large_frame(target):
    k = Builder(target, [])
    cells = k.stack(INT64, 3000)
    with k.loop(3000) as index:  # all of it, or LLVM would keep only what is used
        k.line(f"store volatile i64 1, {(cells + index).address}")
    return k.finish("function")


def test_a_large_frame_is_probed_a_page_at_a_time():
    assert re.search(r"(ld|st)r\s+xzr, \[sp\]", assembly(with_a_large_frame(NEON), NEON))
    source = with_a_large_frame(SSE4)
    machine = jit.target_machine(SSE4, "win32")
    assert "__chkstk" in machine.emit_assembly(jit.optimized_module(source, machine))
    code = jit.compile_code("probing", source, SSE4, "win32")
    if available_targets()[0].arch == "x86_64":  # with no arguments, it runs on any system
        ctypes.CFUNCTYPE(None)(*loader.load([code]))()


def test_any_other_call_is_refused():
    k = Builder(SSE4, [])
    k.call_void("abort")
    with pytest.raises(RuntimeError, match="a kernel calls abort"):
        jit.compile_code("function", k.finish("function"), SSE4, "win32")


def test_the_environment_chooses_the_target(monkeypatch):
    monkeypatch.delenv("CENOTE_CPU", raising=False)
    assert current_target() == available_targets()[0]
    monkeypatch.setenv("CENOTE_CPU", available_targets()[-1].name.upper())
    assert current_target() == available_targets()[-1]
    monkeypatch.setenv("CENOTE_CPU", "mmx")
    with pytest.raises(ArgumentError, match=f"CENOTE_CPU='mmx'.*{available_targets()[0].name}"):
        current_target()


@pytest.mark.parametrize("target", [SSE4, NEON], ids=lambda target: target.name)
def test_loops_samplers_and_angles_call_no_library(target):
    for kind in (QuantizedLstm, RoiAlign, Noise, Sin):
        case = cases_of(kind, "uint32" if kind is Noise else "float32")[0]
        with mock.patch("cenote.backends.cpu.backend.current_target", return_value=target):
            calls = lower(case.graph, 1, {}).calls
        code = "\n".join(assembly(source, target) for source in {c.source(target) for c in calls})
        assert not re.findall(r"^\s+(?:callq?|blr?)\s.*", code, re.MULTILINE)
        assert kind is not Noise or re.search("rdtsc|CNTVCT_EL0", code)
