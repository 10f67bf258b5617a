"""From photos to class names, with any model that takes one image and gives one row of scores."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from cenote.chunked.threads import in_lanes
from cenote.errors import ArgumentError, FileError
from cenote.io.images import read_image
from cenote.io.labels import parse_labels
from cenote.runtime.model import Model, planner_of
from cenote.settings import get_threads
from cenote.spec import Array, Spec, is_float
from cenote.support.locks import Lock
from cenote.zoo.photos import ImageInput, imagenet_labels

if TYPE_CHECKING:
    from cenote.chunked.cluster import Cluster
    from cenote.graph import Savable

BATCH = 8

_compiling = Lock()


class Guess(NamedTuple):
    number: int
    label: str
    probability: float


Outcome: TypeAlias = list[Guess] | FileError


class Classifier:
    def __init__(
        self,
        source: Savable,
        labels: Sequence[str] | None = None,
        device: str = "cpu",
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        self._source, self._input = source, ImageInput(source)
        self._device, self._threads, self._precision = device, threads, precision
        if labels is None and "labels" in source.metadata:
            labels = parse_labels(source.metadata["labels"])
        self._labels = labels
        self._models: dict[int, Model] = {}

    def _model(self, threads: int) -> Model:
        """Compiled once the first photos are shrunk: a phone's takes 100 MB until then."""
        with _compiling:
            if threads not in self._models:
                self._models[threads] = Model(self._source, self._device, threads, self._precision)
        return self._models[threads]

    @property
    def guesses_preprocessing(self) -> bool:
        known = {"mean", "std"} <= self._source.metadata.keys()
        return not known and self._input.dtype != np.uint8

    def classify(self, photos: Sequence[Path], top: int) -> Iterator[Outcome]:
        """For each photo in turn, its best classes or why it cannot be read."""
        batches, threads = self._batches(photos), self._threads or get_threads()
        if threads == 1 or len(batches) < threads:
            for batch in batches:
                yield from self._classify(batch, top, threads)
            return
        # A batch to each thread: some decode while others compute, and none waits for another.
        one = functools.partial(self._classify, top=top, threads=1)
        with contextlib.closing(in_lanes(one, batches, threads, wait=False)) as results:
            yield from itertools.chain.from_iterable(results)

    def classify_on(
        self, cluster: Cluster, photos: Sequence[Path], top: int
    ) -> Iterator[tuple[Path, Outcome]]:
        """Each photo with its outcome, as they arrive. Workers read the photos themselves."""
        given = {photo.absolute(): photo for photo in photos}
        task = functools.partial(Classifier._classify, top=top, threads=self._threads or 1)
        suspects: list[Sequence[Path]] = []
        for batch, outcomes in cluster.map(task, self, self._batches(list(given))):
            if outcomes is None:
                suspects += ([photo] for photo in batch)
            else:
                yield from zip(map(given.__getitem__, batch), outcomes, strict=True)
        if not suspects:
            return
        # Or one photo that kills workers would keep the rest of its batch out, run after run.
        for (photo,), outcomes in cluster.map(task, self, suspects, singly=True):
            fatal = FileError(f"cannot classify {photo}: it kills workers; give them more memory")
            yield given[photo], outcomes[0] if outcomes else fatal

    def _batches(self, photos: Sequence[Path]) -> list[Sequence[Path]]:
        size = self._input.batch or BATCH
        return [photos[start : start + size] for start in range(0, len(photos), size)]

    def _classify(self, photos: Sequence[Path], top: int, threads: int) -> list[Outcome]:
        lanes = min(len(photos), threads)  # Pillow decodes and resizes without the GIL
        items = list(in_lanes(self._read, photos, lanes) if lanes > 1 else map(self._read, photos))
        rows = iter(self._scores([x for x in items if not isinstance(x, FileError)], threads))
        return [x if isinstance(x, FileError) else self._best(next(rows), top) for x in items]

    def _read(self, photo: Path) -> Array | FileError:
        try:
            return self._input.prepare(read_image(photo))
        except FileError as error:
            return error

    def _scores(self, images: list[Array], threads: int) -> list[Array]:
        """Each batch size costs a compilation, so a short batch is padded, or run one by one."""
        if not images:
            return []
        if self._input.batch is None and len(images) < BATCH:
            return [self._run([image], threads)[0] for image in images]
        padding = images[-1:] * ((self._input.batch or BATCH) - len(images))
        return list(self._run(images + padding, threads)[: len(images)])

    def _run(self, images: list[Array], threads: int) -> Array:
        model, batch = self._model(threads), np.stack(images)
        planner_of(model).prepare(threads, [Spec.of(batch)])
        outputs = model(batch)
        scores: Array = outputs[0] if isinstance(outputs, tuple) else outputs
        classes = max(scores.shape[1:], default=0)
        one_row_each = scores.shape[:1] == (len(images),) and scores.size == len(images) * classes
        if not classes or not one_row_each or not is_float(scores.dtype):
            raise ArgumentError(
                f"the model gives {scores.dtype.name} of shape {scores.shape}, not a row of class "
                "scores a photo; use a classifier, or `cenote run` for other models"
            )
        return scores.reshape(len(images), classes).astype(np.float64)

    def _best(self, scores: Array, top: int) -> list[Guess]:
        labels = _usual_labels(len(scores)) if self._labels is None else self._labels
        if len(labels) != len(scores):
            raise ArgumentError(
                f"there are {len(labels)} labels for the model's {len(scores)} classes; "
                "give one for each with --labels"
            )
        chances = _probabilities(scores)
        order = np.argsort(-chances, kind="stable")[:top].tolist()
        return [Guess(number, labels[number], float(chances[number])) for number in order]


@functools.cache
def _usual_labels(count: int) -> list[str]:
    if count in (1000, 1001):  # TensorFlow's ImageNet models put a background class first
        return ["background", *imagenet_labels()][-count:]
    return [f"class {number}" for number in range(count)]


def _probabilities(scores: Array) -> Array:
    """The softmax of logits or log-probabilities. Probabilities stay as they are."""
    if not scores.max() < np.inf or scores.max() == -np.inf:
        raise ArgumentError("the model's scores are not finite; check its weights for NaN")
    if len(scores) == 1:
        raise ArgumentError("the model gives one score a photo, not one a class; use `cenote run`")
    if scores.min() >= 0 and abs(scores.sum() - 1) < 5e-3:  # as near as float16 comes
        return scores
    weights: Array = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights
