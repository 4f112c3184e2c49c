"""Checks the driver and the GPUs before an export, which takes minutes, is spent on them."""

from delayed_fusion.errors import ModelError, first_line
from delayed_fusion.repository.deployment import Deployment

# Triton's image, and torch's builds for CUDA 13, have no kernels for older GPUs.
_LEAST_CAPABILITY = 7, 5


def check_gpus(deployment: Deployment) -> None:
    import torch

    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # The first is from a build with no CUDA.
        raise ModelError(f"--device cuda cannot work here: {first_line(error)}") from None
    for gpu in sorted({deployment.encoder_gpu, *deployment.llm_devices}):
        if gpu >= (count := torch.cuda.device_count()):
            raise ModelError(f"a model is set to run on GPU {gpu}, but torch sees {count} GPUs")
        if (capability := torch.cuda.get_device_capability(gpu)) < _LEAST_CAPABILITY:
            found, least = ("{}.{}".format(*pair) for pair in (capability, _LEAST_CAPABILITY))
            raise ModelError(f"GPU {gpu} has compute capability {found}, and {least} is the least")
