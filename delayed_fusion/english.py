"""Classes of English words, in lower case."""

FILLERS = frozenset("ah eh er erm hm hmm mhm mm mmm uh uhh uhm um umm".split())  # noqa: SIM905

_FUNCTION_WORDS = """
a an the this that these those some any each every either neither no all both few many much more
most other another such own same
i me my mine myself you your yours yourself yourselves he him his himself she her hers herself it
its itself we us our ours ourselves they them their theirs themselves one
who whom whose which what when where why how there here
am is are was were be been being do does did done have has had having
can could may might must shall should will would not
about above across after against along among around as at before behind below between by down
during for from in into like near of off on onto out over since than through to toward towards
under until up upon with within without
and but or nor so yet if because although though unless while whether then
also again ever just only quite really still too very now
oh okay ok well yeah yep yes nope right alright
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split()) | FILLERS
"""Words that carry grammar or keep a conversation going. All others are content words."""

USUAL_SPELLINGS = {"ok": "okay", "alright": "all right", "uhm": "um"}
"""Transcribers write these both ways, and speech models the second."""
