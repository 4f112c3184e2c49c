"""The decoding options that an export starts from."""

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.options import Options

# By the kind of features and the number of labels, so that a copy in a folder is known too.
_TUNED = {
    ("log_mel", 1025): Options(beam=8, margin=3.0, lm_weight=0.25, word_bonus=-0.65, letter_bonus=0.25),
    ("waveform", 32): Options(beam=32, margin=7.0, lm_weight=0.5, word_bonus=1.1),
}
_WITH_NLM = Options(nlm_weight=0.1, nlm_bonus=0.1)


def tuned_defaults(spec: AcousticSpec, has_llm: bool, has_nlm: bool) -> Options:
    """Any other model gets the cautious weights that `Options` declares."""
    options = _TUNED.get((spec.features.kind, len(spec.labels)), Options())
    if not has_llm:
        options = Options(fusion="none").over(options)
    return _WITH_NLM.over(options) if has_nlm else options
