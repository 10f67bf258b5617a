"""Which cuts each value of a program has to wait for. No shape is known here, and none is needed.

A *cut* is a moment at which something about the data must be read before planning can go on: a
count, a steering value, or the results of a branch or a loop. A set of cuts is the bits of an int.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from cenote.errors import FileError
from cenote.frontends.onnx.conversion import blaming
from cenote.frontends.onnx.converters.control import GIVES_SEQUENCES, Action, piece
from cenote.frontends.onnx.converters.counted import FINISHES
from cenote.frontends.onnx.converters.table import Converter, converter_of
from cenote.frontends.onnx.program import Call, Program
from cenote.graph import Constant
from cenote.runtime import between
from cenote.spec import FLOAT32

# The operand of which an op reads only the shape or the dtype.
_OUTLINED = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}
# One plan for a join of n counted parts would have a variant for each of the 2**n ways for some of
# them to be empty. SSD joins 90.
_MOST_COUNTED_PARTS = 3


@dataclass(eq=False)
class Region:
    """The main graph or a body. Its cuts are its own: what it captures is there as it starts."""

    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    cuts: dict[Hashable, int] = field(default_factory=dict)
    shared: dict[Hashable, list[Wire]] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)
    inner: list[Region] = field(default_factory=list)

    def dismantle(self) -> None:
        """Break its circles, or the weights in it would outlive their model."""
        for task in self.tasks:
            task.results = []
        for region in self.inner:
            region.dismantle()
        vars(self).clear()

    def cut(self, reason: Hashable) -> int:
        return self.cuts.setdefault(reason, 1 << len(self.cuts))

    def cuts_of(self, wires: Iterable[Wire | None]) -> int:
        return functools.reduce(operator.or_, (x.cuts for x in wires if x and x.region is self), 0)


@dataclass(eq=False)
class Wire:
    """A value. It comes from a task, a constant, an input (None), or another wire once known.

    A *settled* one follows from constants, shapes and known values, so a stage that needs it works
    it out for itself, as it is planned.
    """

    region: Region
    cuts: int
    origin: Task | Constant | Wire | None
    is_settled: bool = False
    is_sequence: bool = False


@dataclass(eq=False)
class Task:
    """A node. With an `action` it runs between stages, and otherwise inside one."""

    call: Call
    operands: Sequence[Wire | None]
    region: Region
    cuts: int
    serial: int
    is_settled: bool = False
    action: Action | None = None
    bodies: Sequence[Region] = ()
    results: list[Wire] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.region.tasks.append(self)


Scope: TypeAlias = MutableMapping[str, Wire]
Operands: TypeAlias = Sequence[Wire | None]

_serial_numbers = itertools.count()


def follow(program: Program, scope: Scope, sequences: Iterable[bool] = ()) -> Region:
    """`sequences` says which of the program's inputs are sequences."""
    region, flags = Region(), itertools.chain(sequences, itertools.repeat(False))
    region.inputs = [Wire(region, 0, None, is_sequence=next(flags)) for _ in program.inputs]
    own = dict(zip(program.inputs, region.inputs, strict=True))
    region.outputs = _walk(program, ChainMap(own, scope) if scope else own, region)
    return region


def _walk(program: Program, scope: Scope, region: Region) -> list[Wire]:
    scope.update({name: Wire(region, 0, x, True) for name, x in program.constants.items()})
    for call in program.calls:
        with blaming(call):
            results = _node(call, [scope.get(name) for name in call.inputs], scope, region)
            if len(results) < len(call.outputs):
                raise FileError(f"it gives {len(results)} outputs, not {len(call.outputs)}")
        scope.update(pair for pair in zip(call.outputs, results, strict=False) if pair[0])
    return [scope[name] for name in program.outputs]


def _node(call: Call, operands: Operands, scope: Scope, region: Region) -> list[Wire]:
    if isinstance(call.target, Program):
        pairs = zip(call.target.inputs, operands, strict=False)
        return _walk(call.target, {name: x for name, x in pairs if x}, region)
    if call.op_type == "Identity":
        return [x for x in operands if x]
    if call.op_type == "If":
        return _branch(call, operands, scope, region)
    if call.op_type in GIVES_SEQUENCES:
        return _piece(call, operands, region) or _control(call, operands, scope, region)
    if any(x.is_sequence for x in operands if x):
        raise FileError("it is given a sequence, and takes tensors; export the model again")
    if call.op_type in FINISHES:
        return _counted(call, operands, region)
    if call.op_type == "Concat" and _joins_counted_parts(operands, region):
        return _join(call, operands, region)
    return _inside(call, operands, region)


def _inside(call: Call, operands: Operands, region: Region, settles: bool = True) -> list[Wire]:
    assert isinstance(call.target, Converter)
    steering, outlined = call.target.steering, _OUTLINED.get(call.op_type)
    operands = [_known(x, region) if x and i in steering else x for i, x in enumerate(operands)]
    is_settled = (
        settles
        and not call.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        and all(x.is_settled for i, x in enumerate(operands) if x and i != outlined)
    )
    return _task(call, operands, region, is_settled)


def _task(call: Call, operands: Operands, region: Region, is_settled: bool) -> list[Wire]:
    cuts = region.cuts_of(operands)
    task = Task(call, operands, region, cuts, next(_serial_numbers), is_settled)
    task.results = [Wire(region, cuts, task, is_settled) for _ in call.outputs]
    return task.results


def _known(wire: Wire, region: Region) -> Wire:
    if wire.is_settled:
        return wire
    known = Wire(region, region.cuts_of([wire]) | region.cut(wire), wire, is_settled=True)
    return region.shared.setdefault(wire, [known])[0]


