"""An array in a device's buffer."""

from __future__ import annotations

from typing import Any

import numpy as np

from cenote.backends.devices import place
from cenote.backends.gpu.device import Device
from cenote.backends.gpu.memory import Block
from cenote.backends.resident import Resident
from cenote.spec import Array, Shape, Spec


class DeviceArray(Resident):
    def __init__(self, spec: Spec, owner: Device, block: Block) -> None:
        super().__init__(spec, owner.name)
        self.owner, self.block = owner, block

    @classmethod
    def of(cls, values: Array | DeviceArray, owner: Device) -> DeviceArray:
        spec = Spec(values.shape, values.dtype)
        owner.require_room(spec.nbytes)
        with owner:
            array = cls(spec, owner, owner.pool.take(spec.nbytes))
        array.write(values)
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        """So that what holds one, such as an optimizer, can be pickled and copied."""
        return place, (self.read(), self.device)

    def reshape(self, shape: Shape | int) -> DeviceArray:
        sizes = (self.spec.size,) if isinstance(shape, int) else shape
        return DeviceArray(Spec(sizes, self.dtype), self.owner, self.block)

    def copy(self) -> DeviceArray:
        return self.of(self, self.owner)

    def read(self) -> Array:
        array = np.empty(*self.spec)
        with self.owner:
            self.owner.read([(self.block, array)])
        return array

    def write(self, values: Array | Resident) -> None:
        if isinstance(values, DeviceArray) and values.owner is self.owner:
            with self.owner:
                self.owner.copy(values.block, self.block, self.spec.nbytes)
            return
        array = np.asarray(values)
        with self.owner:
            self.owner.upload(array, self.block)
