"""The results pages, from results/."""

import json
from html import escape
from io import BytesIO
from pathlib import Path

from leads import LEADS, Lead

import xai_metrics as xm
from xai_metrics.cli.parameters import PROFILES, profile_parameters
from xai_metrics.core.collection import Picture
from xai_metrics.core.markup import image_html, warnings_html
from xai_metrics.core.result import Result

ROOT = Path(__file__).resolve().parents[2]
NAMES = {
    "eraser": "ERASER",
    "roar": "ROAR",
    "tda": "Training-data attribution",
    "counterfactual": "Counterfactuals",
    "feat": "FEAT",
}
COPIES = (
    "Some datasets were [copies in the public layout](../guides/datasets.qmd#downloads), so your "
    "numbers may differ."
)
FEW_NOTES = 10


def raw(html: str) -> str:
    return f"``````{{=html}}\n{html}\n``````\n"


def literal(text: str) -> str:
    """Text that Markdown leaves alone."""
    return "".join(f"\\{c}" if c in "\\`*_{}[]<>#$@|~^" else c for c in text)


def folded(caption: str, html: str) -> str:
    return f"<details><summary>{caption}</summary>{html}</details>"


def lead_section(lead: Lead) -> list[str]:
    lead.figure.savefig(png := BytesIO(), format="png", dpi=110)
    image = image_html(lead.caption, png.getvalue())
    figure = f"<figure>{image}<figcaption>{escape(lead.caption)}</figcaption></figure>"
    return [f"## {lead.title}\n", f"{literal(lead.finding)}\n", raw(figure)]


def run_section(name: str, record: dict) -> list[str]:
    family, _, cut_down = name.partition("-")
    run = record["settings"]
    larger = PROFILES[PROFILES.index(run["profile"]) + 1 :]
    same = profile_parameters(family, run["profile"])
    missing = [f"`{p}`" for p in larger if profile_parameters(family, p) != same]
    if cut_down:
        missing.insert(0, f"`{run['profile']}`, which the command below cuts down,")
    device = run.get("device", "CPU")
    gpu = "no GPU" if device == "CPU" else device
    whole = escape(json.dumps(record, indent=1, default=str))
    return [
        "## What was run\n",
        f"The `{run['profile']}` profile, at commit {record['commit']}. It took "
        f"{run['seconds'] / 60:.0f} minutes on a machine ({run['hardware']}, {gpu}).",
        "It was busy with other work, so take that as an upper bound." if device == "CPU" else "",
        f"**Not run at full size: {' and '.join(missing)}.**" if missing else "",
        COPIES if run["profile"] == "standard" else "",
        f"\n```sh\n{run['command']}\n```\n",
        f"The [notebook](../replication/{family}.ipynb) has the method, the "
        f"[family's page](../{family}/index.ipynb) explains the scores, and the "
        f"[API](../api/{family}.qmd) has the calls.\n",
        raw(folded("Parameters and versions", f"<pre>{whole}</pre>")),
    ]


def detail(title: str, result: Result) -> str:
    """A short result whole; of a long one, its line in a report, with the rest folded."""
    whole = result._section_html(title, 3)
    is_table = isinstance(result, xm.Table)
    if isinstance(result, Picture) or (is_table and len(result.notes) <= FEW_NOTES):
        return whole
    line = result._headline()
    verdict = f"<b>{line.verdict.capitalize()}.</b> " if line.verdict else ""
    opening = f"<p>{verdict}{escape(line.finding)} {escape(line.control)}</p>"
    warnings = warnings_html(line.warnings)
    return (
        opening + warnings + folded("All findings, figures and tables", whole.replace(warnings, ""))
    )


def page(name: str) -> str:
    """The page of results/FAMILY.json, or of a cut-down run in results/FAMILY-gpu.json."""
    family, _, cut_down = name.partition("-")
    results = xm.load(ROOT / "results" / f"{name}.json")
    title = f"{NAMES[family]}: results{' on a GPU' if cut_down else ''}"
    lines = [f'---\ntitle: "{title}"\ntoc-depth: 2\n---\n']
    for lead in LEADS[family](results):
        lines += lead_section(lead)
    lines += run_section(name, results.record)
    lines += ["## Every result\n", "*low* and *high* are the ends of a 95% interval.\n"]
    for title, result in results.items():
        lines += [f"### {literal(title)}\n", raw(detail(title, result))]
    return "\n".join(lines)


def pages() -> dict[str, str]:
    return {path.stem: page(path.stem) for path in sorted((ROOT / "results").glob("*.json"))}
