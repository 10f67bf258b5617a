"""`cenote bench`."""

from __future__ import annotations

import functools
import itertools
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenote.cli import options, steps
from cenote.cli.examples import example_inputs, has_ranges, input_stream, load_for_planning
from cenote.cli.output import print_table

if TYPE_CHECKING:
    from cenote.backends import Step
    from cenote.jobs.ceilings import Ceilings
    from cenote.runtime.model import Model
    from cenote.spec import Array

_SECONDS = 1.0
_FEWEST_RUNS = 5
_MOST_PROFILED_RUNS = 50
_NEW_SIZES = 40


@click.command()
@options.model
@options.weights
@options.batch
@options.shapes
@click.option(
    "--runs", type=click.IntRange(1), help="How many runs to time.", show_default="a second's"
)
@options.as_json
@options.device
@options.threads
@options.precision
def bench(
    name: str,
    weights: Path | None,
    batch: int | None,
    shapes: tuple[str, ...],
    runs: int | None,
    as_json: bool,
    device: str,
    threads: int | None,
    precision: str,
) -> None:
    """Time a model, whole and layer by layer."""
    import statistics

    model = load_for_planning(name, weights, device, threads, precision)
    if has_ranges(model, shapes):
        stream = itertools.islice(input_stream(model, batch, shapes), 1 + (runs or _NEW_SIZES))
        _report_stream(name, model, stream, as_json)
        return
    inputs = example_inputs(model, batch, shapes)
    plan = model.plan_for(*inputs)
    times = _time_calls(lambda: model(*inputs), runs)
    median = statistics.median(times)
    profile = plan.profile(*inputs, repeat=min(len(times), _MOST_PROFILED_RUNS))
    layers = list(zip(profile.steps, profile.seconds, strict=True))
    ceilings = _measure_ceilings(model, profile.steps, plan.arena_bytes)
    if as_json:
        facts = {
            "inputs": steps.input_shapes(model, inputs),
            "device": model.device,
            "threads": model.threads,
            "runs": len(times),
            "seconds": {"median": median, "min": min(times), "max": max(times)},
            "limits": ceilings and ceilings._asdict(),
            "steps": [steps.as_record(step) | {"seconds": seconds} for step, seconds in layers],
        }
        print(json.dumps(facts))
    else:
        print(steps.describe_run(name, model, inputs), end="\n\n")
        _print_layers(layers, model, ceilings)
        print(
            f"\nlatency {median * 1e3:.3f} ms, the median of {len(times)} runs "
            f"({min(times) * 1e3:.3f} to {max(times) * 1e3:.3f})"
        )
    steps.note_fallbacks(profile.steps, model)


def _report_stream(name: str, model: Model, stream: Iterable[list[Array]], as_json: bool) -> None:
    """Each size is called twice: the difference is what it cost to be new."""
    calls = []
    for inputs in stream:
        new, again = (_time_call(functools.partial(model, *inputs)) for _ in range(2))
        calls.append((steps.input_shapes(model, inputs), new, again))
    if as_json:
        records = [dict(zip(("inputs", "new", "again"), call, strict=True)) for call in calls]
        print(json.dumps({"device": model.device, "threads": model.threads, "calls": records}))
        return
    print(steps.describe_model(name, model), end="\n\n")
    rows = [
        [f"{new * 1e3:.3f}", f"{again * 1e3:.3f}", ", ".join(map(str, shapes.values()))]
        for shapes, new, again in calls
    ]
    print_table([["new ms", "again ms", "inputs"], *rows], {"new ms", "again ms"})
    if later := [seconds for _, *seconds in calls[1:]]:
        new, again = (sum(column) / len(later) * 1e3 for column in zip(*later, strict=True))
        print(
            f"\nafter the first, {len(later)} new sizes took {new:.3f} ms each, "
            f"and {again:.3f} ms when called again"
        )


def _measure_ceilings(model: Model, layers: Sequence[Step], arena_bytes: int) -> Ceilings | None:
    if model.device != "cpu":
        return None
    from cenote.jobs.ceilings import measure

    return measure(model.threads, arena_bytes + sum(step.weight_bytes for step in layers))


def _print_layers(
    layers: Sequence[tuple[Step, float]], model: Model, ceilings: Ceilings | None
) -> None:
    figures = ["ms", "share", "GFLOP/s", "GB/s", *["of limit"] * bool(ceilings)]
    rows, total = [[*figures, *steps.HEADER]], sum(seconds for _, seconds in layers) or 1
    for step, seconds in layers:
        cells = [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}"]
        if seconds and step.kernel != "view":
            cells += [f"{work / seconds / 1e9:.0f}" for work in (step.flops, step.nbytes)]
            cells += [f"{ceilings.least_seconds(step) / seconds:.0%}"] if ceilings else []
        rows.append([*cells, *[""] * (len(figures) - len(cells)), *steps.as_row(step, model)])
    print_table(rows, {*figures, "MFLOP"})
    if ceilings:
        rates = ", ".join(f"{rate / 1e9:.0f} in {of}" for of, rate in ceilings.operations.items())
        print(f"\nthis machine's limits in GFLOP/s: {rates}")
        print(
            f"in GB/s read: {ceilings.cache_bytes / 1e9:.0f} from the cores' caches, "
            f"{ceilings.memory_bytes / 1e9:.0f} over this model's memory"
        )


def _time_calls(call: Callable[[], object], runs: int | None) -> list[float]:
    call()  # compiles, and touches the memory
    times: list[float] = []
    deadline = time.perf_counter() + (0 if runs else _SECONDS)
    while len(times) < (runs or _FEWEST_RUNS) or time.perf_counter() < deadline:
        times.append(_time_call(call))
    return times


def _time_call(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start
