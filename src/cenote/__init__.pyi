# The public names. Type checkers read this file, and so does `__init__.py`, to load each lazily.

from cenote import compat as compat
from cenote import nn as nn
from cenote import onnx_backend as onnx_backend
from cenote import onnxruntime as onnxruntime
from cenote import optim as optim
from cenote import quant as quant
from cenote import zoo as zoo
from cenote.chunked.batches import map_batches as map_batches
from cenote.compiling import compile as compile
from cenote.errors import *  # noqa: F403
from cenote.explanation import explain as explain
from cenote.frontends.torch.bridge import from_torch as from_torch
from cenote.functional import *  # noqa: F403
from cenote.jobs.tiles import map_tiles as map_tiles
from cenote.loading import load as load
from cenote.optim.checkpoint import load_checkpoint as load_checkpoint
from cenote.optim.checkpoint import save_checkpoint as save_checkpoint
from cenote.quant.flow import quantize as quantize
from cenote.runtime.model import Model as Model
from cenote.settings import get_threads as get_threads
from cenote.settings import set_threads as set_threads
from cenote.tensor import Tensor as Tensor
from cenote.tensor import manual_seed as manual_seed
from cenote.tensor import no_grad as no_grad
from cenote.tensor.functions import *  # noqa: F403

__version__: str
