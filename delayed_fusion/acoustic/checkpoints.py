"""The checkpoints that we know, by their fingerprints, so that a copy in a folder is known too."""

GRANITE, PARAKEET, WAV2VEC2 = "1a123d6f7b7aa05a", "e7ef10cff0240d48", "096f56f9a4f31533"
LANGUAGES = {
    GRANITE: ("de", "en", "es", "fr", "it", "ja", "pt"),
    PARAKEET: ("en",),
    WAV2VEC2: ("en",),
}
