"""torch.onnx.export, as all the models use it."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript.rewriter.ort_fusions.rms_normalization import fuse_rms_normalization
from torch import Tensor, nn

from delayed_fusion.errors import ModelError, first_line


def trace(
    module: nn.Module,
    inputs: Mapping[str, tuple[Tensor, Sequence[int]]],
    outputs: Sequence[str],
    name: str,
) -> ir.Model:
    """`inputs` gives an example of each input, and which of its axes vary."""
    logging.getLogger("delayed_fusion").info(
        "Exporting %s. This takes a minute or two, once.", name
    )
    for noisy in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                tuple(example for example, _ in inputs.values()),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=[
                    dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()
                ],
                opset_version=20,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise ModelError(f"{name} cannot be exported to ONNX: {cause}") from error
    assert program is not None
    fuse_rms_normalization(program.model)
    # Layers that read one input, such as query, key and value, then quantize it only once.
    passes.DeduplicateInitializersPass(size_limit=4096)(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of this machine.
    return program.model


def skip_empty_batches(model: ir.Model, frame_shape: list[int]) -> None:
    """Put the network under an If, because an ensemble runs it for every chunk, due or not."""
    network = model.graph
    features, lengths = network.inputs
    network.inputs.clear()
    outputs = [ir.Value(name=v.name, type=v.type) for v in network.outputs]
    for value in network.outputs:
        value.name = f"network_{value.name}"

    batch = ir.node("Shape", [lengths], {"end": 1})
    frame = ir.node("Constant", [], {"value_ints": [1, *frame_shape]})
    shape = ir.node("Concat", [*batch.outputs, *frame.outputs], {"axis": 0})
    zeros = ir.node("ConstantOfShape", shape.outputs)
    no_frames = ir.node("Identity", [lengths])
    empty = ir.Graph(
        [],
        [*zeros.outputs, *no_frames.outputs],
        nodes=[batch, frame, shape, zeros, no_frames],
        name="empty",
    )
    longest = ir.node("ReduceMax", [lengths], {"keepdims": 0})
    due = ir.node("Cast", longest.outputs, {"to": ir.DataType.BOOL})
    choice = ir.node(
        "If", due.outputs, {"then_branch": network, "else_branch": empty}, outputs=outputs
    )
    for index, node in enumerate([*empty, longest, due]):
        node.outputs[0].name = f"gate_{index}"
    model.graph = ir.Graph(
        [features, lengths],
        outputs,
        nodes=[longest, due, choice],
        opset_imports=network.opset_imports,
        name="encoder",
    )


def save(model: ir.Model, path: Path) -> None:
    ir.save(model, path, external_data=f"{path.name}.data")
