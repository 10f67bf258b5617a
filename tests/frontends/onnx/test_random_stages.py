"""Random nests of counts, branches and loops, against ONNX Runtime.

They test where the cuts fall and what crosses them, so they run on the reference.
"""

import itertools
import random
import re

import numpy as np
import pytest

from cenote.frontends.onnx import read
from cenote.runtime.model import Model
from tests.frontends.onnx.building import assert_same, model_of, noise, run_in_peer

# Each makes the vector Y from the vectors A to E. T, U and V are its own, and P and Q are bodies.
PIECES = (
    "Y = Neg(A)",
    "Y = Identity(A)",
    "Y = Identity(w)",
    "T = ReduceSum(B) U = Tanh(T) Y = Add(A, U)",
    "Y = Concat<axis = 0>(A, B)",
    "Y = Concat<axis = 0>(A, B, C, D, E)",
    "T = Greater(A, least) Y = Compress(A, T)",
    "T = Less(A, least) U = NonZero(T) V = Squeeze(U, zero) Y = Gather(A, V)",
    "T = Shape(A) Y = ConstantOfShape<value = float[1] {2}>(T)",
    "T = Shape(A) Y = Cast<to = 1>(T)",
    "T = Shape(B) Y = Slice(A, zero, T)",
    "T = ReduceSum(B) U = Cast<to = 7>(T) Y = Slice(A, zero, U)",
    "T = SequenceConstruct(A, B, C) U = SequenceErase(T) Y = ConcatFromSequence<axis = 0>(U)",
)
BRANCH = "Y = If(U) <then_branch = t () => P, else_branch = e () => Q>"
NESTING = (
    f"T = ReduceSum(A) U = Less(T, least) {BRANCH}",
    f"T = Shape(A) U = Less(T, three) {BRANCH}",
    "T = Size(A) U = Min(T, two) Y = Loop(U, yes, B) <body = b (int64 I, bool J, float[?] K) => P>",
)
CONSTANTS = {
    "w": noise(3),
    "least": np.float32([0.1]),
    "zero": np.array([0]),
    "three": np.array([3]),
    "two": np.array(2),
    "yes": np.array(True),
}


def nodes(rng, names, vectors, count, depth):
    """Text for `count` pieces. `vectors` gains their results."""
    lines = []
    for _ in range(count):
        piece = rng.choice(NESTING if depth and rng.random() < 0.25 else PIECES)
        words = {key: rng.choice(vectors[-8:]) for key in "ABCDE"}
        words |= {key: next(names) for key in "TUVYIJK"}
        for key in "PQ" if piece in NESTING else "":
            is_loop = "Loop" in piece
            inner = [*vectors, words["K"]] if is_loop else list(vectors)
            body = nodes(rng, names, inner, rng.randrange(4), depth - 1)
            result, more = next(names), next(names)
            body += f" {result} = Identity({inner[-1]})"
            body += f" {more} = Identity({words['J']})" * is_loop
            words[key] = f"({f'bool {more}, ' * is_loop}float[?] {result}) {{ {body} }}"
        lines.append(re.sub(r"\b[A-Z]\b", lambda found, words=words: words[found[0]], piece))
        vectors.append(words["Y"])
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(25))
def test_a_random_graph(seed):
    rng, vectors = random.Random(seed), ["x", "z"]
    body = nodes(rng, (f"v{i}" for i in itertools.count()), vectors, 14, depth=2)
    outputs = ", ".join(f"float[?] {name}" for name in vectors[-3:])
    proto = model_of(f"g (float[N] x, float[M] z) => ({outputs}) {{ {body} }}", **CONSTANTS)
    model = Model(read(proto), "reference")
    for inputs in ((noise(5, seed=seed), noise(2)), (noise(2, seed=seed), noise(7))):
        assert_same(model(*inputs), run_in_peer(proto, *inputs))
