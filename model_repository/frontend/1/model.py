from delayed_fusion_backends.frontend import FrontendModel

TritonPythonModel = FrontendModel
