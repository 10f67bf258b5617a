"""`cenote inspect`."""

import json
from pathlib import Path

import click

from cenote.cli import options, steps
from cenote.cli.examples import example_inputs, load_for_planning
from cenote.cli.output import print_table, visible


@click.command()
@options.model
@options.weights
@options.batch
@options.shapes
@options.as_json
@options.device
@options.threads
@options.precision
def inspect(
    name: str,
    weights: Path | None,
    batch: int | None,
    shapes: tuple[str, ...],
    as_json: bool,
    device: str,
    threads: int | None,
    precision: str,
) -> None:
    """Show a model's layers as they will run: shapes, work, kernels, and what was fused."""
    model = load_for_planning(name, weights, device, threads, precision)
    inputs = example_inputs(model, batch, shapes)
    plan = model.plan_for(*inputs)
    if as_json:
        facts = {
            "inputs": steps.input_shapes(model, inputs),
            "flops": plan.flops,
            "arena_bytes": plan.arena_bytes,
            "conditions": plan.conditions,
            "steps": [steps.as_record(step) for step in plan.steps],
        }
        print(json.dumps(facts))
    else:
        print(steps.describe_run(name, model, inputs), end="\n\n")
        rows = [[*steps.HEADER], *(steps.as_row(step, model) for step in plan.steps)]
        if in_stages := any(step.stage != 1 for step in plan.steps):
            stages = ["stage", *(str(step.stage or "") for step in plan.steps)]
            rows = [[stage, *row] for stage, row in zip(stages, rows, strict=True)]
        print_table(rows, {"MFLOP"})
        if conditions := plan.conditions:
            print("\nother sizes need no planning if:", *map(visible, conditions), sep="\n  ")
        print(
            f"\n{len(plan.steps)} steps, {plan.flops / 1e9:.3f} GFLOP, "
            f"{plan.arena_bytes / 1e6:.1f} MB of working memory"
        )
        if in_stages:
            print(
                f"{max(s.stage for s in plan.steps)} stages in this run; other data may take others"
            )
    steps.note_fallbacks(plan.steps, model)
