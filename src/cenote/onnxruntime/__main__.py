"""`python -m cenote.onnxruntime script.py ...`, or `-m module ...`: run a program switched."""

import os
import runpy
import sys

from cenote.onnxruntime.switching import install

_USAGE = "usage: python -m cenote.onnxruntime (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main(arguments: list[str]) -> None:
    install()
    match arguments:
        case ["-h" | "--help"]:
            print(f"{_USAGE}\n\nRun a Python program in which `import onnxruntime` gives cenote.")
        case ["-m", module, *_]:
            sys.argv = arguments[1:]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *_] if os.path.exists(script):
            sys.argv = arguments
            if not sys.flags.safe_path:  # Python put the working folder there for its own -m
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case [script, *_] if not script.startswith("-"):
            sys.exit(f"cannot open {script!r}: there is no such file\n{_USAGE}")
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
