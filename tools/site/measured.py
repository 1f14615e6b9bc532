"""The results pages, from results/, and the performance page, from benchmarks/results/."""

import json
from html import escape
from pathlib import Path

import xai_metrics as xm
from xai_metrics.cli.parameters import PROFILES, profile_parameters

ROOT = Path(__file__).resolve().parents[2]
NAMES = {
    "eraser": "ERASER",
    "roar": "ROAR",
    "tda": "Training-data attribution",
    "counterfactual": "Counterfactuals",
    "feat": "FEAT",
}
PERFORMANCE = """---
title: Performance
subtitle: Speed and memory beside the peers.
---

`make bench` installs each peer in an environment of its own and times it beside us in one run
(`make bench FAMILIES=tda` for one family). Unless its line says otherwise, a time is the median
of five runs, in CPU seconds on one thread.
"""
ON_A_GPU = """`make gpu-check` runs the GPU tests of every family, times us beside the bare model on
the same GPU, and writes this section. It downloads nothing. Its times are by the clock.
"""


def raw(html: str) -> str:
    return f"``````{{=html}}\n{html}\n``````\n"


def literal(text: str) -> str:
    """Text that Markdown leaves alone."""
    return "".join(f"\\{c}" if c in "\\`*_{}[]<>#$@|~^" else c for c in text)


def results_page(family: str) -> str:
    results = xm.load(ROOT / "results" / f"{family}.json")
    run = results.record["settings"]
    larger = PROFILES[PROFILES.index(run["profile"]) + 1 :]
    same = profile_parameters(family, run["profile"])
    missing = [f"`{p}`" for p in larger if profile_parameters(family, p) != same]
    device = run.get("device", "CPU")
    gpu = "no GPU" if device == "CPU" else device
    lines = [
        f'---\ntitle: "{NAMES[family]}: results"\n---\n',
        f"These are the saved results of the `{run['profile']}` profile, which took "
        f"{run['seconds'] / 60:.1f} minutes on a machine ({run['hardware']}, {gpu}) "
        "that was also doing other work.",
        f"**Not run at full size: {' and '.join(missing)}.**" if missing else "",
        f"\n```sh\n{run['command']}\n```\n",
        f"The [notebook](../replication/{family}.ipynb) has the method, and the "
        f"[family's page](../{family}/index.ipynb) explains the scores. "
        "*low* and *high* are the ends of a 95% interval.\n",
    ]
    for title, result in results.items():
        lines += [f"## {literal(title)}\n", raw(result._section_html(title, 2))]
    record = escape(json.dumps(results.record, indent=1, default=str))
    folded = f"<details><summary>The whole record</summary><pre>{record}</pre></details>"
    return "\n".join([*lines, "## Parameters and versions\n", raw(folded)])


def performance_row(row: dict) -> str:
    unit = row["unit"] if row["unit"] in ("x", "%") else f" {row['unit']}"
    limits = {"at least": row["at_least"], "at most": row["at_most"]}
    target = ", ".join(f"{k} {v:g}{unit}" for k, v in limits.items() if v is not None)
    verdict = "" if not target else "met" if row["met"] else "<b>MISSED</b>"
    value = f"{row['value']:,.0f}" if abs(row["value"]) >= 1000 else f"{row['value']:.3g}"
    return (
        f"<tr><td>{escape(row['name'])}<br><small class='text-muted'>{escape(row['method'])}"
        f"</small></td><td class='text-nowrap'>{value}{escape(unit)}</td>"
        f"<td>{escape(target)}</td><td>{verdict}</td></tr>"
    )


def performance_table(path: Path) -> str:
    saved = json.loads(path.read_text())
    table = (
        '<div style="overflow-x:auto"><table class="table" '
        'data-quarto-disable-processing="true"><tr><th>what, and how</th><th>measured</th>'
        f"<th>target</th><th></th></tr>{''.join(map(performance_row, saved['rows']))}"
        "</table></div>"
    )
    return f"Hardware: {saved['hardware']}.\n\n{raw(table)}"


def performance_page() -> str:
    lines, folder = [PERFORMANCE], ROOT / "benchmarks" / "results"
    for family, name in (NAMES | {"retrain": "Retraining"}).items():
        lines += [f"## {name}\n", performance_table(folder / f"{family}.json")]
    lines += ["## On a GPU\n", ON_A_GPU]
    if (folder / "gpu.json").exists():
        lines.append(performance_table(folder / "gpu.json"))
    else:
        lines.append("**Nothing has been measured on a GPU.**\n")
    return "\n".join(lines)


def pages() -> dict[str, str]:
    return {family: results_page(family) for family in NAMES} | {"performance": performance_page()}
