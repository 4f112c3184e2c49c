from delayed_fusion_backends.status import StatusModel

TritonPythonModel = StatusModel
