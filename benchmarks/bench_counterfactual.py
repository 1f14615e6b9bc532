"""Counterfactual scores beside CARLA, scikit-learn and DiCE. Needs Adult in $XAI_METRICS_DATA.

python benchmarks/bench_counterfactual.py [carla] [neighbours] [memory] [dice]
"""

import cProfile
import json
import pstats
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import sklearn
from harness import median_seconds, peak_mib, peer_python, row, run_script, write_results
from sklearn.compose import make_column_transformer
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from xai_metrics import counterfactual
from xai_metrics.counterfactual.neighbours import nearest
from xai_metrics.counterfactual.space import Space
from xai_metrics.data import load_table

HERE = Path(__file__).parent
PROFILED = {"calling the pipeline": "ask", "finding neighbours": "nearest"}
CARLA_NAMES = {
    "success_rate": "Success_Rate",
    "l1": "Distance_2",
    "l2_squared": "Distance_3",
    "linf": "Distance_4",
    "constraint_violation": "Constraint_Violation",
    "l0": "Distance_1",
    "redundancy": "Redundancy",
    "ynn": "y-Nearest-Neighbours",
}


@cache
def adult():
    """The table, a fitted pipeline, and 200 rows that it refuses."""
    table = load_table("adult")
    encoder = make_column_transformer(
        (MinMaxScaler(), table.x.select_dtypes("number").columns.tolist()),
        (OneHotEncoder(drop="if_binary"), list(table.categorical)),
        verbose_feature_names_out=False,
    )
    mlp = MLPClassifier((32, 16), learning_rate_init=0.01, tol=1e-2, random_state=0)
    pipeline = make_pipeline(encoder, mlp).fit(table.x, table.y)
    return table, pipeline, table.x[pipeline.predict(table.x) == 0].sample(200, random_state=0)


@cache
def solved():
    """A Growing Spheres counterfactual for each of those rows."""
    table, pipeline, factuals = adult()
    found = counterfactual.generate(
        pipeline, factuals, reference=table.x, method="growing_spheres", immutable=table.immutable
    )
    assert len(found.frame) == len(factuals)
    return found.frame


def run_carla(layers):
    table, pipeline, factuals = adult()
    python = peer_python(
        "carla",
        ["numpy==1.19.4", "pandas==1.1.4", "scikit-learn==0.23.2", "pyyaml"],
        ["--no-deps", "carla-recourse==0.0.5"],
        python="3.7",
    )
    case = {
        "layers": [[weight.tolist(), bias.tolist()] for weight, bias in layers],
        "encoded": pipeline[0].get_feature_names_out().tolist(),
        "numbers": table.x.select_dtypes("number").columns.tolist(),
        "categorical": table.categorical,
        "immutable": table.immutable,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "case.json").write_text(json.dumps(case))
        table.x.assign(label=table.y).to_csv(Path(folder, "table.csv"), index=False)
        factuals.to_csv(Path(folder, "factuals.csv"), index=False)
        solved().to_csv(Path(folder, "counterfactuals.csv"), index=False)
        return run_script(python, HERE / "counterfactual_carla.py", folder)


def carla():
    table, pipeline, factuals = adult()
    layers = list(zip(pipeline[1].coefs_, pipeline[1].intercepts_, strict=True))
    theirs, proposed, calls = run_carla(layers), solved(), []
    encoded = [pipeline[0].transform(rows) for rows in (factuals, proposed, table.x)]
    names = pipeline[0].get_feature_names_out().tolist()

    def network(x):
        calls.append(len(x))
        for i, (weight, bias) in enumerate(layers):
            x = (np.maximum(x, 0) if i else x) @ weight + bias
        return x[:, 0] > 0

    def same_input():
        fixed = [names.index("age"), names.index("sex_Male")]
        return counterfactual.evaluate(
            network, *encoded[:2], reference=encoded[2], immutable=fixed, target=1, scaling=None
        )

    def own_units():
        return counterfactual.evaluate(
            pipeline, factuals, proposed, reference=table.x, immutable=table.immutable, target=1
        )

    scores, n_calls = same_input(), len(calls)
    gap = max(
        abs(result[ours].value - theirs["means"][name])
        for result in (scores, own_units())
        for ours, name in CARLA_NAMES.items()
    )
    fast, full = median_seconds(same_input), median_seconds(own_units)
    profile = cProfile.Profile()
    profile.runcall(own_units)
    spent = pstats.Stats(profile).get_stats_profile()
    shares = {
        part: spent.func_profiles[function].cumtime / spent.total_tt
        for part, function in PROFILED.items()
    }
    where = ", ".join(f"{share:.0%} {part}" for part, share in shares.items())
    case = "200 Adult factuals, 48,832 reference rows; carla-recourse 0.0.5 on Python 3.7"
    peer = f"{case} takes {theirs['seconds'] * 1e3:.0f} ms"
    return [
        row("Model calls for the eight scores", n_calls, "calls", at_most=5,
            method=f"{case} makes {theirs['calls']:,}"),
        row("Eight scores: speed over CARLA, same encoded input", theirs["seconds"] / fast, "x",
            at_least=20, method=f"{peer}, ours {fast * 1e3:.0f} ms; the same NumPy network"),
        row("Eight scores: speed over CARLA, from text columns", theirs["seconds"] / full, "x",
            at_least=20,
            method=f"{peer} on encoded rows, ours {full * 1e3:.0f} ms through a pipeline; "
            f"our profile: {where}"),
        row("Largest difference from CARLA among the eight means", gap, "", at_most=1e-9,
            method=f"{case}; both forms of input"),
    ]  # fmt: skip


