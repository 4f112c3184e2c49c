"""Assembles a repository from the exports of its models, which are cached apart."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from pydantic import TypeAdapter

from delayed_fusion.acoustic.spec import AcousticSpec
from delayed_fusion.errors import RequestError
from delayed_fusion.llm.spec import DEFAULT_CACHE_MEGABYTES, LlmSpec
from delayed_fusion.options import Options
from delayed_fusion.repository.layout import (
    ENGINE,
    GRAPH,
    LLM,
    SEARCH,
    checkpoint_folder,
    encoder_folder,
)
from delayed_fusion.repository.manifest import Manifest
from delayed_fusion.search.ctc.nlm import Lstm
from delayed_fusion.search.ctc.spec import ENCODER, NLM_FILE, CtcSpec
from delayed_fusion.search.joint.spec import AttentionSpec, JointSpec
from delayed_fusion.terms.term_list import terms_of
from delayed_fusion_export import tensorrt_engine
from delayed_fusion_export.configs import repository_texts, write_texts
from delayed_fusion_export.defaults import tuned_defaults, with_tuned_context
from delayed_fusion_export.recipe import Recipe
from delayed_fusion_export.store import cache_root, cached, check_empty, identity, write_whole

# Raise this when the graphs change, so that cached ones are exported again.
GRAPH_REVISION = 2
_ENCODER_REVISION = "3"  # The same, for the CTC model alone.
_SPEC = "spec.json"
Parts = dict[Path, Path]
"""Folders in the cache, each by its place in the repository."""


def build(recipe: Recipe, defaults: Options, destination: Path | None) -> Path:
    """Write to `destination`, or with None to the cache."""
    if destination:
        check_empty(destination)
    _check(recipe)
    model, parts = _ctc_model(recipe)
    nlm = Lstm.load(Path(recipe.nlm), model.vocabulary) if recipe.nlm else None
    if recipe.attention:
        model, parts = _with_attention(recipe, model, parts)
    megabytes, llm_spec = recipe.cache_megabytes or DEFAULT_CACHE_MEGABYTES[recipe.device], None
    if "llm" in recipe.sources:
        parts[LLM], llm_spec = _llm(recipe)
        llm_spec.slots(megabytes, 4 if recipe.device == "cpu" else 2)
    manifest = Manifest(
        sources=recipe.sources,
        device=recipe.device,
        precision=recipe.graph_precision,
        cache_megabytes=megabytes,
        deployment=recipe.deployment,
        defaults=defaults,
        tuned=tuned_defaults(model, has_llm=bool(llm_spec)),
        llm_spec=llm_spec,
        model=model,
    )
    # Defaults that cannot be honoured would have every request refused.
    terms_of(manifest.resolve(Options()), model.vocabulary, None)
    texts = repository_texts(manifest)

    def fill(folder: Path) -> None:
        write_texts(folder, texts)
        if nlm:
            nlm.save(folder / SEARCH / NLM_FILE, model.vocabulary)
        for place, part in parts.items():
            if destination:
                shutil.copytree(part, folder / place, ignore=lambda *_: [_SPEC])
            else:  # Within the cache, repositories share their graphs.
                (folder / place).symlink_to(os.path.relpath(part, (folder / place).parent))
        if destination and recipe.backend == "tensorrt" and tensorrt_engine.can_build():
            shutil.copy(tensorrt_engine.cached_engine(folder), folder / ENGINE)

    if destination is None:
        names = [str(part.relative_to(cache_root())) for part in parts.values()]
        return cached("repository", [texts, names, identity(recipe.nlm or "")], fill)
    write_whole(destination.resolve(), fill)
    return destination


def _check(recipe: Recipe) -> None:
    """Refuse what cannot work, before any download."""
    if recipe.device == "cuda" and recipe.graph_precision == "int8":
        raise RequestError("the int8 graphs run only on the CPU")
    if recipe.backend == "torch" and recipe.graph_precision == "int8":
        raise RequestError("int8 needs --backend onnxruntime")
    on_gpus = recipe.backend == "tensorrt" or recipe.encoder_gpu or recipe.llm_devices != [0]
    if recipe.device == "cpu" and on_gpus:
        raise RequestError("TensorRT and a choice of GPUs need --device cuda")
    if "language" in recipe.model_fields_set and not recipe.attention:
        raise RequestError("--language needs --attention")
    if recipe.attention and recipe.nlm:
        raise RequestError(
            "--nlm does not work in joint decoding, so it cannot go with --attention"
        )


def _ctc_model(recipe: Recipe) -> tuple[CtcSpec, Parts]:
    source, precision = recipe.sources.get("asr", ""), recipe.graph_precision
    for_torch = recipe.backend == "torch"

    def write(folder: Path) -> AcousticSpec:
        from delayed_fusion_export.encoder import export_encoder, export_for_torch

        if for_torch:
            return export_for_torch(source, precision, folder)
        return export_encoder(source, precision, folder / GRAPH)

    kind, place = ("checkpoint", checkpoint_folder) if for_torch else ("encoder", encoder_folder)
    folder, acoustic = _part(kind, source, [precision, _ENCODER_REVISION], write, AcousticSpec)
    model = CtcSpec(acoustic=with_tuned_context(acoustic), has_nlm=bool(recipe.nlm))
    return model, {place(ENCODER): folder}


def _with_attention(recipe: Recipe, ctc: CtcSpec, parts: Parts) -> tuple[JointSpec, Parts]:
    source, precision = recipe.sources["attention"], recipe.graph_precision

    def write(folder: Path) -> AttentionSpec:
        from delayed_fusion_export.attention import export_attention

        return export_attention(source, recipe.language, ctc.vocabulary, precision, folder)

    settings = [precision, recipe.language, *ctc.acoustic.labels]
    folder, attention = _part("attention", source, settings, write, AttentionSpec)
    graphs = {graph.relative_to(folder): graph for graph in sorted(folder.glob("*/1/*"))}
    return JointSpec(acoustic=ctc.acoustic, attention=attention), parts | graphs


def _llm(recipe: Recipe) -> tuple[Path, LlmSpec]:
    # On the CPU, half precision only serves to check an encoder's graph.
    source, precision = recipe.sources["llm"], recipe.graph_precision.replace("fp16", "fp32")

    def write(folder: Path) -> LlmSpec:
        from delayed_fusion_export.llm import export_llm

        return export_llm(source, recipe.device, precision, folder)

    return _part("llm", source, [recipe.device, precision], write, LlmSpec)


def _part[Spec](
    kind: str, source: str, settings: list[str], write: Callable[[Path], Spec], spec: type[Spec]
) -> tuple[Path, Spec]:
    """One model's folder in the cache, which `write` fills if it is missing, and its spec."""
    adapter = TypeAdapter(spec)

    def fill(folder: Path) -> None:
        (folder / _SPEC).write_bytes(adapter.dump_json(write(folder)))

    folder = cached(kind, [GRAPH_REVISION, identity(source), settings], fill)
    return folder, adapter.validate_json((folder / _SPEC).read_bytes())
