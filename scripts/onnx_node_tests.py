"""The onnx package's node tests through `cenote.load`: python scripts/onnx_node_tests.py [WORD]

A test counts if it is on numeric tensors, uses no training or classic-ML op, and ONNX Runtime
passes it. With a word, only those tests run that have it in their names.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import cenote


def nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def is_on_numbers(case):
    graph = case.model.graph
    types = {item.type.tensor_type.elem_type for item in (*graph.input, *graph.output)}
    other_domains = {node.domain for node in nodes(graph)} - {"", "ai.onnx"}
    return not other_domains and types.isdisjoint({TensorProto.UNDEFINED, TensorProto.STRING})


def numeric_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
        return list(filter(is_on_numbers, collect_testcases(None)))


def arrays(values):
    return [
        numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x) for x in values
    ]


def check(case, run):
    """`run` takes the inputs by name, and gives the outputs in order."""
    names = [item.name for item in case.model.graph.input]
    for inputs, expected in case.data_sets:
        outputs = run(dict(zip(names, arrays(inputs), strict=True)))
        Runner.assert_similar_outputs(arrays(expected), outputs, case.rtol, case.atol)


def peer_passes(case):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        check(case, lambda inputs: session.run(None, inputs))
    except Exception:
        return False
    return True


def check_loaded(case, folder, device="cpu"):
    onnx.save(case.model, path := Path(folder, f"{case.name}.onnx"))
    model = cenote.load(path, device, threads=1)
    check(case, lambda inputs: list(map(model.run(inputs).get, model.output_names)))


def main(word=""):
    cases = [case for case in numeric_cases() if word in case.name and peer_passes(case)]
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            try:
                check_loaded(case, folder)
            except (AssertionError, cenote.CenoteError) as error:
                failed += 1
                print(f"{case.name}: {' '.join(str(error).replace(folder, '').split())[:160]}")
    print(f"cenote.load passes {len(cases) - failed} of {len(cases)}")
    return failed > 0.05 * len(cases)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
