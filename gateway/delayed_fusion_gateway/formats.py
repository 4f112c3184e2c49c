"""A transcript in each of OpenAI's response formats."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from delayed_fusion import script
from delayed_fusion.results import Transcript, Word, text_of, turns
from delayed_fusion.text.subtitles import cue_words, subtitles
from delayed_fusion_gateway.form import Fields
from delayed_fusion_gateway.languages import language_of

Json = dict[str, Any]
# Confidences have four decimals, so a smaller one is given as 0.
_LEAST_CONFIDENCE = 5e-5
_SEEK_FRAMES_A_SECOND = 100


def respond(transcript: Transcript, fields: Fields, languages: Sequence[str]) -> Response:
    match fields.response_format:
        case "text":
            return PlainTextResponse(transcript.text + "\n")
        case "srt" | "vtt" as kind:
            media_type = "text/vtt" if kind == "vtt" else "text/plain"
            return Response("".join(subtitles(transcript.words, kind)), media_type=media_type)
        case "verbose_json":
            return JSONResponse(_verbose(transcript, fields, languages))
        case "diarized_json":
            return JSONResponse({**_timed(transcript, fields), "segments": speakers(transcript)})
    return JSONResponse({**plain(transcript, fields), "usage": usage(_seconds(transcript))})


def plain(transcript: Transcript, fields: Fields) -> Json:
    body: Json = {"text": transcript.text}
    if fields.include:
        body["logprobs"] = logprobs(transcript.words)
    if transcript.alternatives:
        body["alternatives"] = list(map(asdict, transcript.alternatives))
    return body


def speakers(transcript: Transcript) -> list[Json]:
    """The turns. Channel 0 is speaker A, as is all of a recording with one channel."""
    return [
        {
            "type": "transcript.text.segment",
            "id": f"seg_{number}",
            "speaker": _letters(turn[0].channel or 0),
            **_span(turn),
        }
        for number, turn in enumerate(turns(transcript.words))
    ]


def usage(seconds: float) -> Json:
    return {"type": "duration", "seconds": round(seconds, 3)}


def logprobs(words: Iterable[Word], follows_text: bool = False) -> list[Json]:
    """Each word is a token."""
    found: list[Json] = []
    for word in words:
        token = script.continuation([word.word], follows_text or bool(found))
        found.append({"token": token, "bytes": list(token.encode()), "logprob": _logprob(word)})
    return found


def timed_words(words: Iterable[Word]) -> list[Json]:
    return list(map(asdict, words))


def _timed(transcript: Transcript, fields: Fields) -> Json:
    seconds = _seconds(transcript)
    head = {"task": "transcribe", "duration": seconds}
    return {**head, **plain(transcript, fields), "usage": usage(seconds)}


def _verbose(transcript: Transcript, fields: Fields, languages: Sequence[str]) -> Json:
    body = {**_timed(transcript, fields), "language": language_of(transcript.text, languages)}
    wanted = fields.timestamp_granularities or ("segment",)
    if "word" in wanted:
        body["words"] = timed_words(transcript.words)
    if "segment" in wanted:
        phrases = (words for words, _ in cue_words(transcript.words))
        body["segments"] = [_segment(number, words) for number, words in enumerate(phrases)]
    return body


def _segment(number: int, words: list[Word]) -> Json:
    """As in Whisper, a segment's text brings its own space."""
    text = script.continuation((word.word for word in words), follows_text=True)
    data = text.encode()
    return {
        "id": number,
        "seek": round(words[0].start * _SEEK_FRAMES_A_SECOND),
        **_span(words),
        "text": text,
        "tokens": list(data),
        "temperature": 0.0,
        "avg_logprob": round(fmean(map(_logprob, words)), 4),
        "compression_ratio": round(len(data) / len(zlib.compress(data)), 4),
        "no_speech_prob": round(math.prod(1 - word.confidence for word in words), 6),
        "channel": words[0].channel,
    }


def _span(words: list[Word]) -> Json:
    return {"start": words[0].start, "end": words[-1].end, "text": text_of(words)}


def _seconds(transcript: Transcript) -> float:
    """A gap in a file's timestamps has no samples, but its words' times count it."""
    return max([transcript.stats.audio_seconds, *(word.end for word in transcript.words)])


def _logprob(word: Word) -> float:
    return round(math.log(max(word.confidence, _LEAST_CONFIDENCE)), 4)


def _letters(number: int) -> str:
    rounds, place = divmod(number, 26)
    return chr(ord("A") + place) * (rounds + 1)
