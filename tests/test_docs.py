from pathlib import Path

from delayed_fusion import Options


def options_table():
    rows = ["| Option | Default | Range | Meaning |", "|---|---|---|---|"]
    for name, field in Options.model_json_schema()["properties"].items():
        low = field.get("minimum", field.get("exclusiveMinimum"))
        limits = "" if low is None else f"{low} to {field.get('maximum', 'any')}"
        limits = f"{field['maxLength']} characters" if "maxLength" in field else limits
        limits = f"{field['maxItems']} terms" if "maxItems" in field else limits
        rows.append(f"| `{name}` | {field['default']} | {limits} | {field['description']} |")
    return "\n".join(rows)


def test_the_reference_follows_the_declared_options():
    page = (Path(__file__).parents[1] / "docs/usage.md").read_text()
    assert options_table() in page, f"docs/usage.md should hold:\n{options_table()}"
