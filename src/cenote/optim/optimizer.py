"""What the optimizers share: parameter groups, state, and the step."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from cenote.backends.devices import place
from cenote.errors import ArgumentError, UnsupportedError
from cenote.optim.updates import Rule, update
from cenote.spec import Array, DType
from cenote.support.habits import add_habits
from cenote.tensor import Tensor

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
CHECKPOINT_HABITS = {
    "state_dict": "cenote.save_checkpoint(path, module, optimizer, schedule)",
    "load_state_dict": "cenote.load_checkpoint(path, module, optimizer, schedule)",
}


@dataclass
class State:
    """How often a parameter has been updated, and the running averages kept for it."""

    steps: int = 0
    slots: dict[str, Array] = field(default_factory=dict)


def as_tensors(values: Any, name: str) -> list[Tensor]:
    items = (
        list(values)
        if isinstance(values, Iterable) and not isinstance(values, Tensor)
        else [values]
    )
    for item in items:
        if not isinstance(item, Tensor):
            raise ArgumentError(
                f"{name} holds a {type(item).__name__}; pass tensors, such as module.parameters()"
            )
    return items


class Optimizer:
    """The base of the optimizers.

    `params` is tensors, or dicts with "params" and the settings that differ for those. The dicts
    are kept in `param_groups`, where a setting may be changed between steps.
    """

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        self._defaults = defaults
        self._states: dict[Tensor, State] = defaultdict(State)
        self.param_groups: list[dict[str, Any]] = []
        is_many = isinstance(params, Iterable) and not isinstance(params, Tensor | Mapping)
        items: list[Any] = list(params) if is_many else [params]
        is_grouped = items and all(isinstance(item, Mapping) for item in items)
        for group in items if is_grouped else [{"params": items}]:
            self.add_param_group(group)
        # One group may be empty: a network may have nothing for "no weight decay", say.
        if not any(group["params"] for group in self.param_groups):
            raise ArgumentError(
                f"{type(self).__name__}: params is empty; pass a fresh module.parameters()"
            )

    def _rule(self, group: Mapping[str, Any], step: int) -> tuple[Rule, tuple[str, ...]]:
        """The rule on (parameter, *slots, gradient) and the slots' names. Checks the settings."""
        raise NotImplementedError

    def add_param_group(self, group: Mapping[str, Any]) -> None:
        """Train more parameters, with settings of their own."""
        name = type(self).__name__
        if "params" not in group or set(group) - {"params", *self._defaults}:
            raise ArgumentError(
                f"{name}: a group has the keys {list(group)}; "
                f"give 'params' and any of {list(self._defaults)}"
            )
        tensors = as_tensors(group["params"], f"{name}: params")
        known = [x for other in self.param_groups for x in other["params"]]
        if not all(x.is_leaf for x in tensors):
            raise ArgumentError(f"{name}: params holds a computed tensor; pass only leaves")
        if len({*known, *tensors}) < len(known) + len(tensors):
            raise ArgumentError(f"{name}: params holds a tensor twice; give each to one group")
        complete = {**self._defaults, **group, "params": tensors}
        self._rule(complete, 1)
        self.param_groups.append(complete)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `grad` to None, or else fill it with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter._zero_grad(set_to_none)

    def step(self) -> None:
        """Update every parameter that has a gradient and is not frozen, in place."""
        name = f"{type(self).__name__}.step"
        batches = [batch for group in self.param_groups for batch in self._batches(group, name)]
        for rule, slots, parameters in batches:
            rows = [self._row(parameter, slots) for parameter in parameters]
            update(rule, rows, parameters[0]._device)
            for parameter in parameters:
                parameter._memory.written(name)
                self._states[parameter].steps += 1

    def _batches(
        self, group: Mapping[str, Any], name: str
    ) -> list[tuple[Rule, tuple[str, ...], list[Tensor]]]:
        """The parameters that one call can update together. All checks are made here."""
        alike: dict[tuple[int, DType, str], list[Tensor]] = defaultdict(list)
        for x in group["params"]:
            if x._grad is not None and x._requires_grad:
                x._writable(name)
                alike[self._states[x].steps + 1, x._spec.dtype, x._device].append(x)
        for _, dtype, _ in alike:
            if dtype.itemsize < 4:  # updates would round away, and Adam's squares underflow
                raise UnsupportedError(f"{name} cannot train {dtype}; use astype('float32')")
        return [(*self._rule(group, key[0]), tensors) for key, tensors in alike.items()]

    def _row(self, parameter: Tensor, names: tuple[str, ...]) -> list[Array]:
        assert parameter._grad is not None
        slots, data = self._states[parameter].slots, parameter._data
        for name in names:
            if name not in slots:
                slots[name] = np.zeros(data.shape, data.dtype)
            elif slots[name].dtype != data.dtype:  # the module has been converted since
                slots[name] = np.asarray(slots[name]).astype(data.dtype)
            slots[name] = place(slots[name], parameter._device)
        return [data, *[slots[name] for name in names], parameter._grad._data]

    def __repr__(self) -> str:
        groups = (
            ", ".join(
                f"{len(value)} tensors" if key == "params" else f"{key}={value!r}"
                for key, value in group.items()
            )
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"


add_habits(Optimizer, CHECKPOINT_HABITS)