def large():
    """10,000 pairs and 500,000 distinct rows: Adult drawn with replacement, with new weights."""
    table, _, _ = adult()
    rng = np.random.default_rng(0)
    rows = table.x.sample(520_000, replace=True, random_state=0, ignore_index=True)
    rows["fnlwgt"] = rng.permutation(rows["fnlwgt"]) + rng.integers(0, 1000, len(rows))
    return rows[:10_000], rows[10_000:20_000], rows[20_000:]


def search(name, queries, reference, algorithms):
    encode = adult()[1][0].transform
    queries, reference = encode(queries), encode(reference)

    def ours():
        space = Space.fit(queries, reference, scaling=None)
        return nearest(space, space.factuals, 5)

    theirs = {
        kind: median_seconds(
            lambda kind=kind: NearestNeighbors(algorithm=kind).fit(reference).kneighbors(queries)
        )
        for kind in algorithms
    }
    seconds = median_seconds(ours)
    listed = ", ".join(f"{kind} {value * 1e3:.0f} ms" for kind, value in theirs.items())
    method = (
        f"scikit-learn {sklearn.__version__}, fit and query: {listed}; ours {seconds * 1e3:.0f} ms"
    )
    return row(name, min(theirs.values()) / seconds, "x", at_least=1, method=method)


def neighbours():
    _, queries, reference = large()
    name = "Neighbour search: speed over scikit-learn's fastest, {}"
    every = ["brute", "kd_tree", "ball_tree"]
    return [
        search(name.format("200 by 48,832"), solved(), adult()[0].x, every),
        search(name.format("2,000 by 100,000"), queries[:2000], reference[:100_000], every),
    ]


def memory():
    table, pipeline, _ = adult()
    factuals, others, reference = large()
    classes = pipeline.predict(reference[:50_000])
    pools = [reference[:50_000][classes == 1 - label] for label in (0, 1)]
    proposed, labels = others.copy(), pipeline.predict(factuals)
    for label, pool in enumerate(pools):
        proposed[labels == label] = pool[: (labels == label).sum()].set_axis(
            proposed.index[labels == label]
        )
    results, start = [], time.process_time()
    options = {"reference": reference, "immutable": table.immutable}
    peak = peak_mib(
        lambda: results.append(counterfactual.evaluate(pipeline, factuals, proposed, **options))
    )
    assert results[0]["ynn"].n_undefined == 0
    method = (
        "resampled Adult with text columns, every counterfactual valid; tracemalloc peak; "
        f"{time.process_time() - start:.1f} s"
    )
    name = "Working memory, 10,000 factuals against 500,000 rows"
    return [row(name, peak, "MiB", at_most=1024, method=method)]


def dice_python():
    # DiCE 0.12 needs pandas 2. Its scikit-learn backend uses neither XGBoost nor LightGBM.
    return peer_python("dice", ["--no-deps", "dice-ml==0.12", "raiutils"], ["pandas<3"])


def dice():
    report = run_script(dice_python(), HERE / "counterfactual_dice.py")
    print(json.dumps(report, indent=1))
    runs = report["runs"]
    assert report["generate"]["success_rate"] > 0
    agreed = sum(run["agreed"] for run in runs.values()) / sum(r["factuals"] for r in runs.values())
    listed = ", ".join(f"{m} {r['returned']} rows for {r['factuals']}" for m, r in runs.items())
    method = f"dice-ml {report['version']}, pipeline on Adult, one call each: {listed} factuals"
    name = "DiCE output: factuals whose validity and L0 match a calculation by hand"
    return [row(name, 100 * agreed, "%", at_least=100, method=method)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (carla, neighbours, memory, dice)}
    for chosen in sys.argv[1:] or parts:
        write_results("counterfactual", parts[chosen](), merge=True)
