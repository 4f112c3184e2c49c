from delayed_fusion_backends.llm import LlmModel

TritonPythonModel = LlmModel
