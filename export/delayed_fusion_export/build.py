"""Assembles a repository from the exports of its models, which are cached apart."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.errors import ModelError, RequestError
from delayed_fusion.joint.spec import AttentionSpec
from delayed_fusion.llm.spec import DEFAULT_CACHE_MEGABYTES, LlmSpec
from delayed_fusion.options import Options
from delayed_fusion.repository import (
    ATTENTION_DECODER,
    ATTENTION_ENCODER,
    ENCODER,
    ENGINE,
    GRAPH,
    LLM,
    MANIFEST,
    NLM,
    Manifest,
)
from delayed_fusion.search.hotwords import automaton
from delayed_fusion.search.nlm import Lstm
from delayed_fusion_export import tensorrt_engine
from delayed_fusion_export.configs import triton_files
from delayed_fusion_export.defaults import tuned_defaults
from delayed_fusion_export.recipe import Recipe
from delayed_fusion_export.store import cache_root, cached, identity, write_whole

# Raise this when the graphs change, so that cached ones are exported again.
GRAPH_REVISION = 1
_SPEC = "spec.json"
Spec = TypeVar("Spec")


def build(recipe: Recipe, defaults: Options, destination: Path | None) -> Path:
    """Write to `destination`, or with None to the cache."""
    if (
        destination
        and destination.exists()
        and (destination.is_file() or any(destination.iterdir()))
    ):
        raise ModelError(f"{destination} exists and is not empty")
    device = recipe.device
    precision = recipe.precision or ("int8" if device == "cpu" else "fp16")
    if device == "cuda" and precision == "int8":
        raise RequestError("the int8 graphs run only on the CPU")
    tensorrt = recipe.backend == "tensorrt"
    if device == "cpu" and (tensorrt or recipe.encoder_gpu or recipe.llm_devices != [0]):
        raise RequestError("TensorRT and a choice of GPUs need --device cuda")
    if "language" in recipe.model_fields_set and not recipe.attention:
        raise RequestError("--language needs --attention")
    if recipe.attention and recipe.nlm:
        raise RequestError(
            "--nlm does not work in joint decoding, so it cannot go with --attention"
        )
    # On the CPU, half precision only serves to check an encoder's graph.
    llm_precision = "fp32" if precision == "fp16" else precision
    llm = None if recipe.llm == "none" else recipe.llm

    def write_llm(folder: Path) -> LlmSpec:
        from delayed_fusion_export.llm import export_llm

        return export_llm(str(llm), device, llm_precision, folder)

    def write_encoder(folder: Path) -> AcousticSpec:
        from delayed_fusion_export.encoder import export_encoder

        return export_encoder(recipe.ctc_model, precision, folder / GRAPH, skips_empty=not tensorrt)

    def write_attention(folder: Path) -> AttentionSpec:
        from delayed_fusion_export.attention import export_attention

        source = str(recipe.attention)
        return export_attention(source, recipe.language, acoustic.vocabulary, precision, folder)

    parts: dict[Path, Path] = {}
    parts[ENCODER], acoustic = _part(
        "encoder",
        recipe.ctc_model,
        [precision, *["tensorrt"] * tensorrt],
        write_encoder,
        AcousticSpec,
    )
    nlm = Lstm.load(Path(recipe.nlm), acoustic.vocabulary) if recipe.nlm else None
    llm_spec = attention_spec = None
    if recipe.attention:
        settings = [precision, recipe.language, *acoustic.labels]
        both, attention_spec = _part(
            "attention", recipe.attention, settings, write_attention, AttentionSpec
        )
        parts |= {place: both / place for place in (ATTENTION_ENCODER, ATTENTION_DECODER)}
    megabytes = recipe.cache_megabytes or DEFAULT_CACHE_MEGABYTES[device]
    if llm:
        parts[LLM], llm_spec = _part("llm", llm, [device, llm_precision], write_llm, LlmSpec)
        llm_spec.slots(megabytes, 4 if device == "cpu" else 2)
    manifest = Manifest(
        asr=recipe.ctc_model,
        llm=llm,
        nlm=recipe.nlm,
        attention=recipe.attention,
        device=device,
        precision=precision,
        cache_megabytes=megabytes,
        deployment=recipe.deployment,
        defaults=tuned_defaults(acoustic, bool(llm), bool(nlm), bool(attention_spec)),
        llm_spec=llm_spec,
        acoustic=acoustic,
        attention_spec=attention_spec,
    )
    manifest.defaults = manifest.resolve(defaults)
    automaton(acoustic.vocabulary, defaults.hotwords, 1.0)  # Or every request would be refused.
    texts = {**triton_files(manifest), MANIFEST: manifest.model_dump_json(indent=1)}

    def fill(folder: Path) -> None:
        for path, text in texts.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        if nlm:
            nlm.save(folder / NLM, acoustic.vocabulary)
        for place, part in parts.items():
            if destination:
                shutil.copytree(part, folder / place, ignore=lambda *_: [_SPEC])
            else:  # Within the cache, repositories share their graphs.
                (folder / place).symlink_to(os.path.relpath(part, (folder / place).parent))
        if destination and tensorrt and tensorrt_engine.can_build():
            shutil.copy(tensorrt_engine.cached_engine(folder), folder / ENGINE)

    if destination is None:
        names = [str(part.relative_to(cache_root())) for part in parts.values()]
        return cached("repository", [texts, names, identity(recipe.nlm or "")], fill)
    write_whole(destination.resolve(), fill)
    return destination


def _part(
    kind: str, source: str, settings: list[str], write: Callable[[Path], Spec], spec: type[Spec]
) -> tuple[Path, Spec]:
    adapter = TypeAdapter(spec)

    def fill(folder: Path) -> None:
        (folder / _SPEC).write_bytes(adapter.dump_json(write(folder)))

    folder = cached(kind, [GRAPH_REVISION, identity(source), settings], fill)
    return folder, adapter.validate_json((folder / _SPEC).read_bytes())
