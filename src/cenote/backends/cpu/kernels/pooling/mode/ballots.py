"""Who has a vote and who wins a tie, apart from how the votes are counted."""

from typing import NamedTuple

from cenote.backends.cpu.codegen import Pointer, Type, Val
from cenote.backends.cpu.kernel import KernelBuilder
from cenote.ops.pooling.mode import Ties

_NAN_KEYS = {32: 0x7FC << 20, 64: 0x7FF8 << 48}


class Election(NamedTuple):
    ties: Ties
    voteless: int
    """How many labels have no vote. The kernel finds them in its argument of this name."""
    order: tuple[int, ...]
    """The window's axes as an index has them, which may not be as they lie in memory."""


class Ballots:
    """Labels as integer *keys*, which are equal and ordered as the op has the labels."""

    def __init__(self, k: KernelBuilder, election: Election) -> None:
        self.k, self.election = k, election
        self._label = Type.of(k["x"].dtype)
        self.type = self._label._replace(kind="i") if self._label.kind == "f" else self._label
        self._voteless = [self.read(k["voteless"] + i) for i in range(election.voteless)]

    def read(self, cells: Pointer, lanes: int = 1) -> Val:
        labels = cells.load(lanes)
        if self._label.kind != "f":
            return labels
        bits = (labels + 0.0).bitcast(self.type)  # the sum turns -0 into 0
        return self.k.select(labels.is_nan(), _NAN_KEYS[self.type.bits], _mirrored(bits))

    def write(self, cells: Pointer, keys: Val) -> None:
        cells.store(_mirrored(keys).bitcast(self._label) if self._label.kind == "f" else keys)

    def valid(self, votes: Val, keys: Val) -> Val:
        """At most 0 for a label that has no vote."""
        for key in self._voteless:
            votes = self.k.select(keys.eq(key), self.k.minimum(votes, 0), votes)
        return votes

    def beats(self, votes: Val, keys: Val, most: Val, best: Val) -> Val:
        """Whether a label beats the `best` of those that came before it."""
        if self.election.ties == "first":
            return votes > most
        favoured = keys < best if self.election.ties == "smallest" else keys > best
        return (votes > most) | (votes.eq(most) & favoured)


def _mirrored(bits: Val) -> Val:
    """Negative floats' bits run backwards. This turns them around, and is its own inverse."""
    sign = bits.type.bits - 1
    return bits ^ ((bits >> sign) & ((1 << sign) - 1))
