"""The rules of docs/architecture.md that can be read off the source."""

import ast
import re

import pytest

from tests.helpers import ROOT

# Each may import only itself and those before it.
LAYERS = [
    "arrays",
    "sizes",
    "script",
    "english",
    "typed_terms",
    "results",
    "errors",
    "options",
    "wire",
    "settings",
    "hub",
    "onnx_session",
    "cuda_graphs",
    "audio",
    "acoustic",
    "windowing",
    "llm",
    "terms",
    "fusion",
    "search.protocol",
    "search.kinds",
    "search.ctc",
    "search.joint",
    "text",
    "repository",
    "session",
    "stream_decoder",
    "decoder",
    "recognizer",
    "evaluation",
    "delayed_fusion_client",
    "delayed_fusion_gateway",
    "delayed_fusion_backends",
    "delayed_fusion_export",
    "delayed_fusion_cli",
]
SOURCES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts): path.read_text()
    for package in [ROOT / "delayed_fusion", *ROOT.glob("*/delayed_fusion_*")]
    for path in package.rglob("*.py")
}


def layer(module):
    name = f"{module.removeprefix('delayed_fusion.')}."
    return next((i for i, found in enumerate(LAYERS) if name.startswith(f"{found}.")), None)


def imports(source):
    """Every name from this project, wherever in the file it is imported."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith("delayed_fusion"))


def test_imports_run_one_way():
    faults = []
    for module in sorted(
        set(SOURCES) - {"delayed_fusion.__init__", "delayed_fusion.search.__init__"}
    ):
        assert layer(module) is not None, f"{module} has no place in LAYERS"
        for name in imports(SOURCES[module]):
            # The package's own front door leads to its last layers.
            target = LAYERS.index("recognizer") if layer(name) is None else layer(name)
            faults += [f"{module} imports {name}"] * (target > layer(module))
    assert len(SOURCES) > 100
    assert not faults


@pytest.mark.parametrize(
    ("search", "allowed"),
    [
        ("ctc", r"delayed_fusion\.(search\.(ctc|joint)|decoder)|delayed_fusion_export"),
        ("joint", r"delayed_fusion\.search\.joint|delayed_fusion_export"),
    ],
)
def test_only_the_export_reaches_past_a_searchs_spec(search, allowed):
    prefix = f"delayed_fusion.search.{search}"
    users = {
        m for m, source in SOURCES.items() if any(n.startswith(prefix) for n in imports(source))
    }
    assert {module for module in users if not re.match(allowed, module)} == set() != users


def test_only_the_script_module_splits_and_joins_words():
    handles_words = (
        r"delayed_fusion(\.(fusion|search|text|results|stream_decoder|decoder)|_client\.replay)"
    )
    by_hand = r'" "\.join|\.split\((" ")?\)|r?(partition|split|count)\(" "'
    modules = [module for module in SOURCES if re.match(handles_words, module)]
    assert len(modules) > 30
    assert not [module for module in modules if re.search(by_hand, SOURCES[module])]
