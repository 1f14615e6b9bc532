"""What opens each results page: a finding and its figure, both made from the saved results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import xai_metrics as xm

OURS, PUBLISHED, CONTROL = "#1f6fb2", "#d1600f", "#8c959f"
VERDICTS = {"pass": ("o", "#1a7f37"), "inconclusive": ("s", "#bf8700"), "fail": ("X", "#cf222e")}


@dataclass
class Lead:
    title: str
    finding: str
    figure: Figure
    caption: str


def panels(rows: list[int], sharex: bool = False) -> tuple[Figure, list[Axes]]:
    """One panel under another, which a phone can show, each as tall as its rows."""
    heights = [0.22 * n + 0.75 for n in rows]
    figure = Figure(figsize=(5.6, sum(heights) + 0.2), layout="constrained")
    axes = figure.subplots(len(rows), squeeze=False, height_ratios=rows, sharex=sharex)
    return figure, list(axes[:, 0])


def dots(ax: Axes, title: str, rows: pd.DataFrame, value: str) -> None:
    """Each method's value with its interval, and the published value where there is one."""
    places = np.arange(len(rows))
    colours = [CONTROL if method == "random" else OURS for method in rows["method"]]
    ax.hlines(places, rows["low"], rows["high"], color=colours)
    ax.scatter(rows[value], places, color=colours, s=22, label="ours", zorder=3)
    if "published" in rows and rows["published"].notna().any():
        style = {"marker": "D", "s": 42, "facecolors": "none", "edgecolors": PUBLISHED}
        ax.scatter(rows["published"], places, label="published", **style)
    ax.set_yticks(places, rows["method"])
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
    ax.grid(axis="x", alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)


def legend(figure: Figure, ax: Axes, columns: int = 3) -> None:
    found = ax.get_legend_handles_labels()
    figure.legend(*found, loc="outside upper center", ncols=columns, frameon=False)


def eraser(results: xm.Collection) -> Iterator[Lead]:
    runs = {t.split(":")[0]: run for t, run in results.items() if t.endswith(": faithfulness")}
    shown, findings = {}, []
    for data, run in runs.items():
        table = run.to_frame()
        metric = "comprehensiveness" if "comprehensiveness" in set(table.metric) else "top_1_drop"
        shown[f"{data}: {metric}"] = rows = table[table.metric == metric]
        best, control = rows.iloc[0], rows[rows.method == "random"].iloc[0]
        findings.append(f"{data}, {best.method} ({best.value:.2f} against {control.value:.2f})")
    figure, axes = panels([len(rows) for rows in shown.values()])
    for ax, (title, rows) in zip(axes, shown.items(), strict=True):
        dots(ax, title, rows, "value")
    axes[-1].set_xlabel("fall in the output; higher is better")
    yield Lead(
        "Whose top features matter most?",
        f"The largest fall, against that of a random ranking: on {'; on '.join(findings)}. Methods "
        "that remove features themselves, as occlusion and leave one out do, are favoured here.",
        figure,
        "The fall in the model's output after removing each method's top features, with 95% "
        "intervals. It is a probability, and for planted sentences a log-probability.",
    )
    board = results["OpenXAI's synthetic leaderboard"]
    table = board.to_frame().rename(columns={"lowest": "low", "highest": "high"})
    methods = table.groupby("method", sort=False)
    figure, axes = panels(methods.size().tolist(), sharex=True)
    for ax, (method, rows) in zip(axes, methods, strict=True):
        dots(ax, method, rows.assign(method=rows["metric"]), "ours")
    legend(figure, axes[0])
    caption = "Our scores beside OpenXAI's. Lines span the fresh draws of the data."
    yield Lead("Beside the published numbers", board.notes[0], figure, caption)


def standing(protocol: str, rows: pd.DataFrame) -> str:
    """Which of one protocol's methods beat the random ranking, in a sentence."""
    groups = rows.groupby("finding", sort=False)["method"].agg(list)
    if len(groups) == 1:
        return f"Under {protocol}, every method is {groups.index[0]}."
    parts = [
        f"{' and '.join(methods)} {'is' if len(methods) == 1 else 'are'} {finding}"
        for finding, methods in groups.items()
    ]
    return f"Under {protocol}, {'; '.join(parts)}."


