"""The options of a session and of a run. Most tune what cenote does not have, and are only kept."""

import enum
from dataclasses import dataclass, field
from typing import NoReturn

from cenote.onnxruntime import errors


class ExecutionMode(enum.IntEnum):
    """Accepted; nodes run in order, each on all threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted; every pass always runs."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class OrtAllocatorType(enum.IntEnum):
    """Accepted."""

    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    """Accepted."""

    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


def _entry(entries: dict[str, str], key: str, owner: object) -> str:
    if key not in entries:
        raise RuntimeError(f"{type(owner).__name__} does not have configuration with key: {key}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    """`intra_op_num_threads` is the number of threads, where 0 is one for each usable CPU.

    With `optimized_model_filepath` a session saves its model there, as it is.
    """

    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        """Kept, to be read back."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        """What was added under this key."""
        return _entry(self._entries, key, self)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Have `get_inputs` and `get_outputs` give this size for that name."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Accepted; plans are made for the sizes that come."""

    def add_initializer(self, *arguments: object) -> NoReturn:
        """Refused, since ignoring it would change the results."""
        raise errors.NotImplemented.saying(
            "cenote takes weights from the model alone; put them into it, or list them among its "
            "inputs too and pass them to run"
        )

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str, /) -> NoReturn:
        """Refused."""
        raise errors.NotImplemented.saying(
            f"cenote cannot run the custom ops in {path}; export the model with standard ops"
        )


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate` refuses a run, and ends one that is in a loop."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        """Kept, to be read back."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        """What was added under this key."""
        return _entry(self._entries, key, self)
