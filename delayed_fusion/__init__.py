"""Speech recognition in which an LLM steers a CTC model's first-pass beam search."""

from importlib import import_module
from typing import TYPE_CHECKING

from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.errors import AudioError, DelayedFusionError, ModelError, RequestError
from delayed_fusion.options import Options
from delayed_fusion.results import Alternative, Stats, Transcript, Update, Word

# These need the `local` extra, so a client never imports them.
_LOCAL = {"Decoder": "decoder", "LanguageModel": "llm.language_model", "Recognizer": "recognizer"}

if TYPE_CHECKING:
    from delayed_fusion.decoder import Decoder
    from delayed_fusion.llm.language_model import LanguageModel
    from delayed_fusion.recognizer import Recognizer
else:

    def __getattr__(name: str) -> object:
        if name not in _LOCAL:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return getattr(import_module(f"{__name__}.{_LOCAL[name]}"), name)
        except ModuleNotFoundError as error:
            error.add_note(f"{name} needs: pip install 'delayed-fusion[local]'")
            raise


__all__ = [
    "Alternative",
    "AudioError",
    "Decoder",
    "DelayedFusionError",
    "LanguageModel",
    "ModelError",
    "Options",
    "Recognizer",
    "RequestError",
    "Stats",
    "Transcript",
    "Update",
    "Vocabulary",
    "Word",
]
