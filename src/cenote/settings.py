"""Process-wide choices: how many threads to use, and where compiled kernels are kept."""

import functools
import math
import numbers
import os
from pathlib import Path

from cenote import host
from cenote.errors import ArgumentError

MAX_THREADS = 256
PLAN_CACHE_MB = 4096

_chosen_threads: int | None = None


def set_threads(threads: int | None) -> None:
    """Set how many threads the CPU backend uses; `None` restores the default.

    The default is `CENOTE_THREADS`, else `OMP_NUM_THREADS`, else the number of CPUs that the
    affinity mask and the cgroup quota allow, less a Mac's efficiency cores. A model given its own
    `threads=` keeps it.
    """
    global _chosen_threads
    _chosen_threads = None if threads is None else check_threads(threads)
    default_threads.cache_clear()


def get_threads() -> int:
    """The number of threads that the CPU backend uses when a call does not say."""
    return _chosen_threads or default_threads()


def check_threads(threads: object, name: str = "threads") -> int:
    whole = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
    count = int(str(threads)) if whole else 0
    if not 1 <= count <= MAX_THREADS:
        raise ArgumentError(f"{name}={threads!r}: use a whole number from 1 to {MAX_THREADS}")
    return count


def threads_despite_openmp() -> int:
    """`get_threads`, as if `OMP_NUM_THREADS` were not set."""
    return _chosen_threads or _threads_from_variable() or min(usable_cpus(), MAX_THREADS)


def _threads_from_variable() -> int | None:
    if text := os.environ.get("CENOTE_THREADS", "").strip():
        return check_threads(int(text) if text.isdecimal() else text, "CENOTE_THREADS")
    return None


@functools.cache
def default_threads() -> int:
    if threads := _threads_from_variable():
        return threads
    # OpenMP allows a list, one count a nesting level. It is not ours, so we don't complain.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    wanted = int(outermost) if outermost.isdecimal() else 0
    return min(wanted or MAX_THREADS, usable_cpus(), MAX_THREADS)


def usable_cpus() -> int:
    """The least of the machine's fast CPUs, the affinity mask and the cgroup quota."""
    count = max((os.cpu_count() or 1) - host.efficiency_cpus(), 1)
    if affinity := getattr(os, "sched_getaffinity", None):
        count = min(count, len(affinity(0)))
    return min(count, cgroup_quota() or count)


def _cgroups(root: Path, controller: str) -> set[Path]:
    """The folders of this process's cgroup and its ancestors, in either version."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / controller}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            folders.update(mount / controllers / part for part in (path, *path.parents))
    return folders


def cgroup_memory(root: Path = Path("/")) -> int | None:
    """The tightest limit on this process's memory, in bytes."""
    names = ("memory.max", "memory.limit_in_bytes")
    texts = (_read(folder / name).strip() for folder in _cgroups(root, "memory") for name in names)
    return min((int(text) for text in texts if text.isdecimal()), default=None)


def cgroup_quota(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on this process, in whole CPUs."""
    quotas = []
    for folder in _cgroups(root, "cpu"):
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        fields = (_read(folder / "cpu.max") or version_1).split()
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def cache_folder() -> Path:
    """`CENOTE_CACHE_DIR`, or the user's own cache folder."""
    if chosen := os.environ.get("CENOTE_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("cenote", appauthor=False)


def plan_cache_bytes() -> int:
    """The most that saved plans may take on disk: `CENOTE_PLAN_CACHE_MB`. With 0, none is kept."""
    text = os.environ.get("CENOTE_PLAN_CACHE_MB", "").strip() or str(PLAN_CACHE_MB)
    if not text.isdecimal():
        raise ArgumentError(
            f"CENOTE_PLAN_CACHE_MB={text!r}: use a whole number of MiB, or 0 to keep no plans"
        )
    return int(text) << 20


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=default_threads.cache_clear)  # a child may be confined
