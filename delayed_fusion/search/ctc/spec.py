"""A CTC model, searched frame by frame."""

from functools import partial
from pathlib import Path

from delayed_fusion.acoustic.checkpoints import LANGUAGES
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.acoustic.vocabulary import Vocabulary
from delayed_fusion.arrays import Floats
from delayed_fusion.errors import RequestError
from delayed_fusion.options import MAX_WINDOW_SECONDS, SAMPLE_RATE, Options
from delayed_fusion.search.protocol import EncoderShape, ModelSpec, SearchFactory
from delayed_fusion.windowing.lead_in import with_lead_in
from delayed_fusion.windowing.overlapping import OverlappingWindower
from delayed_fusion.windowing.window import Window
from delayed_fusion.windowing.windower import Windower

ENCODER = "encoder"
NLM_FILE = "nlm.npz"


def encoder_shape(spec: AcousticSpec) -> EncoderShape:
    return EncoderShape(
        (-1, spec.features.width),
        "BEST" if spec.best_labels else "LOG_PROBS",
        (-1, 2, spec.best_labels) if spec.best_labels else (-1, len(spec.labels)),
        spec.pad_rows,
        spec.rows(MAX_WINDOW_SECONDS * SAMPLE_RATE),
        spec.torch_dtype,
    )


class CtcSpec(ModelSpec):
    kind: str = "ctc"
    acoustic: AcousticSpec
    has_nlm: bool = False

    @property
    def vocabulary(self) -> Vocabulary:
        return self.acoustic.vocabulary

    @property
    def encoders(self) -> dict[str, EncoderShape]:
        return {ENCODER: encoder_shape(self.acoustic)}

    @property
    def languages(self) -> tuple[str, ...]:
        return LANGUAGES.get(self.acoustic.fingerprint, ())

    def check(self, options: Options) -> None:
        if options.ctc_weight < 1:
            raise RequestError("option 'ctc_weight' needs an export that was made with --attention")
        if options.nlm_weight and not self.has_nlm:
            raise RequestError("option 'nlm_weight' needs an export that was made with --nlm")

    def windower(self, options: Options) -> Windower:
        return OverlappingWindower(options, self.acoustic.frame_samples, self.acoustic.context)

    def live_window_seconds(self, options: Options) -> float:
        return self.acoustic.context.window_seconds(options)

    def encoder_inputs(self, window: Window, options: Options) -> dict[str, Floats]:
        return {ENCODER: self.acoustic.encoder_input(with_lead_in(window, self.acoustic))}

    def load(self, folder: Path) -> SearchFactory:
        from delayed_fusion.search.ctc.nlm import Lstm
        from delayed_fusion.search.ctc.reader import FrameReader
        from delayed_fusion.search.ctc.search import compile_search

        compile_search()
        nlm = Lstm.load(folder / NLM_FILE, self.vocabulary) if self.has_nlm else None
        return partial(FrameReader, self.acoustic, nlm)
