"""`cenote.quantize`: from a float `Model` and samples to an int8 one."""

from __future__ import annotations

import difflib
import fnmatch
import numbers
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from cenote.errors import ArgumentError, UnsupportedError
from cenote.frontends.onnx import OnnxSource
from cenote.frontends.onnx.export import export_open
from cenote.graph import Constant, Graph, Source
from cenote.quant.network import Key, Network
from cenote.quant.placement import is_layer
from cenote.quant.ranges import METHODS
from cenote.quant.recipe import Recipe
from cenote.quant.report import Fidelity, Report, best_time, describe_islands, describe_layers
from cenote.quant.samples import Samples
from cenote.quant.search import Search
from cenote.runtime.kept import opened
from cenote.runtime.model import Model, outputs_of, own_threads, planner_of
from cenote.spec import Spec

# One sample in this many is kept from calibration, for the report.
HELD_OUT_EVERY = 10
# A layer's noise is a mean over many elements, so a few samples settle it.
LAYER_SAMPLES = 8


class QuantizedModel(Model):
    """A `Model` that `cenote.quantize` made, with its `report`."""

    report: Report


def quantize(
    model: Model,
    samples: Iterable[Any],
    *,
    method: str = "outputs",
    equalize: bool = True,
    correct_bias: bool = True,
    exclude: str | Iterable[str] = (),
    max_drop: float | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
    validation: Iterable[Any] | None = None,
    metadata: Mapping[str, str] | None = None,
    progress: Callable[[str], object] | None = None,
) -> QuantizedModel:
    """The model in 8-bit integers. Print its `report` to see what that cost, and `save` it.

    `samples` yields input batches: arrays, or tuples or dicts of them for several inputs. It is
    read once. About 100 inputs like the real ones are enough. A tenth of them is kept from
    calibration for the report's figures, unless `validation` yields batches for that.

    The few ops that add the most noise for their work stay in float, and a result that is still
    unsound gives a warning. `max_drop` replaces that choice: it is the percentage of the samples,
    or of `validation`, whose top class may change. `metric(expected, found)` replaces the top
    class, there and in the report. It scores one sample's int8 outputs against its float ones,
    from 0 to 1. `exclude` names layers to leave in float, or their parents, or has wildcards.

    `method` sets each range: by its effect on the "outputs", or by "mse", "minmax", "percentile"
    or "entropy". `equalize` evens out the channels' ranges, and `correct_bias` rounds each layer's
    weights so that their errors cancel on the samples, and restores its result's mean and spread.

    `metadata` is text to add to the model's own, such as its labels.
    `progress` is called with a few words as each stage starts.
    """
    _check_arguments(model, method, max_drop, metric, metadata, progress)
    announce = progress or (lambda stage: None)
    with tempfile.TemporaryFile() as file:
        calibration = Samples(model, samples, file, "samples")
        if validation is None:
            held_out, calibration = calibration.partition(len(calibration) // HELD_OUT_EVERY)
        else:
            held_out = Samples(model, validation, file, "validation")
        network = Network(model, calibration.specs)
        excluded = _excluded(network, exclude)
        search = Search(network, calibration, method, equalize, correct_bias, metric, announce)
        notes = []
        if max_drop is None:
            recipe = search.sound(excluded)
        elif max_drop == 100:
            recipe = search.recipe(excluded)
        else:
            counted = calibration + held_out if validation is None else held_out
            recipe, drop = search.within(max_drop, excluded, counted)
            notes.append(f"for max_drop, the drop is {drop:.1f}% on {len(counted)} samples")
        announce("checking the result")
        translation = _Translation(network, recipe, metadata or {})
        source, fixed = _as_onnx(translation, calibration + held_out)
        judges = held_out or calibration
        layers = describe_layers(network, recipe, judges.partition(LAYER_SAMPLES)[0])
        small = QuantizedModel(source, model.device, own_threads(model), model.precision)
        pairs = ((outputs_of(model, x), outputs_of(small, x)) for x in judges)
        fidelity = Fidelity.of(pairs, metric)
        if metric is None and fidelity.agreement is not None and _has_steps(network.base):
            notes.append("each step has a top class; pass `metric` to count whole answers")
        first = next(iter(judges))
    planner_of(small).why_fixed = "; ".join(fixed)
    small.report = Report(
        layers=layers,
        calibrated=len(calibration),
        held_out=len(held_out),
        agreement=fidelity.agreement,
        snr=fidelity.snr,
        float_bytes=_size(opened(planner_of(model).source), network.base),
        int8_bytes=_size(source, network.base),
        float_seconds=best_time(lambda: model(*first)),
        int8_seconds=best_time(lambda: small(*first)),
        notes=(*notes, *describe_islands(source.graph(judges.specs)), *fixed),
        metric=fidelity.metric,
        warning=fidelity.complaint(max_drop),
    )
    if small.report.warning:
        warnings.warn(f"quantize: {small.report.warning}", stacklevel=2)
    return small


def _has_steps(graph: Graph) -> bool:
    y = graph.outputs[0]
    return y.ndim == 3 and min(y.shape[1:]) > 1


def _check_arguments(
    model: object,
    method: object,
    max_drop: object,
    metric: object,
    metadata: object,
    progress: object,
) -> None:
    if not isinstance(model, Model):
        raise ArgumentError(
            f"quantize: model is a {type(model).__name__}; pass what cenote.load or cenote.compile "
            "returns. cenote.quant.quantize takes arrays"
        )
    if not isinstance(method, str) or method not in METHODS:
        raise ArgumentError(f"quantize: method={method!r} is unknown; use one of {list(METHODS)}")
    is_number = isinstance(max_drop, numbers.Real) and not isinstance(max_drop, bool)
    if max_drop is not None and not (is_number and 0 <= max_drop <= 100):  # type: ignore[operator]
        raise ArgumentError(f"quantize: max_drop={max_drop!r}; use a percentage from 0 to 100")
    if metric is not None and not callable(metric):
        raise ArgumentError(
            f"quantize: metric={metric!r}; pass a function of the float and the int8 outputs"
        )
    is_text = isinstance(metadata, Mapping) and all(
        isinstance(part, str) for item in metadata.items() for part in item
    )
    if metadata is not None and not is_text:
        raise ArgumentError(f"quantize: metadata={metadata!r}; pass a dict of text to text")
    if progress and not callable(progress):
        raise ArgumentError(f"quantize: progress={progress!r}; pass a function, such as print")


def _excluded(network: Network, exclude: Any) -> dict[Key, str]:
    patterns = (
        list(exclude)
        if isinstance(exclude, Iterable) and not isinstance(exclude, str)
        else [exclude]
    )
    keys = [network.keys[y] for node in network.base.nodes for y in node.outputs]
    excluded = {}
    for pattern in patterns:
        if not isinstance(pattern, str):
            raise ArgumentError(f"quantize: exclude holds {pattern!r}; pass the names of layers")
        found = [
            key
            for key in keys
            if key.name == pattern
            or any(fnmatch.fnmatchcase(key.name, pattern + end) for end in ("", "[./]*"))
        ]
        if not found:
            layers = {node.name for node in network.base.nodes if is_layer(node)}
            near = difflib.get_close_matches(pattern, layers, 3, 0)
            raise ArgumentError(
                f"quantize: exclude={pattern!r} matches no layer; use names as a report "
                f"shows them, such as {', '.join(map(repr, near))}"
            )
        excluded.update(dict.fromkeys(found, "it is excluded by name"))
    return excluded


class _Translation:
    """The float model's source, with each of its graphs quantized."""

    example = None

    def __init__(self, network: Network, recipe: Recipe, metadata: Mapping[str, str]) -> None:
        self._network, self._recipe, source = network, recipe, network.source
        self.inputs, self.output_names = source.inputs, source.output_names
        self.metadata = {**source.metadata, **metadata}

    def graph(self, specs: Sequence[Spec]) -> Graph:
        return self._recipe.graph(self._network.graph(tuple(specs)))


def _as_onnx(translation: _Translation, samples: Samples) -> tuple[OnnxSource, list[str]]:
    """The model is its file from the start, so saving and loading cannot change it."""
    proto, arrays, reasons = export_open(translation, samples.specs)
    source = OnnxSource(proto.SerializeToString(), arrays)
    fixed = [f"in int8, {reason}" for reason in reasons]
    for group in samples.by_shape():
        if not all(port._fits(x.shape) for port, x in zip(source.inputs, group.specs, strict=True)):
            why = "; ".join(fixed) or "the network fixes it"
            raise UnsupportedError(
                f"quantize: the samples differ in size, but {why}; use samples of one size"
            )
    return source, fixed


def _size(source: Source, graph: Graph) -> int:
    """Bytes as a file, or for a compiled module those of its weights."""
    if isinstance(source, OnnxSource):
        return len(source.skeleton) + sum(array.nbytes for array in source.arrays)
    constants = {x.key: x for node in graph.nodes for x in node.inputs if isinstance(x, Constant)}
    return sum(x.spec.nbytes for x in constants.values())
