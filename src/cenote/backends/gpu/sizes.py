"""Numbers that change with an input's size. They reach a shader in a uniform buffer, so that one
pipeline serves every size.

A kernel's text marks each with its name and its value, and `extract` takes the values out.
What decides a loop's unrolling or a register's use stays a constant in the text.
"""

import re

import numpy as np

from cenote.spec import Array

_MARK = re.compile(r"sizes\.(\w+)<(\d+)>")


def free(name: str, value: int) -> str:
    """A `u32`, which wraps if it is negative. Within a dispatch, a name has one value."""
    return f"sizes.{name}<{value % 2**32}>"


def free_all(prefix: str = "", /, **values: int) -> dict[str, str]:
    """`free` for a template's constants."""
    return {key: free(prefix + key.lower(), value) for key, value in values.items()}


def divisor(name: str, value: int) -> str:
    """What `quotient` and `residue` divide by: the number, a multiplier and a shift.

    GPUs have no instruction that divides integers. This is Granlund and Montgomery's method,
    which is exact for dividends below 2³¹.
    """
    value = max(value, 1)
    shift = (value - 1).bit_length()
    multiplier = -(-(1 << 31 + shift) // value)
    parts = {name: value, f"{name}_multiplier": multiplier, f"{name}_shift": shift}
    return f"vec3({', '.join(free(*part) for part in parts.items())})"


def extract(text: str, binding: int) -> tuple[str, Array]:
    """The text with its uniform declared, and that one's words. The first is `first_group`.

    An entry point starts with `sizes = given`, as lavapipe would load them anew in each branch.
    """
    values = {"first_group": 0}
    for name, value in _MARK.findall(text):
        assert values.setdefault(name, int(value)) == int(value), f"two values for {name}"
    fields = "".join(f"    {name}: u32,\n" for name in values)
    declaration = f"struct Sizes {{\n{fields}}}\n"
    declaration += f"@group(0) @binding({binding}) var<uniform> given: Sizes;\n"
    declaration += "var<private> sizes: Sizes;"
    words = np.zeros(len(values) + -len(values) % 4, np.uint32)
    words[: len(values)] = list(values.values())
    return "\n\n".join([_MARK.sub(r"sizes.\1", text), declaration]), words
