"""From a feed by name to a model's inputs, and from its outputs to those asked for.

This is the one module here that imports the engine, and a session imports it only once it is made.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cenote.errors import ArgumentError
from cenote.loading import load
from cenote.onnxruntime.errors import Fail
from cenote.onnxruntime.options import RunOptions
from cenote.ports import Details, Port
from cenote.runtime.model import Model, outputs_of, planner_of
from cenote.runtime.stages import checkpoint


class Runner:
    def __init__(self, file: Path | bytes, threads: int) -> None:
        self.model = load(file, threads=threads)
        planner = planner_of(self.model)
        planner.plans_ahead = True  # an application's batch is however many files it was given
        source: Any = planner.source
        self._source = source
        self.details: Details = source.details
        self._inputs = self.model.inputs
        self._positions = {name: index for index, name in enumerate(self.model.output_names)}
        self._overriding: dict[frozenset[str], Model] = {}

    def run(
        self, names: Sequence[str] | None, feed: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        if options is not None:
            _stop_if_asked(options)
            token = checkpoint.set(functools.partial(_stop_if_asked, options))
            try:
                return self.run(names, feed, None)
            finally:
                checkpoint.reset(token)
        model, ports = self.model, self._inputs
        try:
            if len(feed) > len(ports):
                model = self._model_for(feed)
                ports = model.inputs
            inputs = [_as_input(feed[port.name], port) for port in ports]
        except KeyError:
            missing = [port.name for port in ports if port.name not in feed]
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            ) from None
        if not names:
            return list(outputs_of(model, inputs))
        try:
            wanted = [self._positions[name] for name in names]
        except KeyError:
            raise ArgumentError(
                f"Invalid output name in {names!r}; pass a list of {list(self._positions)}"
            ) from None
        outputs = outputs_of(model, inputs)
        return [outputs[position] for position in wanted]

    def _model_for(self, feed: Mapping[str, Any]) -> Model:
        """The model in which the initializers that are fed are inputs, and not constants."""
        more = frozenset(feed).difference(port.name for port in self._inputs)
        if more not in self._overriding:
            if unknown := more.difference(port.name for port in self.details.overridable):
                raise ArgumentError(
                    f"Invalid input name: {min(unknown)}; the model takes "
                    f"{[port.name for port in self._inputs]}"
                )
            source = self._source.overriding(more)
            self._overriding[more] = Model(source, threads=self.model.threads)
        return self._overriding[more]


def _stop_if_asked(options: RunOptions) -> None:
    if options.terminate:
        raise Fail.saying("Exiting due to terminate flag being set to true.")


def _as_input(value: Any, port: Port) -> Any:
    if type(value) is not np.ndarray:
        try:
            value = np.asarray(value, port.dtype if isinstance(value, list) else None)
        except (OverflowError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"input {port.name!r} cannot be read as {port.dtype.name} ({error}); pass an array"
            ) from error
    # ONNX Runtime takes an array of one element for a scalar, and applications rely on it.
    return value.reshape(()) if port.shape == () and value.size == 1 else value
