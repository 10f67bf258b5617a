"""One run of fine-tuning, an epoch at a time, with all its state in one checkpoint."""

import copy
import dataclasses
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cenote import nn, optim
from cenote.compiling import module_source
from cenote.errors import ArgumentError, FileError
from cenote.jobs.train import recipe as defaults
from cenote.jobs.train.photos import Photos
from cenote.jobs.train.recipe import Recipe
from cenote.optim.checkpoint import load_checkpoint, save_checkpoint
from cenote.runtime.model import Model
from cenote.runtime.preprocessing import Preprocessing
from cenote.settings import get_threads
from cenote.spec import FLOAT32, Spec
from cenote.tensor.random import manual_seed
from cenote.zoo.catalog import find
from cenote.zoo.creation import create_described

CALIBRATION_PHOTOS = 200
_CHECKING_BATCH = 16


class Score(NamedTuple):
    """On the validation photos. The lists have an entry a class."""

    right: list[int]
    photos: list[int]
    loss: float

    @property
    def accuracy(self) -> float:
        return sum(self.right) / sum(self.photos)


def checkpoint_for(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


class Run:
    """`weights` is as in `zoo.create`."""

    def __init__(self, photos: Photos, recipe: Recipe, weights: str | Path, device: str) -> None:
        self.photos, self.recipe, self._device = photos, recipe, device
        manual_seed(recipe.seed)
        self.net, metadata = create_described(recipe.model, weights, len(photos.classes))
        usual = Preprocessing.from_metadata(metadata)
        self.preprocessing = dataclasses.replace(usual, input_size=(recipe.size, recipe.size))
        self._identity = {
            "photos": photos.fingerprint,
            **{f"--{key.replace('_', '-')}": value for key, value in recipe._asdict().items()},
            "--weights": weights if weights == "pretrained" else os.path.basename(weights),
        }
        self.epoch = self.best_epoch = 0
        self.best_score = Score([0], [1], math.inf)
        self._best = copy.deepcopy(self.net)
        self._both = nn.ModuleList([self.net, self._best])
        head = dict(self.net.named_modules())[find(recipe.model).head]
        self._forward = self._frozen_body(head) if recipe.head_only else self.net.train()
        self.net.to(device)
        own = set(map(id, head.parameters()))
        body = [] if recipe.head_only else [x for x in self.net.parameters() if id(x) not in own]
        groups = [
            {"params": list(head.parameters()), "lr": defaults.HEAD_RATE},
            *([{"params": body, "lr": defaults.BODY_RATE}] if body else []),
        ]
        self._optimizer = optim.AdamW(groups, weight_decay=defaults.WEIGHT_DECAY)
        steps = recipe.epochs * recipe.steps(len(photos.training))
        warmup = int(steps * defaults.WARMUP_SHARE)
        self._schedule = optim.CosineAnnealingLR(self._optimizer, steps, warmup=warmup)

    def _compiled(self, net: nn.Module, batch: int) -> Model:
        example = Spec((batch, self.recipe.size, self.recipe.size, 3), FLOAT32)
        return Model(module_source(net, [example]), self._device)

    def _frozen_body(self, head: nn.Module) -> Callable[[Any], Any]:
        """It stays in eval mode. If all of it comes before the head, it runs compiled."""
        self.net.freeze()
        head.unfreeze()
        if not isinstance(head, nn.Linear):
            return self.net
        body = copy.deepcopy(self.net, {id(head): nn.Identity()})
        features = self._compiled(body, self.recipe.batch)
        return lambda images: head(features(images))

    def resume(self, path: Path) -> None:
        fix = "repeat that run's command to finish it, or delete the file to start anew"
        try:
            extra = load_checkpoint(path, self._both, self._optimizer, self._schedule)
        except FileError as error:
            raise FileError(f"{path} is damaged, or from a run of another model; {fix}") from error
        for key, value in self._identity.items():
            if (saved := extra.get("identity", {}).get(key)) != value:
                what = "other photos" if key == "photos" else f"{key} {saved}, not {value}"
                raise FileError(f"{path} is from an unfinished run with {what}; {fix}")
        self.epoch, self.best_epoch = extra["epoch"], extra["best_epoch"]
        self.best_score = Score(*extra["best_score"])

    def save(self, path: Path) -> None:
        extra = {
            "identity": self._identity,
            "epoch": self.epoch,
            "best_epoch": self.best_epoch,
            "best_score": self.best_score,
        }
        save_checkpoint(path, self._both, self._optimizer, self._schedule, extra=extra)

    def train_epoch(self, advance: Callable[[], None]) -> tuple[float, Score]:
        """The mean training loss, and the score after it. `advance` is called after each step."""
        recipe, losses = self.recipe, []
        options = recipe.batch, self.preprocessing, recipe.flip, get_threads()
        for images, labels in self.photos.shuffled(self.epoch, *options):
            self._optimizer.zero_grad()
            loss = nn.cross_entropy(
                self._forward(images), labels, label_smoothing=defaults.SMOOTHING
            )
            loss.backward()
            self._optimizer.step()
            self._schedule.step()
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise ArgumentError("the loss is not finite; check the starting weights for NaN")
            advance()
        self.epoch += 1
        score, best = self.score(self._compiled(self.net, _CHECKING_BATCH)), self.best_score
        if (score.accuracy, -score.loss) > (best.accuracy, -best.loss):
            self.best_epoch, self.best_score = self.epoch, score
            self._best.load_state_dict(self.net.state_dict())
        return float(np.mean(losses)), score

    def score(self, model: Model) -> Score:
        counts, loss = np.zeros((2, len(self.photos.classes)), np.int64), 0.0
        options = _CHECKING_BATCH, self.preprocessing, get_threads()
        for images, labels in self.photos.plain(self.photos.validation, *options):
            if len(labels):  # a short batch is filled up, which is quicker than a second plan
                filled = np.resize(images, (_CHECKING_BATCH, *images.shape[1:]))
                logits = model(filled)[: len(labels)]
                np.add.at(counts[0], labels, logits.argmax(1) == labels)
                np.add.at(counts[1], labels, 1)
                loss += nn.cross_entropy(logits, labels, reduction="sum").item()
        if not counts.any():
            raise FileError("no validation photo can be read any more; check their disk")
        return Score(counts[0].tolist(), counts[1].tolist(), loss / int(counts[1].sum()))

    def best_model(self) -> Model:
        return self._compiled(self._best, 1)

    def quantized(self, model: Model) -> Model:
        from cenote.quant.flow import quantize

        random = np.random.default_rng(self.recipe.seed)
        chosen = random.permutation(self.photos.training)[:CALIBRATION_PHOTOS]
        batches = self.photos.plain(chosen, 1, self.preprocessing, get_threads())
        return quantize(model, (images for images, _ in batches if len(images)))
