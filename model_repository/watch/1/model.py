from delayed_fusion_backends.watch import WatchModel

TritonPythonModel = WatchModel
