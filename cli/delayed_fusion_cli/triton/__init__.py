"""Finding and running NVIDIA's programs."""
