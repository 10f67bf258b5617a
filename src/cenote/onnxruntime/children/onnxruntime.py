"""What `import onnxruntime` finds in a process that a switched one has spawned."""

import sys

from cenote.onnxruntime.switching import install

if __name__ == "onnxruntime":
    del sys.modules[__name__]  # an import gives whatever is there by the time that it ends
    install()
