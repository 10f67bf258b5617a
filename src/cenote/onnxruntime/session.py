"""`InferenceSession`, over a `Model`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cenote.errors import CenoteError
from cenote.onnxruntime.environment import PROVIDER
from cenote.onnxruntime.errors import NoSuchFile, Status, status_of
from cenote.onnxruntime.options import RunOptions, SessionOptions
from cenote.onnxruntime.values import IOBinding, OrtValue, type_name
from cenote.settings import MAX_THREADS, threads_despite_openmp
from cenote.support.importing import import_in_turn

if TYPE_CHECKING:
    from cenote.ports import Port


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A size is a number, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a file says about itself."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model from a path or from bytes. It is compiled once, and then found in the cache."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'; pass a path")
        given = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        if isinstance(given, Path) and not os.path.exists(given):
            raise NoSuchFile.saying(f"Load model from {given} failed. File doesn't exist")
        if sess_options and not hasattr(sess_options, "intra_op_num_threads"):
            raise TypeError(
                f"sess_options is a {type(sess_options).__name__}; pass a SessionOptions, "
                "and any providers as providers="
            )
        _check_providers(providers)
        self._sess_options = options = sess_options or SessionOptions()
        threads = min(max(options.intra_op_num_threads, 0), MAX_THREADS)
        # Applications look for these four.
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        self._model_path = os.fspath(given) if isinstance(given, Path) else None
        self._model_bytes = None if isinstance(given, Path) else given
        try:
            # ONNX Runtime ignores OMP_NUM_THREADS, which ultralytics sets to 1 as it is imported.
            threads = threads or threads_despite_openmp()
            self._runner = import_in_turn("cenote.onnxruntime.running").Runner(given, threads)
            if options.optimized_model_filepath:
                self._runner.model.save(options.optimized_model_filepath)
        except CenoteError as error:
            raise status_of(error) from error

    def _arguments(self, ports: Sequence[Port]) -> list[NodeArg]:
        sizes: dict[int | str, int | None] = {"?": None}
        sizes.update(getattr(self._sess_options, "_sizes", {}))
        sequences = self._runner.details.sequences
        return [
            NodeArg(
                name,
                f"seq({type_name(dtype)})" if name in sequences else type_name(dtype),
                [sizes.get(size, size) for size in shape or ()],
            )
            for name, shape, dtype in ports
        ]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return self._arguments(self._runner.model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, as the file declares them. Shapes that it leaves out are worked out."""
        return self._arguments(self._runner.model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a value in the file, and that a run may be given."""
        return self._arguments(self._runner.details.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about itself."""
        about = self._runner.details.about
        return ModelMetadata(**about, custom_metadata_map=dict(self._runner.model.metadata))

    # Private there, but applications read them.
    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _model_meta = property(get_modelmeta)

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The CPU's alone."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's, which has none."""
        return {PROVIDER: {}}

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """Warn of any but the CPU's."""
        _check_providers(providers)

    def disable_fallback(self) -> None:
        """Accepted; there is only one provider."""

    def enable_fallback(self) -> None:
        """Accepted; there is only one provider."""

    def end_profiling(self) -> str:
        """No file's name: `cenote bench` times a model's layers."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        """Always 0."""
        return 0

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """These outputs, or all if none is named, from arrays, nested lists or `OrtValue`s."""
        try:
            results: list[Any] = self._runner.run(output_names, input_feed, run_options)
        except CenoteError as error:
            if isinstance(error, Status):
                raise
            raise status_of(error) from error
        return results

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run in another thread, and there call `callback(results, user_data, error or "")`."""

        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As `run`, with `OrtValue`s for results."""
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        """A new binding, with nothing bound."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Run on the inputs that are bound, for the outputs that are."""
        iobinding._run(run_options)


def _check_providers(providers: Any) -> None:
    """A malformed list is no error: ONNX Runtime falls back to the CPU then, too."""
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if provider and isinstance(provider, tuple | list) else provider
        if name != PROVIDER:
            warnings.warn(
                f"Specified provider {name!r} is not in available provider names. "
                f"Available providers: {PROVIDER!r}",
                stacklevel=3,
            )
