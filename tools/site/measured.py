"""The performance and coverage pages, from benchmarks/results/."""

import json
from html import escape
from pathlib import Path

from replications import NAMES, literal, raw

ROOT = Path(__file__).resolve().parents[2]
PERFORMANCE = """---
title: Performance
subtitle: Speed and memory beside the peers.
---

`make bench` installs each peer in an environment of its own and times it beside us in one run
(`make bench FAMILIES=tda` for one family). Unless its line says otherwise, a time is the median
of five runs, in CPU seconds on one thread. Each line ends with the commit that it was measured at,
or first recorded in.
"""
ON_A_GPU = """`make gpu-check` runs the GPU tests of every family, times us beside the bare model on
the same GPU, and writes this section. It downloads nothing. Its times are by the clock.
"""
COVERAGE = """---
title: Coverage
subtitle: How often a 95% interval holds the true value, and a 5% test raises a false alarm.
---

Every figure is a percentage from a seeded simulation. The [formulas](../core/stats.ipynb) are the
same in all families but FEAT, which has [its own](../feat/intervals.ipynb).

```sh
python benchmarks/coverage_of_intervals.py
```

Under 24 rows or subsets, or 3 repeated trainings, a result carries a caution in its table and its
summary. No interval can allow for large values that are too rare for the sample to have met.
"""
COVERAGE_TABLES = {
    "scores": (
        "A score",
        "Coverage of the mean in 2,000 samples, so good to about 1 point. Real scores are each "
        "method's and control's in the [published run](eraser.qmd), resampled 2,000 times at 24 "
        "rows and 500 times otherwise.",
    ),
    "attribution": (
        "The other attribution metrics",
        "The same for the rest of that run, in 500 samples, so the worst of many is about 2 points "
        "too low. A score whose mean rests on a few huge rows needs far more than 24.",
    ),
    "pairs": (
        "Paired differences",
        "False alarms of one pair in `compare` whose true difference is 0, in 1,000 samples "
        "(2,000 against the mean).",
    ),
    "groups": (
        "Differences between groups",
        "How often `by_group` finds any difference, in 1,000 samples; a column gives the groups' "
        "sizes. All are false alarms but the last row. On skewed scores the tests are cautious, "
        "and a group of 10 rows or fewer seldom shows even a large difference.",
    ),
    "roar": (
        "ROAR: test rows and repeats",
        "400 simulated runs on 500 test rows, of a method that is as good as the control. ROAD has "
        "no repeats: its points are shares of hits, and its areas are paired differences.",
    ),
    "masks": (
        "ROAR: the luck of the training masks",
        "100 runs of `roar` with 100 training rows, 1,000 test rows and a learner that repeats "
        "itself exactly. A second random ranking should not differ from the control. The last "
        "column is a training row's part in the variance, as a percentage of a test row's; see "
        "[the allowance](../core/differences.ipynb).",
    ),
    "train_masks": (
        "ROAR: shuffled and random training masks",
        "False alarms of a ranking of noise in 200 such runs, for each of the other `train_masks`.",
    ),
    "tda": (
        "Training-data attribution",
        "Coverage in 400 samples, so good to about 2 points. Each case names its units. Where the "
        "true value is not 0, the mean of the samples stands in for it. Other scores of this "
        "family are means over rows.",
    ),
    "valuation": (
        "Data valuation",
        "Coverage of the LDS of one value per row in 2,000 samples, with its true value in "
        "brackets; and of both scores of the removal curves in 200 runs. A false alarm is a "
        "valuation of pure noise that differs from the control at the 5% level.",
    ),
    "feat": (
        "FEAT",
        "Coverage of one group's disparity ratio in 200 audits, and how many pass at a ratio of "
        "1.25. Only equal errors should. With rare large errors the interval of a small group "
        "does not hold, which is why [such a group cannot pass](../feat/contrasts.ipynb).",
    ),
}


def performance_row(row: dict) -> str:
    unit = row["unit"] if row["unit"] in ("x", "%") else f" {row['unit']}"
    limits = {"at least": row["at_least"], "at most": row["at_most"]}
    target = ", ".join(f"{k} {v:g}{unit}" for k, v in limits.items() if v is not None)
    verdict = "" if not target else "met" if row["met"] else "<b>MISSED</b>"
    value = f"{row['value']:,.0f}" if abs(row["value"]) >= 1000 else f"{row['value']:.3g}"
    return (
        f"<tr><td>{escape(row['name'])}<br><small class='text-muted'>{escape(row['method'])}"
        f". Commit {row['commit']}.</small></td><td class='text-nowrap'>{value}{escape(unit)}</td>"
        f"<td>{escape(target)}</td><td>{verdict}</td></tr>"
    )


def performance_table(path: Path) -> str:
    saved = json.loads(path.read_text())
    table = (
        '<div style="overflow-x:auto"><table class="table" '
        'data-quarto-disable-processing="true"><tr><th>what, and how</th><th>measured</th>'
        f"<th>target</th><th>outcome</th></tr>{''.join(map(performance_row, saved['rows']))}"
        "</table></div>"
    )
    return f"Hardware: {saved['hardware']}.\n\n{raw(table)}"


def performance_page() -> str:
    lines, folder = [PERFORMANCE], ROOT / "benchmarks" / "results"
    shared = {"retrain": "Retraining", "reading": "Reading tables", "compare": "Comparing methods"}
    first = {"attribution": "Attribution metrics", "prompts": "Generative models"}
    for family, name in (first | NAMES | shared).items():
        lines += [f"## {name}\n", performance_table(folder / f"{family}.json")]
    lines += ["## On a GPU\n", ON_A_GPU]
    if (folder / "gpu.json").exists():
        lines.append(table := performance_table(folder / "gpu.json"))
        if "ResNet-50 training" not in table:
            lines.append(
                "**Not measured:** the training of ROAR's ResNet-50 beside the bare model.\n"
            )
    else:
        lines.append("**Nothing has been measured on a GPU.**\n")
    return "\n".join(lines)


def coverage_page() -> str:
    saved = json.loads((ROOT / "benchmarks" / "results" / "coverage.json").read_text())
    lines = [COVERAGE]
    for name, (title, method) in COVERAGE_TABLES.items():
        columns = list(saved[name][0])
        cells = [[literal(str(cell)) for cell in row.values()] for row in saved[name]]
        rule = [":" + "-" * 12, *["--:"] * (len(columns) - 1)]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (columns, rule, *cells))
        lines += [f"## {title}\n", f"{method}\n", f"{table}\n"]
    return "\n".join(lines)


def pages() -> dict[str, str]:
    return {"performance": performance_page(), "coverage": coverage_page()}
