"""One network's plans on disk. They share its packed weights, which lie in files of their own."""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cenote.native import cache, processor
from cenote.native.image import Image
from cenote.native.pool import ALIGNMENT
from cenote.spec import BYTE, Array

# A smaller constant stays in each plan that reads it.
SHARED_FROM_BYTES = 1024


class _Place(NamedTuple):
    file: str
    offset: int
    nbytes: int
    digest: bytes


class _Saved(NamedTuple):
    image: Image
    """Without its constants."""
    constants: tuple[Array | _Place, ...]


class Store:
    """`identity` must determine the network and how it is compiled."""

    def __init__(self, *identity: object) -> None:
        self._start = cache.name_for(identity, processor.identity())
        self._files: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
        self._checked: weakref.WeakValueDictionary[_Place, Array] = weakref.WeakValueDictionary()

    def name(self, *words: object) -> str:
        """A plan's name. Those that begin with the same words begin alike."""
        return "-".join(
            [self._start, "plan", *(cache.digest([ascii(w).encode()]).hex() for w in words)]
        )

    def names(self, *words: object) -> list[str]:
        return cache.PLANS.names(self.name(*words))

    def load(self, name: str) -> Image | None:
        """None if it is absent, or any of it is damaged."""
        if (saved := cache.PLANS.read(name)) is None:
            return None
        constants = []
        for constant in saved.constants:
            if (array := self._at(constant) if isinstance(constant, _Place) else constant) is None:
                return None
            constants.append(array)
        image: Image = saved.image._replace(constants=tuple(constants))
        return image

    def _at(self, place: _Place) -> Array | None:
        if (array := self._checked.get(place)) is not None:
            return array
        if (whole := self._files.get(place.file)) is None:
            if (content := cache.PLANS.content(place.file)) is None:
                return None
            whole = self._files[place.file] = np.frombuffer(content, BYTE)
        array = whole[place.offset : place.offset + place.nbytes]
        if cache.digest([array]) != place.digest:
            return None
        self._checked[place] = array
        return array

    def save(self, name: str, image: Image) -> None:
        if not all(constant.flags.c_contiguous for constant in image.constants):
            return
        arrays = [constant.reshape(-1).view(BYTE) for constant in image.constants]
        digests = [cache.digest([x]) if len(x) >= SHARED_FROM_BYTES else None for x in arrays]
        wanted = {digest: x for digest, x in zip(digests, arrays, strict=True) if digest}
        places: dict[bytes, _Place] = {}
        for place in self._places_on_disk():
            if len(places) == len(wanted):
                break
            is_new = place.digest in wanted and place.digest not in places
            if is_new and self._at(place) is not None:
                places[place.digest] = place
        if missing := {digest: x for digest, x in wanted.items() if digest not in places}:
            file, offset = f"{self._start}-weights-{cache.digest(missing).hex()}", 0
            self._files.pop(file, None)
            if not cache.PLANS.put(file, list(cache.aligned(missing.values()))):
                return
            for digest, array in missing.items():
                places[digest] = _Place(file, offset, len(array), digest)
                offset += len(array) + -len(array) % ALIGNMENT
        constants = (places[d] if d else x for d, x in zip(digests, arrays, strict=True))
        cache.PLANS.write(name, _Saved(image._replace(constants=()), tuple(constants)))

    def _places_on_disk(self) -> Iterator[_Place]:
        for name in self.names():
            if (saved := cache.PLANS.read(name)) is not None:
                yield from (place for place in saved.constants if isinstance(place, _Place))
