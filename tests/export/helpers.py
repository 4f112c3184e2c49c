import numpy as np
import onnx
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from delayed_fusion.acoustic.encoder import GraphEncoder
from delayed_fusion.repository.layout import GRAPH, encoder_folder
from tests.helpers import CLIPS

ENCODER_GRAPH = encoder_folder("encoder") / GRAPH
TYPES = {
    model_config_pb2.TYPE_FP32: onnx.TensorProto.FLOAT,
    model_config_pb2.TYPE_INT32: onnx.TensorProto.INT32,
}


def checked_configs(repository):
    """Each config by its model or its own name, parsed, with the encoders' held to their graphs."""
    configs = {}
    for path in repository.rglob("*.pbtxt"):
        config = text_format.Parse(path.read_text(), model_config_pb2.ModelConfig())
        configs[config.name if path.stem == "config" else path.stem] = config
        if config.name.endswith("encoder"):
            folder = encoder_folder(config.name)
            onnx.checker.check_model(repository / folder / GRAPH)
            graph = onnx.load(repository / folder / GRAPH, load_external_data=False).graph
            declared = [*config.input, *config.output]
            for ours, real in zip(declared, [*graph.input, *graph.output], strict=True):
                tensor = real.type.tensor_type
                assert (ours.name, TYPES[ours.data_type]) == (real.name, tensor.elem_type)
                assert [-1, *ours.dims] == [axis.dim_value or -1 for axis in tensor.shape.dim]
    return configs


def batched_and_alone(graph):
    """Each of three windows' output from one batch, with junk for padding, and by itself."""
    windows = [CLIPS[0][:samples, None] for samples in (100_000, 20_801, 3200)]
    junk = np.random.default_rng(0).normal(0, 9, (3, 128_000, 1)).astype(np.float32)
    for padded, window in zip(junk, windows, strict=True):
        padded[: len(window)] = window
    outputs, frames = graph(junk, np.array([[len(window)] for window in windows], np.int32))
    for window, output, (count,) in zip(windows, outputs, frames, strict=True):
        yield output[:count], *GraphEncoder(graph)([window])