def _between(
    call: Call,
    operands: Operands,
    region: Region,
    action: Action,
    sequences: Sequence[bool] = (False,),
    bodies: Sequence[Region] = (),
    captured: Sequence[Wire] = (),
    reason: Hashable = None,
) -> list[Wire]:
    """Results that have the same `reason` wait for one cut, and else each task's for its own."""
    cuts = region.cuts_of([*operands, *captured])
    task = Task(call, operands, region, cuts, next(_serial_numbers), False, action, bodies)
    cuts |= region.cut(reason or task)
    task.results = [Wire(region, cuts, task, is_sequence=flag) for flag in sequences]
    return task.results


def _through(call: Call, function: Callable[..., Any], attributes: dict[str, Any]) -> Call:
    target = converter_of(function)
    taken = {key: value for key, value in attributes.items() if key in target.parameters}
    return call._replace(target=target, attributes=taken)


def _counted(call: Call, operands: Operands, region: Region) -> list[Wire]:
    key = call.op_type, *operands, *call.attributes.items()
    if key not in region.shared:  # exporters write a NonZero for each use of a mask
        finding = call._replace(outputs=("",) * (3 if call.op_type == "Unique" else 2))
        table, count, *inverse = _inside(finding, operands, region, settles=False)
        region.shared[key] = _between(call, [table, count], region, between.first_rows) + inverse
    if (finish := FINISHES[call.op_type]) is None:
        return region.shared[key]
    offered = dict(zip(("x", "rows", "inverse"), (operands[0], *region.shared[key]), strict=False))
    taken = [x for name, x in offered.items() if name in converter_of(finish).parameters]
    return _inside(_through(call, finish, call.attributes), taken, region)


def _captured(programs: Iterable[Program], scope: Scope) -> dict[str, Wire]:
    return {name: scope[name] for name in sorted(set().union(*(p.captured for p in programs)))}


def _branch(call: Call, operands: Operands, scope: Scope, region: Region) -> list[Wire]:
    programs = call.attributes["then_branch"], call.attributes["else_branch"]
    bodies, captured = [follow(p, scope) for p in programs], _captured(programs, scope)
    region.inner += bodies
    if any(body.inputs or len(body.outputs) < len(call.outputs) for body in bodies):
        raise FileError("its branches do not fit it; export the model again")
    (condition,), outputs = operands, [y for body in bodies for y in body.outputs]
    assert condition
    if (
        not condition.is_settled
        or any(b.cuts for b in bodies)
        or any(y.is_sequence for y in outputs)
    ):
        sequences = [y.is_sequence for y in bodies[0].outputs]
        return _between(
            call, operands, region, between.branch, sequences, bodies, list(captured.values())
        )
    # Planning picks the branch. As a function, it keeps the names that its branches read.
    names = tuple(dict.fromkeys([*call.inputs, *captured]))
    outputs_named = tuple(name or f"\0{i}" for i, name in enumerate(call.outputs))
    choice = call._replace(outputs=outputs_named)
    function = Program(names, outputs_named, {}, (choice,), frozenset())
    return _task(
        call._replace(target=function, attributes={}),
        [scope[name] for name in names],
        region,
        all(y.is_settled for y in outputs),
    )


def _control(call: Call, operands: Operands, scope: Scope, region: Region) -> list[Wire]:
    assert isinstance(call.target, Converter)
    action = call.target.function(**call.attributes)
    sequences = [bool(GIVES_SEQUENCES[call.op_type])] * len(call.outputs)
    if (program := call.attributes.get("body")) is None:
        return _between(call, operands, region, action, sequences)
    flags = [bool(x and x.is_sequence) for x in operands] if call.op_type == "Loop" else []
    body, captured = follow(program, scope, flags), _captured([program], scope)
    region.inner.append(body)
    if call.op_type == "Loop":
        sequences = [y.is_sequence for y in body.outputs[1:]]
    return _between(call, operands, region, action, sequences, [body], list(captured.values()))


def _piece(call: Call, operands: Operands, region: Region) -> list[Wire]:
    """An item that planning can find in a split needs no sequence, and no cut."""
    if call.op_type != "SequenceAt":
        return []
    split, position = _task_of(operands[0], "SplitToSequence"), operands[1]
    if not (split and position and position.is_settled):
        return []
    x, lengths, *_ = *split.operands, None
    return _inside(_through(call, piece, split.call.attributes), [x, lengths, position], region)


def _task_of(wire: Wire | None, op_type: str) -> Task | None:
    task = wire and wire.origin
    return task if isinstance(task, Task) and task.call.op_type == op_type else None


def _joins_counted_parts(operands: Operands, region: Region) -> bool:
    waits = {region.cuts_of([x]) for x in operands}
    return len(waits) > _MOST_COUNTED_PARTS and region.cuts_of(operands) not in waits


def _join(call: Call, operands: Operands, region: Region) -> list[Wire]:
    parts = [_filled(x, region) or x for x in operands]
    action = functools.partial(between.concat, axis=call.attributes["axis"])
    return _between(call, parts, region, action, reason=("join", region.cuts_of(parts)))


def _filled(wire: Wire | None, region: Region) -> Wire | None:
    """`full_like`, between stages: its value would make each of many like stages unlike."""
    fill = _task_of(wire, "ConstantOfShape")
    shape = fill and _task_of(fill.operands[0], "Shape")
    if not (fill and shape) or shape.call.attributes not in ({}, {"start": 0}):
        return None
    value = fill.call.attributes.get("value", Constant(np.zeros((), FLOAT32))).array().reshape(())
    action = functools.partial(between.filled_like, value=value)
    (filled,) = _between(fill.call, shape.operands, region, action)
    filled.cuts = region.cuts_of(shape.operands)  # only the join reads it, so no stage waits for it
    return filled
