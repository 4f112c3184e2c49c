import pytest

from delayed_fusion import Options, RequestError


def test_only_what_was_given_overrides_the_defaults():
    sent = Options.from_json(Options(beam=16).to_json())
    merged = sent.over(Options(beam=4, lm_weight=0.9))
    assert (merged.beam, merged.lm_weight) == (16, 0.9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"beem": 3}', "unknown option 'beem'"),
        ('{"beam": 0}', "'beam'"),
        ('{"lm_weight": NaN}', "'lm_weight'"),
        ('{"fusion": "deep"}', "'shortest'"),
        ("[1]", "JSON object"),
        ("beam=3", "JSON object"),
        (b"\xff", "JSON object"),
    ],
)
def test_bad_options_are_named(text, cause):
    with pytest.raises(RequestError, match=cause):
        Options.from_json(text)
