"""Rewrites docs/ops.md from the registry: python scripts/op_table.py"""

from pathlib import Path

from cenote.backends import registry
from cenote.backends.devices import DEVICES
from cenote.selftest import MAKERS
from cenote.selftest.checking import FUSED_FORMS, is_composed
from cenote.spec import ALL_DTYPES, FLOATS, INTEGERS

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"
GROUPS = {"all": ALL_DTYPES, "floats": FLOATS, "integers": INTEGERS}
INTRODUCTION = """\
# Ops by device

<!-- Written by scripts/op_table.py from the registry. -->

A cell lists the dtypes, of an op's first operand, for which the device has a kernel. `floats` is
float32, float64, float16 and bfloat16, and `integers` is 8 to 64 bits, signed or not. A *composed*
op is spelled out in other ops. 16-bit floats without a kernel are computed in float32. The
`reference` device runs everything. A model with an op that its device lacks is refused when it is
compiled.

To check kernels on your own processor or driver (without an op and `--dtype`, all of them):

```sh
cenote selftest HardSwish --dtype float32 --device gpu
```
"""


def cell(kind, dtypes):
    words = []
    for group, members in GROUPS.items():
        if set(members) <= set(dtypes):
            words.append(group)
            dtypes = [dtype for dtype in dtypes if dtype not in members]
    return ", ".join([*words, *dtypes]) or ("composed" if is_composed(kind) else "none")


def page():
    devices = [device for device in DEVICES if device != "reference"]
    kernels = [registry.registered(device) for device in devices]
    families = {}
    for kind in sorted(set(MAKERS).union(*kernels) - set(FUSED_FORMS), key=lambda k: k.__name__):
        cells = tuple(cell(kind, found.get(kind, [])) for found in kernels)
        family = families.setdefault(kind.__module__.split(".")[2], {})
        family.setdefault(cells, []).append(kind.__name__)
    rows = [("Family", "Ops", *devices), ("---",) * (2 + len(devices))]
    for family, alike in sorted(families.items()):
        rows += [(family, ", ".join(names), *cells) for cells, names in alike.items()]
    return INTRODUCTION + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
