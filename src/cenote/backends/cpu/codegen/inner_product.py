"""The loop of the paired tile, in AVX-512 assembly.

It is the one loop that is not left to LLVM, for two reasons. On Zen 4 `vbroadcastss` takes a turn
in the arithmetic pipes, which undoes the whole gain, while `vpbroadcastd` does not; and LLVM turns
the second into the first. The tile also needs every register, and LLVM's allocator spills.
"""

from collections.abc import Sequence

import llvmlite.binding as llvm

from cenote.backends.cpu.codegen.pointers import Pointer
from cenote.backends.cpu.codegen.values import Val, Variable

# Each row's address takes a general register, and so do six other things.
MAX_ROWS = 7


def add_inner_products(
    totals: Sequence[Sequence[Variable]],
    rows: Sequence[Pointer],
    weights: Pointer,
    width: int,
    steps: Val,
    fetched: Pointer,
    fetch_step: Val,
) -> None:
    """For `s < steps`, with `steps > 0` and `w[i]` the `width` weights of row `i`:

        totals[p] += (rows[p][2s] + w[2s + 1]) * (rows[p][2s + 1] + w[2s])
        totals[p] += rows[p][2 * steps + s] * w[2 * steps + s]

    Each step also asks for two cache lines, `fetch_step` elements apart, from `fetched` on.
    """
    k, vector, count = steps.k, totals[0][0].type, len(totals[0])
    sums = [total.value for line in totals for total in line]
    paired = 2 * steps
    moving = [
        -steps,
        k.index(0),
        *(p.address for p in (weights, weights + paired * width, fetched)),
    ]
    fixed = [fetch_step * 4, *((row + paired).address for row in rows)]
    names = (f"${number}" for number in range(len(sums) + len(moving) + len(fixed)))
    lines = [[next(names) for _ in line] for line in totals]
    pair, single, pair_weights, single_weights, fetch = (next(names) for _ in moving)
    half, *starts = names
    spare = [f"zmm{number}" for number in range(32 - 2 * count - 4, 32)]
    x0, x1, a, b, *w = (f"%{name}" for name in spare)

    def load(source: str, row: int) -> list[str]:
        return [
            f"vmovups {4 * (row * width + v * vector.lanes)}({source}), {w[row * count + v]}"
            for v in range(count)
        ]

    code = ["1:", *load(pair_weights, 0), *load(pair_weights, 1)]
    for start, line in zip(starts, lines, strict=True):
        code += [f"vpbroadcastd {4 * n}({start},{pair},8), {x}" for n, x in enumerate((x0, x1))]
        for total, w0, w1 in zip(line, w, w[count:], strict=False):
            code += [f"vaddps {x0}, {w1}, {a}", f"vaddps {x1}, {w0}, {b}"]
            code.append(f"vfmadd231ps {a}, {b}, {total}")
    code += load(single_weights, 0)
    for start, line in zip(starts, lines, strict=True):
        code.append(f"vpbroadcastd ({start},{single},4), {x0}")
        code += [f"vfmadd231ps {x0}, {w0}, {total}" for total, w0 in zip(line, w, strict=False)]
    code += [f"prefetcht1 ({fetch})", f"prefetcht1 ({fetch},{half})"]
    code += [f"leaq ({fetch},{half},2), {fetch}", f"incq {single}"]
    code += [f"addq $${8 * width}, {pair_weights}", f"addq $${4 * width}, {single_weights}"]
    code += [f"incq {pair}", "jnz 1b"]

    changed = [*sums, *moving]
    constraints = ["=&v"] * len(sums) + ["=&r"] * len(moving) + ["r"] * len(fixed)
    constraints += map(str, range(len(changed)))
    constraints += (f"~{{{name}}}" for name in (*spare, "flags", "memory"))
    llvm.initialize_native_asmparser()
    results = "{" + ", ".join(str(value.type) for value in changed) + "}"
    assembly = '"{}", "{}"'.format("\\0A".join(code), ",".join(constraints))
    done = k.emit(vector, f"call {results} asm {assembly}({', '.join(map(str, fixed + changed))})")
    for number, variable in enumerate(total for line in totals for total in line):
        variable.value = k.emit(vector, f"extractvalue {results} {done.text}, {number}")