def roar(results: xm.Collection) -> Iterator[Lead]:
    areas = results["Area against random (points; positive is better)"]
    protocols = areas.to_frame().groupby("protocol", sort=False)
    figure, axes = panels(protocols.size().tolist(), sharex=True)
    for ax, (protocol, rows) in zip(axes, protocols, strict=True):
        dots(ax, protocol, rows, "area")
        ax.axvline(0, color=CONTROL)
    axes[-1].set_xlabel("points of accuracy lost beyond random")
    caption = "Each method's area against a random ranking, with 95% intervals. Above 0 is better."
    finding = " ".join(standing(protocol, rows) for protocol, rows in protocols)
    if any("give the class away" in line for run in results.values() for line in run.summary()):
        finding += " The leak check shows why they differ: ROAR's masks give the class away."
    yield Lead("Which methods beat a random ranking?", finding, figure, caption)

    paper = results["ROAR beside the paper's ResNet-50 on imagenet"]
    figure, axes = panels([8, 8], sharex=True)
    titles = {"here (%)": "ours", "published (%)": "published: ResNet-50 on ImageNet"}
    for ax, (column, title) in zip(axes, titles.items(), strict=True):
        for method, rows in paper.to_frame().groupby("method", sort=False):
            style = {"color": CONTROL, "linestyle": "--"} if method == "random" else {}
            ax.plot(rows["fraction"], rows[column], marker="o", ms=4, label=method, **style)
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
        ax.set_ylabel("accuracy (%)")
    axes[-1].set_xlabel("share of the values removed")
    legend(figure, axes[0])
    caption = (
        "Accuracy after removing and retraining; a good method falls below the dashed line. "
        "The data and the model differ from the paper's, so only the order compares."
    )
    yield Lead("Beside the published numbers", " ".join(paper.notes), figure, caption)


def tda_panels(table: pd.DataFrame, label: str) -> tuple[Figure, str]:
    experiments = table.groupby("experiment", sort=False)
    figure, axes = panels(experiments.size().tolist(), sharex=True)
    best = []
    for ax, (experiment, rows) in zip(axes, experiments, strict=True):
        dots(ax, experiment, rows, "ours")
        first = rows.loc[rows["ours"].idxmax()]
        best.append(f"{experiment}, {first.method} ({first.ours:.2f})")
    axes[-1].set_xlabel(f"{label}; higher is better")
    if "published" in table:
        legend(figure, axes[0])
    return figure, f"The highest {label}: on {'; on '.join(best)}."


def tda(results: xm.Collection) -> Iterator[Lead]:
    saved = results["LDS and mislabeling"]
    table = saved.to_frame()
    questions = {
        "lds": ("Which method predicts retraining?", "linear datamodeling score (LDS)"),
        "mislabeling": ("Which method finds wrong labels?", "ROC area"),
    }
    for metric, (title, label) in questions.items():
        figure, finding = tda_panels(table[table.metric.str.startswith(metric)], label)
        caption = f"Each method's {label}, with its 95% interval."
        if "published" in table:
            gaps = (table.ours - table.published)[table.metric.str.startswith(metric)].dropna()
            finding += f" {(gaps.abs() <= 0.05).sum()} of dattri's {len(gaps)} published values "
            finding += "are within 0.05 of ours."
            caption += " The published values were read off dattri's charts."
        yield Lead(title, finding, figure, caption)


def counterfactual(results: xm.Collection) -> Iterator[Lead]:
    ranks = results["Mean ranks"].to_frame().T
    figure, (ax,) = panels([len(ranks) + 7])
    ax.imshow(ranks, cmap="Blues_r", vmin=-2, vmax=ranks.shape[1], aspect="auto")
    for (row, column), rank in np.ndenumerate(ranks):
        ax.text(column, row, f"{rank:.1f}", ha="center", va="center")
    ax.set_xticks(range(ranks.shape[1]), ranks.columns, rotation=30, ha="right")
    ax.set_yticks(range(len(ranks)), ranks.index)
    firsts = {
        what: " and ".join(ranks.columns[ranks.loc[score] == ranks.loc[score].min()])
        for what, score in {"nearest": "l1", "fewest": "l0", "typical": "ynn"}.items()
    }
    finding = (
        "By mean rank, the nearest advice (l1) comes from {nearest}, the fewest changes (l0) from "
        "{fewest}, and the advice most like real rows of the wanted class (ynn) from {typical}. "
        "The paper's tables were not available to us, so no published number stands beside ours."
    )
    caption = "Each generator's mean rank over the tables, by score. Rank 1 is best, and darkest."
    yield Lead("Which generator is best at what?", finding.format(**firsts), figure, caption)


def feat(results: xm.Collection) -> Iterator[Lead]:
    saved = results["Perturbation and audit"]
    cases = saved.to_frame().query("metric in ('pr', 'fpr', 'fnr')")
    counts = cases["Perturbation passes"].str.split(" of ", expand=True).astype(int)
    cases = cases.assign(passes=100 * counts[0] / counts[1])
    figure, (ax,) = panels([12])
    for verdict, (marker, colour) in VERDICTS.items():
        rows = cases[cases["audit"] == verdict]
        style = {"marker": marker, "color": colour, "alpha": 0.7, "label": f"audit: {verdict}"}
        ax.scatter(rows["largest direct effect"], rows["passes"], **style)
    ax.set_xlabel("change in the rate when only the attribute changes")
    ax.set_ylabel("runs that Perturbation passes (%)")
    legend(figure, ax)
    caption = (
        "One mark for each classifier and rate. At the top right, a model decides by the attribute "
        "and still passes the perturbation test. We have no published numbers for these models."
    )
    yield Lead("What does the perturbation test miss?", saved.notes[0], figure, caption)


LEADS = {lead.__name__: lead for lead in (eraser, roar, tda, counterfactual, feat)}
