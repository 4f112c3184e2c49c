"""A character CTC model beside an attention model, searched label by label."""

from pathlib import Path

from pydantic import BaseModel

from delayed_fusion.acoustic.context import Context
from delayed_fusion.acoustic.features import WhisperMel
from delayed_fusion.acoustic.level import bounded
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.fusion.language_score import LanguageScore
from delayed_fusion.options import Options
from delayed_fusion.search.ctc.spec import CtcSpec
from delayed_fusion.search.protocol import EncoderShape, Search, SearchFactory
from delayed_fusion.windowing.segments import Segmenter
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import Windower

ATTENTION_ENCODER = "attention_encoder"
DECODER_GRAPH = Path("decoder/model.onnx")
_CTC_SEARCH_ONLY = ("hotwords", "hotword_weight", "nlm_weight", "nlm_bonus")


class AttentionSpec(BaseModel):
    """An attention model. Its encoder takes `rows` of features, and its decoder starts from
    `prompt`.
    """

    features: WhisperMel
    rows: int
    width: int
    layers: int
    prompt: list[int]
    max_labels: int

    def encoder_input(self, segment: Floats) -> Floats:
        """[samples] -> [1, rows, bands]. This graph's length counts segments."""
        # These features are not normalised, so a level that no recording has is brought in range.
        leveled = bounded(segment)
        return self.features(leveled, self.rows)[None]


class JointSpec(CtcSpec):
    """With a `ctc_weight` of 1 the attention model has no say, and this is its CTC model alone."""

    kind: str = "joint"
    attention: AttentionSpec

    @property
    def encoders(self) -> dict[str, EncoderShape]:
        features, memory = (-1, -1, self.attention.features.width), (-1, -1, self.attention.width)
        return {**super().encoders, ATTENTION_ENCODER: EncoderShape(features, "MEMORY", memory)}

    def check(self, options: Options) -> None:
        if not _is_joint(options):
            super().check(options)
            return
        for name in _CTC_SEARCH_ONLY:
            if getattr(options, name) != Options.model_fields[name].default:
                raise RequestError(
                    f"option {name!r} does not work in joint decoding:"
                    " leave it out, or set ctc_weight to 1"
                )

    def windower(self, options: Options) -> Windower:
        if not _is_joint(options):
            return super().windower(options)
        return Segmenter(options, self.acoustic.frame_samples)

    def live_window_seconds(self, options: Options) -> float:
        context = Context() if _is_joint(options) else self.acoustic.context
        return context.window_seconds(options)

    def encoder_inputs(self, window: Window, options: Options) -> dict[str, Floats]:
        inputs = super().encoder_inputs(window, options)
        segment = window.samples[: window.trusted_end - window.start]
        if _is_joint(options) and len(segment):
            inputs[ATTENTION_ENCODER] = self.attention.encoder_input(segment)
        return inputs

    def load(self, folder: Path) -> SearchFactory:
        from delayed_fusion.search.joint.attention import OnnxDecoder
        from delayed_fusion.search.joint.reader import SegmentReader
        from delayed_fusion.search.joint.search import warm_up

        open_ctc_search = super().load(folder)
        decoder = OnnxDecoder(folder / DECODER_GRAPH, self.attention, self.vocabulary)
        warm_up(self.vocabulary, decoder)

        def open_search(options: Options, language: LanguageScore) -> Search:
            if not _is_joint(options):
                return open_ctc_search(options, language)
            return SegmentReader(self.acoustic, decoder, options, language)

        return open_search

    def punctuates(self, options: Options) -> bool:
        return _is_joint(options)


def _is_joint(options: Options) -> bool:
    return options.ctc_weight < 1
