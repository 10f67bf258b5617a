"""Learning rates that change as training goes on."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from cenote.errors import ArgumentError
from cenote.optim.optimizer import CHECKPOINT_HABITS, Optimizer
from cenote.support.habits import add_habits
from cenote.tensor.numbers import real, whole


class Schedule:
    """Sets each group's "lr" from the number of calls to `step`. Subclasses define `rate`."""

    _remembered: tuple[str, ...] = ()  # the attributes that a checkpoint holds, beside the steps

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ArgumentError(
                f"{type(self).__name__}: optimizer is a {type(optimizer).__name__}; "
                "pass one from cenote.optim"
            )
        self.optimizer, self._steps = optimizer, 0
        self._set_rates()

    def rate(self, initial: float, step: int) -> float:
        """The learning rate after `step` steps, for a group whose own is `initial`."""
        raise NotImplementedError

    def step(self) -> None:
        """Move on by one step: call it after each batch, or after each epoch."""
        self._steps += 1
        self._set_rates()

    def get_last_lr(self) -> list[float]:
        """Each group's learning rate now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def _by_group(
        self, value: float | Sequence[float], name: str, optimizer: Optimizer
    ) -> list[float]:
        name, count = f"{type(self).__name__}: {name}", len(getattr(optimizer, "param_groups", "?"))
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise ArgumentError(f"{name}={value!r} does not fit; give one number, or {count}")
        return [real(number, name, 0) for number in values]

    def _choice(self, value: str, name: str, known: tuple[str, ...]) -> str:
        if value not in known:
            raise ArgumentError(
                f"{type(self).__name__}: {name}={value!r} is unknown; use one of {known}"
            )
        return value

    def _set_rates(self) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate(group.setdefault("initial_lr", group["lr"]), self._steps)


add_habits(Schedule, CHECKPOINT_HABITS)


class StepLR(Schedule):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = whole(step_size, "StepLR: step_size")
        self.gamma = real(gamma, "StepLR: gamma", 0)
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return initial * self.gamma ** (step // self.step_size)


class MultiStepLR(Schedule):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        steps = milestones if isinstance(milestones, Iterable) else [milestones]
        self.milestones = sorted(whole(step, "MultiStepLR: milestones", 0) for step in steps)
        self.gamma = real(gamma, "MultiStepLR: gamma", 0)
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        return initial * self.gamma ** sum(milestone <= step for milestone in self.milestones)


class CosineAnnealingLR(Schedule):
    """Half a cosine down to `eta_min` at step `T_max`, where the rate then stays.

    Over the first `warmup` of those steps, it rises in a straight line instead.
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup: int = 0
    ) -> None:
        self.warmup = whole(warmup, "CosineAnnealingLR: warmup", 0)
        self.T_max = whole(T_max, "CosineAnnealingLR: T_max", self.warmup + 1)
        self.eta_min = real(eta_min, "CosineAnnealingLR: eta_min", 0)
        super().__init__(optimizer)

    def rate(self, initial: float, step: int) -> float:
        if step < self.warmup:
            return initial * (step + 1) / (self.warmup + 1)
        progress = min((step - self.warmup) / (self.T_max - self.warmup), 1)
        return self.eta_min + (initial - self.eta_min) * (1 + math.cos(math.pi * progress)) / 2


