"""The fields that an upload and a Realtime session have in common, as our options."""

from collections.abc import Collection, Sequence

from pydantic import BaseModel, ConfigDict, Field

from delayed_fusion.options import Options
from delayed_fusion_gateway.errors import unsupported
from delayed_fusion_gateway.languages import checked_code

_MAX_LANGUAGES = 200


class Hints(BaseModel):
    """Any other field is one of our `Options`. The model's name is not looked at."""

    model_config = ConfigDict(extra="allow")

    model: str | None = None
    language: str | None = None
    languages: list[str] | None = Field(None, max_length=_MAX_LANGUAGES)
    prompt: str | None = None
    keywords: list[str] | None = None

    def options(self, reserved: Collection[str]) -> Options:
        """What is left out or empty keeps the server's default. The API sets those `reserved`."""
        fields = self.model_extra or {}
        for name in fields.keys() & reserved:
            raise unsupported(name, "it does not apply to this endpoint")
        options = Options(**fields)
        if self.prompt:
            options = Options(context=f"{options.context} {self.prompt}").over(options)
        if self.keywords:
            options = Options(hotwords=(*options.hotwords, *self.keywords)).over(options)
        return options

    def language_codes(self, known: Sequence[str]) -> list[str]:
        """Those that the speech may be in. They are checked, and steer nothing."""
        named = [("language", self.language), *(("languages", n) for n in self.languages or ())]
        codes = [checked_code(n, known, param) for param, n in named if n and n != "auto"]
        return codes or list(known)
