"""`cenote quantize`."""

import dataclasses
import json
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from cenote.cli import options
from cenote.cli.output import note
from cenote.errors import ArgumentError


@click.command()
@options.model
@click.option(
    "--samples",
    required=True,
    type=options.PATH,
    metavar="FOLDER",
    help="About 100 photos like the real ones, or .npy or .npz files of input batches.",
)
@click.option(
    "--output",
    "-o",
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="The ONNX file to write.",
)
@options.weights
@click.option("--labels", type=options.READABLE, metavar="FILE", help="Class names, one a line.")
@click.option(
    "--metadata",
    "entries",
    multiple=True,
    metavar="KEY=VALUE",
    help="Text for the file, such as mean=0.5 or std=0.5 for its photos. Repeatable.",
)
@click.option(
    "--method", default="outputs", help="For ranges: outputs, mse, minmax, percentile or entropy."
)
@click.option("--equalize/--no-equalize", default=True, help="Even out the channels' ranges.")
@click.option(
    "--correct-bias/--no-correct-bias", default=True, help="Fit each layer to the samples."
)
@click.option(
    "--exclude", multiple=True, metavar="LAYER", help="A layer to leave in float. Repeatable."
)
@click.option(
    "--max-drop",
    type=float,
    metavar="PERCENT",
    help="Leave the noisiest layers in float until at most this many top classes change.",
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=500,
    help="Read at most this many files, evenly spread.",
)
@options.as_json
@options.device
@options.threads
def quantize(
    name: str,
    samples: Path,
    output: Path,
    weights: Path | None,
    labels: Path | None,
    entries: tuple[str, ...],
    method: str,
    equalize: bool,
    correct_bias: bool,
    exclude: tuple[str, ...],
    max_drop: float | None,
    limit: int,
    as_json: bool,
    device: str,
    threads: int | None,
) -> None:
    """Turn a model into 8-bit integers, and report what that cost."""
    from cenote.backends.devices import check_placement
    from cenote.io.labels import read_labels
    from cenote.jobs import quantize as files
    from cenote.loading import names_a_file, read_source
    from cenote.quant.flow import quantize
    from cenote.runtime.model import Model
    from cenote.support.files import require_writable

    _refuse_overwriting(output, name, weights, samples)
    require_writable(output)
    check_placement(device, threads)
    metadata, names = _parse_entries(entries), read_labels(labels) if labels else None
    found = files.find_samples(samples)
    if len(found) > limit:
        note(f"using {limit} of the {len(found)} files in {samples}; --limit sets how many")
    source = files.described(read_source(name, weights or "pretrained"), metadata)
    model = Model(source, device, threads)
    if not files.holds_arrays(found[0]):
        metadata = files.photo_metadata(model, names, from_zoo=not names_a_file(name))
        if guessed := sorted({"mean", "std"} & metadata.keys() - model.metadata.keys()):
            note(
                f"{name} has no {' and '.join(map(repr, guessed))} in its metadata; using "
                f"ImageNet's. --metadata {guessed[0]}=… gives another"
            )
    elif names is not None:
        metadata["labels"] = json.dumps(names)
    warnings.filterwarnings("ignore", module="PIL")  # about odd tags in photos that read well
    small = quantize(
        model,
        files.read_samples(files.at_most(limit, found), model, _skip),
        method=method,
        equalize=equalize,
        correct_bias=correct_bias,
        exclude=exclude,
        max_drop=max_drop,
        metadata=metadata,
        progress=note if sys.stderr.isatty() else None,
    )
    small.save(output)
    if as_json:
        layers = [_without_infinities(layer._asdict()) for layer in small.report.layers]
        print(
            json.dumps(_without_infinities(dataclasses.asdict(small.report)) | {"layers": layers})
        )
    else:
        print(small.report)


def _skip(error: Exception) -> None:
    note(f"leaving a photo out: {error}")


def _refuse_overwriting(output: Path, *inputs: str | Path | None) -> None:
    for path in inputs:
        if path and all(map(os.path.isfile, (path, output))) and os.path.samefile(path, output):
            raise ArgumentError(
                f"--output {output} is an input too, and quantizing cannot be undone; "
                "choose another name"
            )


def _parse_entries(entries: tuple[str, ...]) -> dict[str, str]:
    for entry in entries:
        if entry.find("=") < 1:
            raise ArgumentError(f"--metadata {entry} is no KEY=VALUE; write it like mean=0.5")
    return {key: value for key, _, value in (entry.partition("=") for entry in entries)}


def _without_infinities(record: dict[str, Any]) -> dict[str, Any]:
    """JSON has none, and a result with no noise has an infinite signal-to-noise ratio."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }
