"""The function that follows a plan's recipe: it checks the sizes, and completes the table."""

from cenote.backends.cpu.codegen import F32, F64, I64, MASK, Builder, Pointer, Val
from cenote.backends.cpu.codegen.values import ADDRESS, Type
from cenote.backends.cpu.target import Target
from cenote.native.layouts import (
    GIVEN_COUNT,
    INSTRUCTION_COUNT,
    RECIPE_HEADER_WORDS,
    TABLE_VALUE,
    Instruction,
)
from cenote.spec import INT64

_WIDE = Type("i", 128)
# No sum of two numbers within this overflows, and each converts from a float.
_LIMIT = 1 << 61


def _compute(k: Builder, code: Instruction, a: Val, b: Val) -> tuple[Val, Val | None]:
    """The result, and whether the operands rule the sizes out."""
    x, y = a.bitcast(F64), b.bitcast(F64)
    match code:
        case Instruction.REQUIRE:
            return a, a > b
        case Instruction.ADD | Instruction.MULTIPLY:
            a, b = a.to(_WIDE), b.to(_WIDE)
            wide = a + b if code is Instruction.ADD else a * b
            return wide.to(I64), ~(wide + _LIMIT).within(2 * _LIMIT)
        case Instruction.DIVIDE:
            divisor = k.select(b.eq(0), 1, b)
            rest = a % divisor
            return a // divisor - (rest.ne(0) & ((rest ^ divisor) < 0)).to(I64), b.eq(0)
        case Instruction.LEAST:
            return k.minimum(a, b), None
        case Instruction.MOST:
            return k.maximum(a, b), None
        case Instruction.DIFFERS:
            return a.ne(b).to(I64), None
        case Instruction.TO_FLOAT:
            return a.to(F64).bitcast(I64), None
        case Instruction.FLOOR:
            return k.intrinsic("floor", x).to(I64), ~(k.abs(x) < _LIMIT)
        case Instruction.FLOAT_ADD:
            return (x + y).bitcast(I64), None
        case Instruction.FLOAT_MULTIPLY:
            return (x * y).bitcast(I64), None
        case Instruction.FLOAT_DIVIDE:
            return (x / y).bitcast(I64), y.eq(0)
        case Instruction.FLOAT_LESS:
            return (x < y).to(I64), None
    assert code is Instruction.ROUND_TO_SINGLE
    return x.to(F32).to(F64).bitcast(I64), None


def follow(k: Builder, recipe: Pointer, values: Pointer, table: Pointer) -> Val:
    """Whether the plan serves the sizes among `values`. If not, the table is of no use."""
    refused, done = k.variable(k.const(MASK, 0)), k.variable(0)
    with k.forever() as leave_if:
        leave_if(refused.value | (done.value >= recipe[INSTRUCTION_COUNT]))
        index = done.value
        done.value = index + 1
        code, a, b = (recipe[RECIPE_HEADER_WORDS + 3 * index + word] for word in range(3))
        result = values + (recipe[GIVEN_COUNT] + index)
        for each in Instruction:
            with k.when(code.eq(int(each))):
                if each is Instruction.NUMBER:
                    result.store(a)
                elif each is Instruction.PATCH:
                    table[a] += values[b]
                else:
                    value, fails = _compute(k, each, values[a], values[b])
                    result.store(value)
                    refused.value = refused.value if fails is None else fails
    return ~refused.value


def emit_filler(target: Target, name: str) -> str:
    """`void fill(recipe, values, table)`. It clears the first value to refuse."""
    k = Builder(target, [ADDRESS] * 3)
    recipe, values, table = (Pointer(parameter, INT64) for parameter in k.parameters)
    with k.when(~follow(k, recipe, values, table)):
        values[TABLE_VALUE] = k.index(0)
    return k.finish(name)
