"""What an application asks before it makes a session."""

import cenote

VERSION = "1.32.0"  # of ONNX Runtime, whose interface this follows; applications compare it
PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    """The CPU's alone."""
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """The CPU's alone."""
    return [PROVIDER]


def get_device() -> str:
    """Always "CPU"."""
    return "CPU"


def get_version_string() -> str:
    """The version of ONNX Runtime whose interface this follows."""
    return VERSION


def get_build_info() -> str:
    """Which cenote this is."""
    return f"cenote {cenote.__version__}"


def set_default_logger_severity(severity: int, /) -> None:
    """Accepted; cenote keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Accepted; cenote keeps no log."""


def set_seed(seed: int, /) -> None:
    """Accepted; a random op repeats its numbers only if it has a `seed` of its own."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """Accepted; all sessions share one pool, of which each uses as many threads as it asks for."""


def disable_telemetry_events() -> None:
    """Accepted; cenote sends nothing anywhere."""


def enable_telemetry_events() -> None:
    """Accepted; cenote sends nothing anywhere."""


def preload_dlls(*libraries: object, **options: object) -> None:
    """Accepted; cenote needs no libraries of CUDA's."""
