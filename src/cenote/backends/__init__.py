"""The devices that run graphs, behind one protocol and one registry."""

from cenote.backends.devices import get_backend
from cenote.backends.protocol import Backend, Executable, Runnable, Step, WeightStore

__all__ = ["Backend", "Executable", "Runnable", "Step", "WeightStore", "get_backend"]
