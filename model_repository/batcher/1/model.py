from delayed_fusion_backends.batcher import BatcherModel

TritonPythonModel = BatcherModel
