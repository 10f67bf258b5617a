"""The public surface. `python scripts/surface.py` writes it to tests/surface.txt, which pins it.

It is read from the live package, because many of its names are made at import time.
"""

import ast
import dataclasses
import enum
import functools
import inspect
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import cenote
from cenote.backends import Step
from cenote.backends.cpu.export.header import header_text
from cenote.backends.cpu.export.interface import FreeAxis, Interface
from cenote.cli.app import app
from cenote.explanation import Explanation
from cenote.graph import Port
from cenote.quant.flow import QuantizedModel
from cenote.quant.report import Layer, Report
from cenote.runtime.plan import Plan, Profile
from cenote.spec import FLOAT32, Spec
from cenote.support.habits import Habit

PINNED = Path(__file__).parents[1] / "tests" / "surface.txt"

# Users get these from public calls, and never make or import them.
RESULTS = (Explanation, Plan, Port, Profile, Step, QuantizedModel, Report, Layer)
OPERATORS = {*filter(re.compile("__.*__").match, dir(np.ndarray)), "__call__"} - {"__setstate__"}


class Name(NamedTuple):
    name: str
    signature: str
    doc: str
    members: tuple["Name", ...] = ()


def modules(module=cenote):
    yield module
    for name in module.__all__:
        if inspect.ismodule(value := getattr(module, name)):
            yield from modules(value)


def names_in(module):
    values = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return [describe(name, value) for name, value in values.items() if not inspect.ismodule(value)]


def results():
    return [describe(kind.__name__, kind)._replace(signature="") for kind in RESULTS]


def describe(name, value):
    if inspect.isclass(value):
        bases = [base.__name__ for base in value.__bases__]
        by_bases = issubclass(value, Exception | enum.Enum)  # Python's versions differ on the rest
        signature = f"({', '.join(bases)})" if by_bases else _parameters(value)
        return Name(name, signature, inspect.getdoc(value) or "", tuple(_members(value)))
    if isinstance(value, property | functools.cached_property):
        return Name(name, "", inspect.getdoc(value) or "")
    if callable(value):
        return Name(name, _parameters(value), inspect.getdoc(value) or "")
    return Name(name, "", "")


def _parameters(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def _members(kind):
    """Its public attributes and its operators, less those that a public base class has."""
    listed = next((base for base in kind.__mro__[1:] if base in _public_classes()), object)
    own = [base for base in kind.__mro__ if base.__module__.startswith("cenote")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(kind):
        names -= {field.name for field in dataclasses.fields(kind) if not field.repr}
    fields = _field_docs(kind)
    for name in sorted(names - set(dir(listed))):
        if isinstance(getattr(kind, name, None), Habit):
            continue
        if not name.startswith("_") or name in OPERATORS:
            member = describe(name, getattr(kind, name, None))
            yield member._replace(doc=member.doc or fields.get(name, ""))


def _field_docs(kind):
    """Python drops the strings that follow a record's fields, so they are read from the source."""
    if not (dataclasses.is_dataclass(kind) or issubclass(kind, tuple)):
        return {}
    return {
        field.target.id: inspect.cleandoc(after.value.value)
        for field, after in itertools.pairwise(ast.parse(inspect.getsource(kind)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


@functools.cache
def _public_classes():
    values = (getattr(module, name) for module in modules() for name in module.__all__)
    return set(filter(inspect.isclass, values))


def commands(command=app, path="cenote"):
    """Each command's name, then its arguments and options with their defaults."""
    context = click.Context(command)
    yield path
    for parameter in command.params:
        words = ", ".join(parameter.opts + parameter.secondary_opts)
        if parameter.param_type_name == "argument":
            words = parameter.metavar or words.upper()
        value = parameter.to_info_dict()["default"]
        default = "" if value in (None, False) else f" = {value}"
        yield f"    {words}{' (required)' if parameter.required else default}"
    for name in sorted(command.list_commands(context)) if command is app else ():
        yield from commands(command.get_command(context, name), f"{path} {name}")


def c_interface():
    """The macros and functions in the header of a model that is exported as `net`, with --free."""
    port = "", Spec((2,), FLOAT32)
    header = header_text(Interface("net", [port], [port], 1, {}, [FreeAxis(0, 0, "")]))
    yield "[C]"
    yield from re.findall(r"(?m)^#define (CENOTE_[A-Z_]+ \d+)", header)
    yield from re.findall(r"(?m)^#define (NET_\w+)", header)
    yield from re.findall(r"(?m)^\w.*\);$", header)


def text():
    sections = {module.__name__: names_in(module) for module in modules()} | {"Results": results()}
    lines = ["# What users may rely on. Written by `python3 dev.py refresh`."]
    for title, names in sections.items():
        lines += ["", f"[{title}]"] if names else []
        for name in names:
            lines.append(name.name + name.signature)
            lines += [f"    .{member.name}{member.signature}" for member in name.members]
    return "\n".join([*lines, "", "[Command line]", *commands(), "", *c_interface(), ""])


if __name__ == "__main__":
    PINNED.write_text(text(), encoding="utf-8", newline="\n")
