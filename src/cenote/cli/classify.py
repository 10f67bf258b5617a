"""`cenote classify`."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenote.cli import options
from cenote.cli.output import note, progress, report, visible
from cenote.errors import ArgumentError, FileError
from cenote.jobs.results import Results, Top, as_json_line, check_name, fingerprint, open_results

if TYPE_CHECKING:
    from cenote.jobs.classify import Classifier, Outcome


@click.command()
@click.argument(
    "paths", nargs=-1, type=options.PATH, metavar="PHOTO|FOLDER", help="What to classify."
)
@click.option("--sample", is_flag=True, help="Classify the photo of a cat that comes with cenote.")
@click.option("--model", default="resnet18", help="A zoo name or an ONNX file.")
@options.weights
@click.option("--labels", type=options.READABLE, metavar="FILE", help="Class names, one a line.")
@click.option("--top", type=click.IntRange(1), default=5, help="How many classes to show.")
@options.as_json
@click.option(
    "--output",
    "-o",
    type=options.PATH,
    metavar="FILE",
    help="Add the results to a .jsonl or .csv file, skipping photos that it has.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@options.device
@options.threads
@options.precision
def classify(
    paths: tuple[Path, ...],
    sample: bool,
    model: str,
    weights: Path | None,
    labels: Path | None,
    top: int,
    as_json: bool,
    output: Path | None,
    scheduler: str | None,
    device: str,
    threads: int | None,
    precision: str,
) -> None:
    """Name what is in photos."""
    from cenote.backends.devices import check_placement
    from cenote.io.labels import read_labels
    from cenote.jobs.classify import Classifier
    from cenote.loading import names_a_file, read_source
    from cenote.zoo.photos import SAMPLE_PHOTO

    if not paths and not sample:
        raise ArgumentError("no photos were given; name photos or folders, or try --sample")
    if output:
        check_name(output)
    photos, complete = _gather([*[SAMPLE_PHOTO] * sample, *paths])
    if not photos:
        raise SystemExit(1)
    names = read_labels(labels) if labels else None
    is_here = scheduler is None  # workers have their own devices
    check_placement(device if is_here else "cpu", threads, precision if is_here else "float32")
    classifier = Classifier(
        read_source(model, weights or "pretrained", device), names, device, threads, precision
    )
    if classifier.guesses_preprocessing:
        note(f"{model} has no 'mean' and 'std' in its metadata; using ImageNet's")
    warnings.filterwarnings("ignore", module="PIL")  # about odd tags in photos that read well
    with contextlib.ExitStack() as stack:
        emit: Callable[[Path, Top], None] = _print_json if as_json else _print_text
        if output:
            word, file = ("onnx", model) if names_a_file(model) else (model, weights)
            name = fingerprint(word, file, names, top)
            results = stack.enter_context(open_results(output, name))
            photos, emit = _remaining(photos, results), results.add
        outcomes = _outcomes(classifier, photos, top, scheduler)
        advance = stack.enter_context(progress(len(photos)))
        for photo, outcome in stack.enter_context(contextlib.closing(outcomes)):
            if isinstance(outcome, FileError):
                report(visible(str(outcome)))
                complete = False
            else:
                emit(photo, outcome)
            advance()
    if not complete:
        raise SystemExit(1)


def _outcomes(
    classifier: Classifier, photos: list[Path], top: int, scheduler: str | None
) -> Generator[tuple[Path, Outcome], None, None]:
    if scheduler is None or not photos:
        yield from zip(photos, classifier.classify(photos, top), strict=True)
        return
    from cenote.chunked.cluster import connect

    with connect(scheduler) as cluster:
        if not cluster.threads():
            note(f"{scheduler} has no workers yet; waiting for `dask worker {scheduler}`")
        yield from classifier.classify_on(cluster, photos, top)


def _gather(paths: list[Path]) -> tuple[list[Path], bool]:
    """The photos, and whether every path had some."""
    from cenote.io.images import find_photos

    photos, complete = [], True
    for path in paths:
        try:
            photos += find_photos(path)
        except FileError as error:
            report(visible(str(error)))
            complete = False
    return photos, complete


def _remaining(photos: list[Path], results: Results) -> list[Path]:
    distinct = {os.path.abspath(photo): photo for photo in photos}.values()
    remaining = [photo for photo in distinct if photo not in results]
    for photo in remaining:
        results.require_same_folder(photo)
    if skipped := len(distinct) - len(remaining):
        note(f"{skipped} of {len(distinct)} photos are in the results already")
    return remaining


def _print_json(photo: Path, guesses: Top) -> None:
    print(as_json_line(photo, guesses))


def _print_text(photo: Path, guesses: Top) -> None:
    lines = [str(photo), *(f"  {chance:6.1%}  {label}" for _, label, chance in guesses)]
    print("\n".join(map(visible, lines)))
