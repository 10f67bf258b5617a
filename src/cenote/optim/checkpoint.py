"""All the state of a training run in one safetensors file. docs/training.md has the format."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from cenote.errors import ArgumentError, FileError
from cenote.io import safetensors
from cenote.nn import files, state
from cenote.nn.module import Module
from cenote.optim.optimizer import Optimizer, State
from cenote.optim.schedules import Schedule
from cenote.spec import Array
from cenote.tensor import Tensor
from cenote.tensor.random import stream

_RECORD_KEY = "cenote.training"


def save_checkpoint(
    path: str | os.PathLike[str],
    module: Module,
    optimizer: Optimizer,
    schedule: Schedule | None = None,
    *,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Save what `load_checkpoint` needs to resume bit for bit, cenote's random state included.

    `extra` is the caller's own, such as the epoch, in values that JSON can hold. An interrupted
    save leaves the old file whole.
    """
    names = _names("save_checkpoint", module, optimizer)
    arrays = files.arrays_of(module.state_dict())
    for parameter, kept in optimizer._states.items():
        for slot, array in kept.slots.items():
            arrays[f"{files.OPTIMIZER_PREFIX}{slot}/{names[parameter]}"] = np.asarray(array)
    record = {
        "optimizer": type(optimizer).__name__,
        "groups": [
            {**g, "params": [names[x] for x in g["params"]]} for g in optimizer.param_groups
        ],
        "steps": {names[parameter]: kept.steps for parameter, kept in optimizer._states.items()},
        "schedule": schedule and _schedule_record(schedule),
        "random": str(stream.state),  # as text, since other JSON readers stop at 53 bits
        "extra": dict(extra or {}),
    }
    text = json.dumps(record, default=_plain)
    safetensors.write(path, arrays, {**files.stamp("checkpoint"), _RECORD_KEY: text})


def load_checkpoint(
    path: str | os.PathLike[str],
    module: Module,
    optimizer: Optimizer,
    schedule: Schedule | None = None,
) -> dict[str, Any]:
    """Restore a run into objects built as they were then, and return its `extra`.

    If anything does not fit, nothing changes.
    """
    names, shown = _names("load_checkpoint", module, optimizer), os.fspath(path)
    arrays, metadata = safetensors.read(path)
    if files.kind_of(path, metadata) != "checkpoint":
        raise FileError(f"{shown} holds weights alone, not a checkpoint; use module.load(path)")
    targets = module.state_dict()
    try:
        weights = state.matched(targets, files.without_optimizer(arrays))
        record = json.loads(metadata[_RECORD_KEY])
        settings = _settings(record, optimizer, names)
        states = _states(record, arrays, {name: x for x, name in names.items()})
        progress = _schedule_state(record, schedule)
        random, extra = int(record["random"]), dict(record["extra"])
    except ArgumentError as error:
        raise FileError(f"{shown}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(f"{shown} is damaged ({error!r}); use an earlier checkpoint") from error
    state.install(targets, weights, assign=True)
    for group, saved in zip(optimizer.param_groups, settings, strict=True):
        group.update(saved)
    optimizer._states.clear()
    optimizer._states.update(states)
    if schedule is not None:
        vars(schedule).update(progress)
    stream.state = random
    return extra


def _plain(value: object) -> Any:
    if isinstance(value, np.generic) and isinstance(value.item(), int | float | str):
        return value.item()
    raise ArgumentError(
        f"save_checkpoint: extra holds a {type(value).__name__}; "
        "use numbers, text, lists and dicts, for example from item() or tolist()"
    )


def _names(caller: str, module: Module, optimizer: Optimizer) -> dict[Tensor, str]:
    if not (isinstance(module, Module) and isinstance(optimizer, Optimizer)):
        raise ArgumentError(
            f"{caller} got a {type(module).__name__} and a {type(optimizer).__name__}; "
            "pass the path, then a module, then its optimizer"
        )
    names: dict[Tensor, str] = {parameter: name for name, parameter in module.named_parameters()}
    if any(x not in names for group in optimizer.param_groups for x in group["params"]):
        raise ArgumentError(
            f"{caller}: the optimizer trains a tensor that is not in the module; "
            "pass a module that holds them all, such as nn.ModuleList([first, second])"
        )
    return names


def _settings(
    record: dict[str, Any], optimizer: Optimizer, names: Mapping[Tensor, str]
) -> list[dict[str, Any]]:
    if record["optimizer"] != type(optimizer).__name__:
        raise ArgumentError(
            f"it was saved from {record['optimizer']}, not {type(optimizer).__name__}; "
            "use that optimizer, or take the weights alone with module.load(path)"
        )
    now = [{names[x] for x in group["params"]} for group in optimizer.param_groups]
    then = [set(group.pop("params")) for group in record["groups"]]
    if now != then:
        differing = sorted(set().union(*now) ^ set().union(*then))
        detail = f"differ in {differing[0]}" if differing else "are grouped otherwise"
        raise ArgumentError(f"the optimizer's parameters {detail}; build it as it was built then")
    groups = [
        {key: tuple(value) if isinstance(value, list) else value for key, value in group.items()}
        for group in record["groups"]
    ]
    for group in groups:
        optimizer._rule(group, 1)
    return groups


def _states(
    record: dict[str, Any], arrays: Mapping[str, Array], parameters: Mapping[str, Tensor]
) -> dict[Tensor, State]:
    states = {parameters[name]: State(int(steps)) for name, steps in record["steps"].items()}
    for key, array in arrays.items():
        if key.startswith(files.OPTIMIZER_PREFIX):
            _, slot, name = key.split("/", 2)
            if array.shape != parameters[name].shape:
                raise ValueError(f"{key} has shape {array.shape}")
            states[parameters[name]].slots[slot] = array
    return states


def _schedule_record(schedule: Schedule) -> dict[str, Any]:
    remembered = {name: getattr(schedule, name) for name in schedule._remembered}
    return {"kind": type(schedule).__name__, "steps": schedule._steps, **remembered}


def _schedule_state(record: dict[str, Any], schedule: Schedule | None) -> dict[str, Any]:
    saved = record["schedule"] or {"kind": None, "steps": 0}
    given = schedule and type(schedule).__name__
    if saved["kind"] != given:
        raise ArgumentError(
            f"it was saved with schedule={saved['kind']}, not {given}; pass the same kind"
        )
    remembered = {name: saved[name] for name in (schedule._remembered if schedule else ())}
    return {"_steps": int(saved["steps"]), **remembered}
