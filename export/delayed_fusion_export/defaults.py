"""The decoding options that an export starts from."""

from delayed_fusion.acoustic.checkpoints import GRANITE, PARAKEET, WAV2VEC2
from delayed_fusion.acoustic.context import Context
from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.options import Options
from delayed_fusion.search.ctc.spec import CtcSpec

_TUNED = {
    GRANITE: Options(
        beam=12, margin=4.0, lm_weight=0.45, doubt_share=0.6, word_bonus=1.8, letter_bonus=0.22
    ),
    PARAKEET: Options(
        beam=8, margin=4.0, lm_weight=0.3, doubt_share=0.6, word_bonus=0.15, letter_bonus=0.25
    ),
    WAV2VEC2: Options(beam=32, margin=7.0, lm_weight=0.5, word_bonus=1.8, letter_bonus=0.1),
}
_TUNED_CONTEXT = {GRANITE: Context(left=(1.2, 2.4), lookahead=0.35, lead_in_frames=2)}
_TUNED_NLM = {
    PARAKEET: Options(nlm_weight=0.15, nlm_bonus=0.4),
    WAV2VEC2: Options(nlm_weight=0.3, nlm_bonus=0.35),
}
_TUNED_BY_KIND = {
    "joint": Options(
        ctc_weight=0.2,
        beam=8,
        margin=5.0,
        lm_weight=0.3,
        word_bonus=0.3,
        letter_bonus=0.2,
        interval=8,
    )
}


def with_tuned_context(acoustic: AcousticSpec) -> AcousticSpec:
    context = _TUNED_CONTEXT.get(acoustic.fingerprint, Context())
    return acoustic.model_copy(update={"context": context})


def tuned_defaults(model: CtcSpec, has_llm: bool) -> Options:
    """The options for a model that we have tuned, and for any other those of `Options`."""
    checkpoint = model.acoustic.fingerprint
    options = _TUNED_BY_KIND.get(model.kind) or _TUNED.get(checkpoint, Options())
    if not has_llm:
        options = Options(fusion="none").over(options)
    if model.has_nlm:
        options = _TUNED_NLM.get(checkpoint, Options(nlm_weight=0.1, nlm_bonus=0.1)).over(options)
    return options
