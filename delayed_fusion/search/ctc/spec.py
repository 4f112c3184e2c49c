"""A CTC model, searched frame by frame."""

from functools import partial
from pathlib import Path

from delayed_fusion.acoustic.spec import AcousticSpec, EncoderInput
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.errors import RequestError
from delayed_fusion.options import Options
from delayed_fusion.search.protocol import EncoderShape, ModelSpec, SearchFactory
from delayed_fusion.windowing.overlapping import OverlappingWindower
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import Windower

ENCODER = "encoder"
NLM_FILE = "nlm.npz"


class CtcSpec(ModelSpec):
    kind: str = "ctc"
    acoustic: AcousticSpec
    has_nlm: bool = False

    @property
    def vocabulary(self) -> Vocabulary:
        return self.acoustic.vocabulary

    @property
    def encoders(self) -> dict[str, EncoderShape]:
        spec = self.acoustic
        features, log_probs = (-1, spec.features.width), (-1, len(spec.labels))
        return {ENCODER: EncoderShape(features, "LOG_PROBS", log_probs, spec.max_batch)}

    def check(self, options: Options) -> None:
        if options.ctc_weight < 1:
            raise RequestError("option 'ctc_weight' needs an export that was made with --attention")
        if options.nlm_weight and not self.has_nlm:
            raise RequestError("option 'nlm_weight' needs an export that was made with --nlm")

    def windower(self, options: Options) -> Windower:
        return OverlappingWindower(options, self.acoustic.frame_samples)

    def encoder_inputs(self, window: Window, options: Options) -> dict[str, EncoderInput]:
        return {ENCODER: self.acoustic.encoder_input(window.samples)}

    def load(self, folder: Path) -> SearchFactory:
        from delayed_fusion.search.ctc.nlm import Lstm
        from delayed_fusion.search.ctc.reader import FrameReader
        from delayed_fusion.search.ctc.search import compile_search

        compile_search()
        nlm = Lstm.load(folder / NLM_FILE, self.vocabulary) if self.has_nlm else None
        return partial(FrameReader, self.acoustic, nlm)
