"""The phone targets of .onnx files, judged by ONNX Runtime's own mobile checker."""

import onnx
import pytest
from onnxruntime.tools.mobile_helpers import usability_checker

from export.recipes import choose_recipe
from runtime.errors import InputError

CHECKERS = {
    "nnapi": lambda model: usability_checker.check_nnapi_partitions(model, True),
    "coreml": lambda model: usability_checker.check_coreml_partitions(
        model, True, "coreml_supported_neuralnetwork_ops.md"
    ),
}
SHAPES = {
    "two layers": {},
    "one layer": {"widths": (16,)},
    "unequal widths": {"widths": (24, 16, 7)},
    "one-hot": {"embedding": 0},
    "600 characters": {"characters": 600},
}


def with_shapes(path):
    return onnx.shape_inference.infer_shapes(onnx.load(path))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("target", CHECKERS)
def test_every_node_is_in_one_partition(exported, untrained, target, shape):
    model = with_shapes(exported(untrained(**SHAPES[shape]), ".onnx", target=target))
    found = CHECKERS[target](model)
    assert (found.num_supported_nodes, found.num_partitions) == (len(model.graph.node), 1)


def test_nnapi_gets_no_uneven_split(exported, untrained):
    """A limit that NNAPI's list of ops states, and that the checker does not look at."""
    model = onnx.load(exported(untrained(**SHAPES["unequal widths"]), ".onnx", target="nnapi"))
    splits = [node for node in model.graph.node if node.op_type == "Split"]
    assert splits and all(len(node.input) == 1 for node in splits)


@pytest.mark.parametrize("target", CHECKERS)
def test_what_these_targets_forbid_would_not_fit(exported, untrained, target):
    free_batch = CHECKERS[target](with_shapes(exported(untrained(), ".onnx", "float32")))
    int8 = CHECKERS[target](with_shapes(exported(untrained(), ".onnx", "int8")))
    assert free_batch.nodes_unsupported_due_to_dynamic_input
    assert "ai.onnx:MatMulInteger" in int8.unsupported_ops
    with pytest.raises(InputError, match="Choose float32"):
        choose_recipe(".onnx", "int8", target=target)
