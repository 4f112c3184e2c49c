"""The Triton Python models. Each unpacks tensors, calls the library and packs tensors."""
