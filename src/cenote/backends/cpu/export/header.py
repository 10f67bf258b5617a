"""The C header. The model's own text appears only in comments, which it cannot end."""

import re
from collections.abc import Iterator, Sequence

from cenote.backends.cpu.export.interface import Interface, Status
from cenote.spec import DType, Spec

_MEANINGS = {
    Status.OK: "The outputs are written.",
    Status.ERROR_ARGUMENT: "A pointer is null, the workspace is not aligned, or threads < 1.",
    Status.ERROR_CPU: "This processor lacks the instructions.",
    Status.ERROR_SIZES: "No plan serves these sizes.",
    Status.ERROR_THREADS: "The system would not start a thread; ask for fewer.",
    Status.ERROR_INDEX: "The model met an index out of range; the outputs are of no use.",
}
_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "uint8_t, 0 or 1",
    "float16": "uint16_t, the bits of a float16",
    "bfloat16": "uint16_t, the bits of a bfloat16",
}
# C99 promises no more than 4095 characters in a line.
_LONGEST_LINE = 1000


def _comment(*lines: str) -> str:
    """In ASCII, and with a space inside each pair that opens or ends a comment, or a trigraph."""
    spelled = (re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], line) for line in lines)
    short = (
        line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..." for line in spelled
    )
    first, *rest = (re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", line) for line in short)
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest)]) + " */"


def _c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def _ports(stem: str, ports: Sequence[tuple[str, Spec]]) -> Iterator[str]:
    yield f"#define {stem}S {len(ports)}"
    for index, (name, spec) in enumerate(ports):
        about = f"{spec.dtype.name}{list(spec.shape)}, as {_c_type(spec.dtype)}"
        yield _comment(f"{index}: {name[: _LONGEST_LINE // 10]!r}, {about}")
        yield f"#define {stem}_{index}_ELEMENTS {spec.size}"
        yield f"#define {stem}_{index}_BYTES {spec.nbytes}"
    yield ""


def _sized(interface: Interface) -> Iterator[str]:
    prefix, macro = interface.prefix, interface.prefix.upper()
    lines = [f"For other sizes. `sizes` holds, with what {prefix}_run takes in brackets:"]
    for index, (input, axis, name) in enumerate(interface.free):
        usual = interface.usual_sizes[index]
        lines.append(f"  {index}: axis {axis} of input {input}, {name!r} ({usual})")
    lines.append("Sizes that no plan serves give CENOTE_ERROR_SIZES.")
    yield _comment(*lines)
    yield f"#define {macro}_SIZES {len(interface.free)}"
    yield f"#define {macro}_OUTPUT_AXES {interface.output_axes}\n"
    yield _comment(
        "The workspace that these sizes need, and unless `shapes` is null, the outputs' shapes,",
        f"one after another: {macro}_OUTPUT_AXES numbers in all.",
    )
    yield f"int {prefix}_measure(const int64_t *sizes, size_t *workspace_bytes, int64_t *shapes);"
    yield (
        f"int {prefix}_run_sized(const int64_t *sizes, const void *const *inputs, "
        "void *const *outputs, void *workspace, int threads);\n"
    )


def header_text(interface: Interface) -> str:
    prefix, macro = interface.prefix, interface.prefix.upper()
    notes = (f"{key}: {text}" for key, text in interface.notes.items())
    lines = [
        _comment("A network exported by cenote. Link the object file of the same name.", *notes),
        f"#ifndef CENOTE_{prefix}_H\n#define CENOTE_{prefix}_H\n",
        "#include <stddef.h>\n#include <stdint.h>\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *(f"#define CENOTE_{it.name} {it.value} {_comment(_MEANINGS[it])}" for it in Status),
        "",
        _comment("Arrays are dense and row-major. No output may overlap another array."),
        *_ports(f"{macro}_INPUT", interface.inputs),
        *_ports(f"{macro}_OUTPUT", interface.outputs),
        f"#define {macro}_MAX_THREADS {interface.max_threads}\n",
        _comment("A multiple of 64. The workspace must be aligned to 64, and may hold anything."),
        f"size_t {prefix}_workspace_bytes(void);\n",
        _comment(
            f"Runs on at most `threads` threads, the caller's included, and {macro}_MAX_THREADS.",
            "With 1 it allocates nothing and starts nothing. Calls with different workspaces may",
            "run at once.",
        ),
        f"int {prefix}_run(const void *const *inputs, void *const *outputs, void *workspace, "
        "int threads);\n",
        *(_sized(interface) if interface.free else ()),
        "#ifdef __cplusplus\n}\n#endif\n",
        "#endif\n",
    ]
    return "\n".join(lines)
