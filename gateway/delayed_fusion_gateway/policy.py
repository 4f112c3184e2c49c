"""What the operator allows. It is plain data, so that the CLI can read it with no ASGI stack."""

import re

from pydantic import Field, field_validator

from delayed_fusion.options import Checked

DEFAULT_PORT = 8080
MAX_MESSAGE_BYTES = 16 * 2**20
"""Of a WebSocket message, or a JSON body. OpenAI's clients may send 15 MiB at a time."""
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/\s*]+")


class Policy(Checked):
    allow_origin: list[str] | None = Field(
        None, description="Let pages of this origin, such as https://app.example, use the API."
    )
    max_connections: int = Field(1024, ge=1, description="Uploads and WebSockets at once.")
    max_upload_megabytes: float = Field(2048, gt=0, description="The size of one upload.")

    @field_validator("allow_origin")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str] | None) -> list[str]:
        tidy = [origin.lower().removesuffix("/") for origin in origins or ()]
        for origin in tidy:
            if origin != "*" and not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is not SCHEME://HOST, SCHEME://HOST:PORT or *")
        return tidy
