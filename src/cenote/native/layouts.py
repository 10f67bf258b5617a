"""The tables that Python and native code share, in 8-byte words."""

import enum

# The pool: its lock functions, then the step on offer, then one seat a thread (0 is the caller's).
# What different threads write lies 128 bytes apart.
ACQUIRE, RELEASE = 0, 1
BUSY, OFFER_STEP, OFFER_SLOTS, OFFER_SCRATCH, OFFER_SCRATCH_BYTES = 16, 17, 18, 19, 20
OPEN_TASKS = 32
SEATS, SEAT_WORDS = 48, 16
SEAT_SHARE, SEAT_ASLEEP, SEAT_LOCK, SEAT_NUMBER = 0, 1, 2, 3

# A plan's table: a header, its steps, then their arguments.
POOL, STEP_COUNT, THREADS, SCRATCH_OFFSET, SCRATCH_BYTES, ARENA_BYTES, HEADER_WORDS = range(7)
KERNEL, ARGUMENTS, FIRST, UNITS, TASKS, CYCLES, STEP_WORDS = range(7)

# A pointer among the arguments is (slot, offset), and a run brings one address a slot: null, to
# which a constant's offset is its address; the arena; the inputs; the outputs; the faults.
CONSTANT_SLOT, ARENA_SLOT, FIRST_PORT_SLOT = 0, 1, 2

# A recipe's values start with the table's address, the pool's, the kernels', the constants' and
# the free sizes. Each instruction, (code, a, b), then adds one.
TABLE_VALUE, POOL_VALUE, FIRST_KERNEL_VALUE = 0, 1, 2
GIVEN_COUNT, INSTRUCTION_COUNT, RECIPE_HEADER_WORDS = range(3)


class Instruction(enum.IntEnum):
    """`a` and `b` number values, unless said otherwise. Integers divide as in Python."""

    NUMBER = 0  # `a` itself; a float as its bits
    PATCH = 1  # add `b` to the table's word at position `a`
    REQUIRE = 2  # give up unless `a <= b`
    ADD = 3
    MULTIPLY = 4
    DIVIDE = 5
    LEAST = 6
    MOST = 7
    DIFFERS = 8
    TO_FLOAT = 9
    FLOOR = 10
    FLOAT_ADD = 11
    FLOAT_MULTIPLY = 12
    FLOAT_DIVIDE = 13
    FLOAT_LESS = 14
    ROUND_TO_SINGLE = 15
