"""`cenote train`."""

from __future__ import annotations

import dataclasses
import sys
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cenote.cli import options
from cenote.cli.output import note, print_table, progress, visible
from cenote.errors import ArgumentError

if TYPE_CHECKING:
    from cenote.jobs.train.run import Run, Score


@click.command()
@click.argument("folder", type=options.PATH, metavar="PHOTOS", help="Holds a subfolder a class.")
@click.option(
    "--output",
    "-o",
    required=True,
    type=options.PATH,
    metavar="FILE",
    help="The ONNX file to write.",
)
@click.option("--model", default="resnet18", help="The zoo model to start from.")
@options.weights
@click.option(
    "--epochs", type=click.IntRange(1), help="Passes over the photos.", show_default="3 to 15"
)
@click.option("--head-only", is_flag=True, help="Train only the last layer, which is quicker.")
@click.option("--int8", is_flag=True, help="Write the model in 8-bit integers.")
@click.option(
    "--size",
    type=click.IntRange(32, 2048),
    help="The side of the model's input.",
    show_default="the photos', from 64 to 224",
)
@click.option("--batch", type=click.IntRange(2), help="Photos a step.", show_default="16 or 32")
@click.option("--flip/--no-flip", default=True, help="Mirror half of the photos. Not for text.")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, help="For all that is random.")
@options.device
@options.threads
def train(
    folder: Path,
    output: Path,
    model: str,
    weights: Path | None,
    epochs: int | None,
    head_only: bool,
    int8: bool,
    size: int | None,
    batch: int | None,
    flip: bool,
    seed: int,
    device: str,
    threads: int | None,
) -> None:
    """Fine-tune a pretrained model on your photos. After a stop, the same command resumes."""
    from cenote.backends.devices import check_placement
    from cenote.jobs.train import recipe
    from cenote.jobs.train.photos import Photos
    from cenote.jobs.train.run import Run, checkpoint_for
    from cenote.settings import set_threads
    from cenote.support.files import require_writable
    from cenote.zoo.catalog import find

    if output.suffix.lower() != ".onnx":
        raise ArgumentError(f"--output {output} will be an ONNX file; end its name in .onnx")
    find(model)
    check_placement(device, threads)
    for path in (output, checkpoint := checkpoint_for(output)):
        require_writable(path)
    if threads is not None:
        set_threads(threads)
    warnings.filterwarnings("ignore", module="PIL")  # about odd tags in photos that read well
    photos = Photos(folder, seed, lambda error: note(f"skipping a photo: {visible(str(error))}"))
    count = len(photos.training)
    chosen = recipe.Recipe(
        model,
        epochs or recipe.usual_epochs(count),
        size or recipe.usual_size(photos.usual_side),
        batch or recipe.usual_batch(count),
        head_only,
        flip,
        seed,
    )
    run = Run(photos, chosen, weights or "pretrained", device)
    note(
        f"{len(photos.classes)} classes, {count} photos to train on and {len(photos.validation)} "
        f"to validate with; {model} at {chosen.size}×{chosen.size}"
    )
    if checkpoint.exists():
        run.resume(checkpoint)
        note(f"resuming after epoch {run.epoch}, from {checkpoint}")
    while run.epoch < chosen.epochs:
        _train_epoch(run, checkpoint)
    result, score = run.best_model(), run.best_score
    if int8:
        note("quantizing")
        score = run.score(result := run.quantized(result))
    result.save(output, labels=photos.classes, preprocessing=dataclasses.asdict(run.preprocessing))
    checkpoint.unlink()
    _print_score(photos.classes, score)
    in_float = f", in int8 (in float, {run.best_score.accuracy:.1%})" if int8 else ""
    print(f"\n{visible(str(output))} is epoch {run.best_epoch} of {chosen.epochs}{in_float}")


def _train_epoch(run: Run, checkpoint: Path) -> None:
    start = time.monotonic()
    with progress(run.recipe.steps(len(run.photos.training))) as advance:
        loss, score = run.train_epoch(advance)
    run.save(checkpoint)
    print(
        f"epoch {run.epoch} of {run.recipe.epochs}: loss {loss:.3f}, "
        f"validation accuracy {score.accuracy:.1%}, {time.monotonic() - start:.0f} s",
        file=sys.stderr,
    )


def _print_score(classes: list[str], score: Score) -> None:
    rows = [*zip(classes, score.right, score.photos, strict=True)]
    rows.append(("(all)", sum(score.right), sum(score.photos)))
    header = ["class", "right", "of", "accuracy"]
    cells = [
        [name, str(right), str(of), f"{right / of:.1%}" if of else "–"] for name, right, of in rows
    ]
    print_table([header, *cells], header[1:])