class OneCycleLR(Schedule):
    """Up from `max_lr / div_factor` to `max_lr`, then far down (Smith and Topin, 2018).

    It takes a step after each batch. Momentum, or Adam's first beta, goes the opposite way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        name = "OneCycleLR"
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ArgumentError(f"{name}: give total_steps, or else epochs and steps_per_epoch")
            total_steps = whole(epochs, f"{name}: epochs") * whole(
                steps_per_epoch, f"{name}: steps_per_epoch"
            )
        self.total_steps = whole(total_steps, f"{name}: total_steps")
        self._is_linear = (
            self._choice(anneal_strategy, "anneal_strategy", ("cos", "linear")) != "cos"
        )
        start = 1 / real(div_factor, f"{name}: div_factor", 1e-30)
        end = start / real(final_div_factor, f"{name}: final_div_factor", 1e-30)
        peak = real(pct_start, f"{name}: pct_start", 0, 1) * self.total_steps - 1
        # Each corner's step, its part of `max_lr`, and how far momentum is up.
        back = [(2 * peak, start, 1.0)] * bool(three_phase)
        self._corners = [
            (0.0, start, 1.0),
            (peak, 1.0, 0.0),
            *back,
            (self.total_steps - 1, end, 1.0),
        ]
        self._peaks = self._by_group(max_lr, "max_lr", optimizer)
        self._lows = self._by_group(base_momentum, "base_momentum", optimizer)
        self._highs = self._by_group(max_momentum, "max_momentum", optimizer)
        self.cycle_momentum = bool(cycle_momentum)
        super().__init__(optimizer)

    def _levels(self, step: int) -> tuple[float, float]:
        if step > self.total_steps:
            raise ArgumentError(
                f"OneCycleLR: this is step {step} of total_steps={self.total_steps}; "
                "give the number of batches in the whole run"
            )
        phases = list(itertools.pairwise(self._corners))
        first, last = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        part = (step - first[0]) / (last[0] - first[0]) if last[0] != first[0] else 1
        part = part if self._is_linear else (1 - math.cos(math.pi * part)) / 2
        return first[1] + (last[1] - first[1]) * part, first[2] + (last[2] - first[2]) * part

    def rate(self, initial: float, step: int) -> float:
        """`initial` is the group's `max_lr`."""
        return initial * self._levels(step)[0]

    def _set_rates(self) -> None:
        up = self._levels(self._steps)[1]
        groups = self.optimizer.param_groups
        for group, peak, low, high in zip(
            groups, self._peaks, self._lows, self._highs, strict=False
        ):
            group["lr"], momentum = self.rate(peak, self._steps), low + (high - low) * up
            if self.cycle_momentum and "betas" in group:
                group["betas"] = (momentum, group["betas"][1])
            elif self.cycle_momentum:
                group["momentum"] = momentum


class ReduceLROnPlateau(Schedule):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps."""

    _remembered = ("best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        name = "ReduceLROnPlateau"
        self.mode = self._choice(mode, "mode", ("min", "max"))
        self.factor = real(factor, f"{name}: factor", 0, 1, below=True)
        self.patience = whole(patience, f"{name}: patience", 0)
        self.threshold = real(threshold, f"{name}: threshold", 0)
        self.threshold_mode = self._choice(threshold_mode, "threshold_mode", ("rel", "abs"))
        self.cooldown = whole(cooldown, f"{name}: cooldown", 0)
        self.min_lrs = self._by_group(min_lr, "min_lr", optimizer)
        self.eps = real(eps, f"{name}: eps", 0)
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0
        super().__init__(optimizer)

    def _is_better(self, value: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        if self.best is None:
            return sign * value > -math.inf
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return sign * value > sign * self.best + margin

    def step(self, metrics: Any = None) -> None:
        """Take the latest value of the metric, such as an epoch's validation loss."""
        try:
            value = float(metrics)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"ReduceLROnPlateau.step: {metrics=} is not one number; pass the validation loss"
            ) from None
        self._steps, self.num_bad_epochs = self._steps + 1, self.num_bad_epochs + 1
        if self._is_better(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            # A group that was added later has the last one's floor.
            floors = itertools.chain(self.min_lrs, itertools.repeat(self.min_lrs[-1]))
            for group, floor in zip(self.optimizer.param_groups, floors, strict=False):
                if group["lr"] - (lower := max(group["lr"] * self.factor, floor)) > self.eps:
                    group["lr"] = lower

    def _set_rates(self) -> None:
        """The rates follow from the metric, not from the number of steps."""
