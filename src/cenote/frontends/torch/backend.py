"""`torch.compile(model, backend="cenote")`. PyTorch finds it through the package's entry point."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.fx import GraphModule, Node

from cenote.errors import ArgumentError
from cenote.frontends.torch import saving
from cenote.frontends.torch.reading import layer_of, op_name
from cenote.frontends.torch.spellings import decompositions, respell
from cenote.frontends.torch.splitting import is_write, split, wrapped_op


def _warn(lacking: Mapping[Node, str], warned: set[str]) -> None:
    for node, reason in lacking.items():
        name = str(getattr(wrapped_op(node), "overloadpacket", op_name(node)))
        if (forward := name.removesuffix("_backward")) not in warned:
            warned.add(forward)
            message = f"cenote: {name}, in {layer_of(node)}, runs in PyTorch, as {reason}"
            warnings.warn(message, stacklevel=1)


def _compile(
    kind: str, warned: set[str], module: GraphModule, examples: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    weights, saved = set(), 0
    if kind == "inference":
        facts, inputs = TracingContext.get().fw_metadata, module.graph.find_nodes(op="placeholder")
        weights = {inputs[index] for index in facts.static_input_indices}
        weights -= {node.args[0] for node in module.graph.nodes if is_write(node)}
        weights -= {inputs[i] for i in facts.mutated_inp_runtime_indices}
    elif kind == "forward":
        (output,) = module.graph.find_nodes(op="output")
        saved = len(output.args[0]) - TracingContext.get().fw_metadata.num_forward
    outer, lacking = split(module, weights, saved, kind == "backward")
    _warn(lacking, warned)

    def run(inputs: list[Any]) -> Any:
        arguments = inputs.copy()
        inputs.clear()  # so that saved activations are freed when this returns
        return outer.forward(*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def compile_graph(module: GraphModule, examples: Sequence[Any], **settings: Any) -> Any:
    """What Dynamo calls for each graph that it captures."""
    if settings:
        raise ArgumentError(
            f"torch.compile: backend='cenote' takes no {' or '.join(settings)}; leave that out"
        )
    warned: set[str] = set()
    respell(module)
    compiler = aot_autograd(
        fw_compiler=functools.partial(_compile, "forward", warned),
        bw_compiler=functools.partial(_compile, "backward", warned),
        inference_compiler=functools.partial(_compile, "inference", warned),
        keep_inference_input_mutations=True,
        partition_fn=saving.partition,
        decompositions=decompositions(),
    )
    # Or the gradient of a change to a view would be spelled in strides, which cenote does not keep.
    with torch.autograd._force_original_view_tracking(True):
        return compiler(module, examples)
