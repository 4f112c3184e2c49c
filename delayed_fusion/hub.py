"""Loading from the Hugging Face hub or a folder, with failures cut down to one line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, logging

from delayed_fusion.errors import ModelError, first_line

# A timeout that is meant as "for ever" would overflow when the hub's client connects.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


@contextmanager
def loading(what: str, source: str | Path) -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # The hub client, transformers and safetensors share no base.
        raise ModelError(f"cannot load the {what} {str(source)!r}: {first_line(error)}") from error
    finally:
        logging.set_verbosity(verbosity)


def locate(source: str | Path) -> tuple[str, str]:
    """The name and revision of a folder, a hub id, or `ID@REVISION`: a commit, tag or branch."""
    name, _, revision = str(source).partition("@")
    return (str(source), "main") if Path(source).exists() else (name, revision or "main")


def pretrained(auto_class: Any, source: str | Path, **settings: object) -> Any:
    """Load with no remote code."""
    name, revision = locate(source)
    return auto_class.from_pretrained(name, revision=revision, trust_remote_code=False, **settings)


def load_weights(
    auto_class: Any, source: str | Path, dtype: torch.dtype, **placement: object
) -> PreTrainedModel:
    """transformers would fill missing weights with random ones."""
    loaded: tuple[PreTrainedModel, dict[str, list[str]]] = pretrained(
        auto_class, source, dtype=dtype, output_loading_info=True, **placement
    )
    model, report = loaded
    # wav2vec2's mask embedding serves only in training.
    if missing := sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key):
        raise ValueError(f"as a {type(model).__name__} it lacks weights, such as {missing[0]}")
    model.eval().requires_grad_(False)
    return model


def load_labels(source: str) -> tuple[Any, list[str], int]:
    """A CTC model's tokenizer, its labels in the order of its outputs, and its blank."""
    config = pretrained(AutoConfig, source)
    tokenizer = pretrained(AutoTokenizer, source)
    labels = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    return tokenizer, [label or "" for label in labels], config.pad_token_id
