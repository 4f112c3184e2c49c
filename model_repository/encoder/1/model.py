from delayed_fusion_backends.encoder import EncoderModel

TritonPythonModel = EncoderModel
