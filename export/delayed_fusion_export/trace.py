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


def save(model: ir.Model, path: Path) -> None:
    ir.save(model, path, external_data=f"{path.name}.data")
