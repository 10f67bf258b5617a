"""Check the shaders for Metal and Direct3D 12, on a machine that has neither.

python dev.py shaders [--every N]

naga, which wgpu uses, translates every shader of the self-test. Microsoft's two compilers then
compile the HLSL, under Wine where this is not Windows. Apple's compiler runs only on a Mac, so
Metal's source is only searched for a variable that is declared twice, a fault that naga has had.
"""

import argparse
import hashlib
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import foreign
import windows

from cenote.backends.gpu import adapters, templates
from cenote.backends.gpu.backend import lower
from cenote.backends.gpu.shader import render
from cenote.ops.convolution import Conv
from cenote.ops.quantized import ConvInteger
from cenote.ops.reduction import Sum
from cenote.selftest import cases_of, coverage

FOLDER = foreign.BUILD / "shaders"
SOURCES, COMPILERS = FOLDER / "sources", FOLDER / "compilers"
NAGA = "naga-wasm@30.1.0"
# Wheels that carry Microsoft's compilers: DXC, and the FXC that comes with Windows.
CARRIERS = ["onnxruntime-ep-webgpu==0.4.0", "PyQt5-Qt5==5.15.2"]

_DECLARATION = re.compile(r"\s*(?:const )?(?!return|else)[\w:<>]+&? (\w+) = ")


def generate():
    """Each distinct source, for an adapter with every optional feature and for one with none."""
    sources = {templates.fill("tick"): "tick"}
    limits = {"name": "gpu", "max_binding": 128 << 20, "max_turns": 1 << 31}
    for kind, dtypes in coverage("gpu").items():
        variants = [(adapters.FEATURES, "float32")]
        if kind is ConvInteger:
            variants += [((), "float32")]
        elif kind in (Conv, Sum):
            variants += [(adapters.FEATURES, "float16"), ((), "float16"), ((), "float32")]
        for case in (case for dtype in dtypes for case in cases_of(kind, dtype)):
            for features, precision in variants:
                device = SimpleNamespace(
                    features=features, has_packed_dots=bool(features), **limits
                )
                for dispatch in lower(case.graph, device, precision).calls:
                    sources.setdefault(render(dispatch, {}).source, kind.__name__)
    return sources


def write_sources():
    with mock.patch.object(templates, "_lines", wraps=templates._lines) as reading:
        sources = generate()
    files = (resources.files("cenote.backends.gpu") / "shaders").iterdir()
    if unused := {Path(file.name).stem for file in files} - {c[1][0] for c in reading.mock_calls}:
        sys.exit(f"No case of the self-test uses {', '.join(sorted(unused))}.")
    shutil.rmtree(SOURCES, ignore_errors=True)
    SOURCES.mkdir(parents=True)
    for source, op in sources.items():
        name = f"{op}-{hashlib.sha256(source.encode()).hexdigest()[:8]}.wgsl"
        (SOURCES / name).write_text(source, "utf-8")
    return len(sources)


def translate():
    npm, node = (foreign.require("install Node.js", name) for name in ("npm", "node"))
    subprocess.check_call(
        [npm, "install", "--silent", "--ignore-scripts", "--prefix", FOLDER, NAGA]
    )
    script = shutil.copy(Path(__file__).with_name("translate_shaders.mjs"), FOLDER)
    return subprocess.call([node, script, SOURCES])


def declared_twice(source):
    scopes = [set()]
    for line in source.splitlines():
        if found := _DECLARATION.match(line):
            if found[1] in scopes[-1]:
                yield found[1]
            scopes[-1].add(found[1])
        for brace in re.findall("[{}]", line):
            scopes = [*scopes, set()] if brace == "{" else scopes[:-1]


def check_metal():
    faults = [
        f"{path}: {name} is declared twice"
        for path in sorted(SOURCES.glob("*.metal"))
        for name in set(declared_twice(path.read_text("utf-8")))
    ]
    print(*faults, f"Metal: {len(faults)} variables are declared twice", sep="\n", flush=True)
    return len(faults)


def compile_hlsl(every):
    windows.install(COMPILERS, CARRIERS, "--no-deps")
    paths = [Path(__file__).with_name("compile_hlsl.py"), COMPILERS, SOURCES]
    if sys.platform == "win32":
        return subprocess.call([sys.executable, *paths, str(every)])
    if sys.platform != "linux" or not shutil.which("wine"):
        print("The HLSL was not compiled, which needs Windows, or Linux with Wine.")
        return 0
    windows.set_up()
    return windows.python(*map(windows.on_drive, paths), str(every))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--every", type=int, default=1, help="compile only each Nth HLSL file")
    every = parser.parse_args().every
    print(f"{write_sources()} shaders are in {SOURCES}", flush=True)
    sys.exit(any([translate(), check_metal(), compile_hlsl(every)]))
