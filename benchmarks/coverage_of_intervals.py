"""How often each kind of interval covers, and each test raises a false alarm, by simulation.

Seeded, and not timed. It writes benchmarks/results/coverage.json, which the coverage page shows.
Names of tables on the command line (scores, attribution, pairs, groups, roar, masks, train_masks,
tda, feat) redo only those.
"""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from harness import ROOT
from scipy import stats
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import xai_metrics as xm
from xai_metrics.core.differences import paired, unpaired
from xai_metrics.core.stats import holm
from xai_metrics.roar.curves import gather

Rows = Iterator[dict[str, Any]]
SIZES = (5, 10, 24, 80)
POSITIVE, SHARE = (0, np.inf), (0, 1)
LAWS = {
    "normal": (stats.norm(), None),
    "exponential": (stats.expon(), POSITIVE),
    "lognormal": (stats.lognorm(1), POSITIVE),
    "beta(0.1, 2)": (stats.beta(0.1, 2), SHARE),
    "rare counts, Poisson(0.1)": (stats.poisson(0.1), POSITIVE),
    "rare hits, 0.5%": (stats.bernoulli(0.005), SHARE),
    "hits, 30%": (stats.bernoulli(0.3), SHARE),
}


def generator() -> np.random.Generator:
    return np.random.default_rng(0)


def percent(flags: Any) -> float:
    return round(100 * float(np.mean(flags)), 1)


def covered(ends: Any, truth: float) -> float:
    low, high = np.transpose(ends)
    return percent((low <= truth) & (truth <= high))


def by_size(case: str, measure: Callable[[int], float], unit: str = "rows") -> dict[str, Any]:
    return {"case": case} | {f"{n} {unit}": measure(n) for n in SIZES}


def score(samples: np.ndarray, bounds: Any = None) -> xm.Score:
    return xm.Score.of("m", samples, higher_is_better=True, rows="", bounds=bounds, record={})


def student(samples: np.ndarray) -> np.ndarray:
    half = stats.t.ppf(0.975, samples.shape[1] - 1) * stats.sem(samples, axis=1)
    return np.c_[samples.mean(axis=1) - half, samples.mean(axis=1) + half]


def real_scores(chosen: Callable[[str], bool]) -> Iterator[tuple[str, list[xm.Score]]]:
    """For each metric of the saved ERASER run, its scores on every data set."""
    by_metric: dict[str, list[xm.Score]] = {}
    for result in xm.load(ROOT / "results" / "eraser.json").values():
        for scores in result.results.values() if hasattr(result, "pairs") else ():
            for name in filter(chosen, scores):
                by_metric.setdefault(name, []).append(scores[name])
    yield from by_metric.items()


def real_rows(chosen: Callable[[str], bool], runs: int) -> Rows:
    def of_real(real: xm.Score, n: int) -> float:
        shape = runs if n == 24 else 500, n
        samples = generator().choice(real.samples[~np.isnan(real.samples)], shape)
        return covered([score(x, real.bounds).interval() for x in samples], real.value)

    for name, real in real_scores(chosen):
        case = f"{name}: the worst of {len(real)} real scores"
        yield by_size(case, lambda n, real=real: min(of_real(each, n) for each in real))


def is_erasers(metric: str) -> bool:
    agreement = ("token_f1", "iou_f1", "average_precision", "auprc")
    return metric in ("comprehensiveness", "sufficiency", *agreement)


def attribution() -> Rows:
    yield from real_rows(lambda metric: not is_erasers(metric), 500)


def scores() -> Rows:
    def of_law(law: Any, bounds: Any, n: int) -> float:
        samples = law.rvs((2000, n), random_state=generator())
        return covered([score(x, bounds).interval() for x in samples], law.mean())

    def widening(n: int) -> float:
        samples = generator().normal(size=(2000, n))
        ours = np.diff([score(x).interval() for x in samples]).mean()
        return round(100 * (ours / np.diff(student(samples)).mean() - 1), 1)

    def of_student(n: int) -> float:
        law = LAWS["beta(0.1, 2)"][0]
        return covered(student(law.rvs((2000, n), random_state=generator())), law.mean())

    for name, (law, bounds) in LAWS.items():
        yield by_size(name, lambda n, law=law, bounds=bounds: of_law(law, bounds, n))
    yield from real_rows(is_erasers, 2000)
    yield by_size("for comparison, Student's interval on beta(0.1, 2)", of_student)
    yield by_size("extra width over Student's interval, on normal data", widening)


def pairs() -> Rows:
    def alarms(first: np.ndarray, second: np.ndarray) -> float:
        both = ((score(a), score(b)) for a, b in zip(first, second, strict=True))
        found = (paired(a, b, a._effects(0), b._effects(0), 0.95) for a, b in both)
        return percent([pair["p_value"] < 0.05 for pair in found])

    def alike(law: Any, n: int) -> float:
        return alarms(*law.rvs((2, 1000, n), random_state=generator()).astype(float))

    def skewed(law: Any, n: int) -> float:
        samples = law.rvs((2000, n), random_state=generator())
        return alarms(samples, np.full(samples.shape, law.mean()))

    for name in ("normal", "lognormal", "beta(0.1, 2)", "hits, 30%"):
        yield by_size(f"both {name}", lambda n, law=LAWS[name][0]: alike(law, n))
    for name in ("exponential", "lognormal", "beta(0.1, 2)"):
        yield by_size(f"{name} against its mean", lambda n, law=LAWS[name][0]: skewed(law, n))


def groups() -> Rows:
    """The tests of `by_group` where all groups have one mean, and in the last row where not."""
    layouts = {"10, 500": [10, 500], "30, 500": [30, 500], "100, 100": [100, 100]}
    layouts["5, 10, 30, 100, 500"] = [5, 10, 30, 100, 500]

    def ours(a: np.ndarray, b: np.ndarray) -> float:
        return unpaired(score(a), score(b), 0.95)["p_value"]

    def welch(a: np.ndarray, b: np.ndarray) -> float:
        return stats.ttest_ind(a, b, equal_var=False).pvalue

    def findings(case: str, law: Any, first: Any = None, test: Any = ours) -> dict[str, Any]:
        row = {"case": case}
        for layout, sizes in layouts.items():
            rng, laws = generator(), [first or law] + [law] * (len(sizes) - 1)
            drawn = [f.rvs((1000, n), random_state=rng) for f, n in zip(laws, sizes, strict=True)]
            runs = (combinations(run, 2) for run in zip(*drawn, strict=True))
            row[layout] = percent([holm([test(*two) for two in run]).min() < 0.05 for run in runs])
        return row

    for name in ("normal", "exponential", "lognormal", "beta(0.1, 2)", "hits, 30%"):
        yield findings(name, LAWS[name][0])
    normal, skewed = stats.norm(), stats.lognorm(1)
    yield findings("normal, the first group 3 times as spread", normal, stats.norm(0, 3))
    narrow = stats.gamma(9, scale=1 / 9)
    yield findings(
        "the first group exponential, the others a third as spread", narrow, stats.expon()
    )
    yield findings("for comparison, Welch's test on lognormal", skewed, test=welch)
    yield findings("found: exponential, the first group doubled", stats.expon(), stats.expon(0, 2))


def roar() -> Rows:
    """Made-up hits: 500 test rows, and trainings whose accuracy varies by `spread`."""
    for spread, repeats in ((0, 2), (0.03, 2), (0.03, 3), (0.03, 5)):
        rng, points, alarms = generator(), [], []
        for _ in range(400):
            accuracy = 0.7 + spread * rng.normal(size=(2, 1, repeats, 1))
            hits = rng.random((2, 1, 1, 500)) < accuracy
            curves = gather("ROAR", {"random": hits[0], "other": hits[1]}, [0.5], np.arange(500))
            points.append(curves.means()[["low", "high"]].to_numpy()[0])
            alarms.append(curves.areas()["p_value"][0] < 0.05)
        yield {
            "case": f"{repeats} repeats that differ by {100 * spread:g} points",
            "a point covers": covered(points, 0.7),
            "false alarms": percent(alarms),
        }


def least_squares(data: Any, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    x, y = data
    weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], 2.0 * y - 1, rcond=None)[0]
    return lambda rows: (rows @ weights[:-1] + weights[-1] > 0).astype(int)


def masks() -> Rows:
    """Whole runs of `roar` with 100 training rows and 1,000 test rows."""
    strength = np.r_[2, 1, 1, np.zeros(7)]
    learners = {
        "least squares": least_squares,
        "decision tree": lambda data, seed: DecisionTreeClassifier(random_state=0).fit(*data),
        "nearest neighbour": lambda data, seed: KNeighborsClassifier(1).fit(*data),
    }
    for name, learner in learners.items():
        rng, noise, true, variances = generator(), [], [], []
        for seed in range(100):
            labels = [rng.integers(2, size=n) for n in (100, 1000)]
            data = [
                (rng.normal(size=(len(y), 10)) + np.outer(y - 0.5, strength), y) for y in labels
            ]
            maps = {"noise": (rng.random((100, 10)), rng.random((1000, 10))), "true": strength}
            options = {"fractions": [0, 0.5, 0.9], "repeats": 2, "progress": False, "seed": seed}
            curves = xm.roar.roar(learner, *data, maps, **options)
            areas = curves.areas().set_index("method")
            noise.append(areas.loc["noise", ["area", "low", "high"]].to_numpy(float))
            true.append(areas.loc["true", "low"] > 0)
            variances.append(curves.row_variance[1])
        area, low, high = np.transpose(noise)
        yield {
            "case": name,
            "false alarms": percent((low > 0) | (high < 0)),
            "false alarms from test rows alone": percent(area**2 > 1.96**2 * np.array(variances)),
            "the true ranking is found better": percent(true),
            "allowance needed (50 is given)": round(
                100 * (np.mean(area**2) / np.mean(variances) - 1) * 100 / 1000
            ),
        }


def train_masks() -> Rows:
    def is_alarm(learner: Any, kind: str, seed: int) -> bool:
        rng = np.random.default_rng(seed)
        x, maps = rng.normal(size=(2, 1100, 10))
        y = (x[:, :3] @ [2, 1, 1] + rng.normal(size=1100) > 0).astype(int)
        task = (x[:100], y[:100]), (x[100:], y[100:]), {"noise": (maps[:100], maps[100:])}
        options = {"fractions": [0.5], "repeats": 3, "progress": False, "seed": seed}
        curves = xm.roar.roar(learner, *task, train_masks=kind, **options)
        return curves.areas()["p_value"].item() < 0.05

    learners = {"least squares": least_squares, "decision tree": DecisionTreeClassifier()}
    for case, learner in learners.items():
        yield {"case": case} | {
            kind: percent([is_alarm(learner, kind, seed) for seed in range(200)])
            for kind in ("shuffled", "random")
        }


def tda() -> Rows:
    def unrelated(rng: np.random.Generator, m: int) -> list[xm.Score]:
        subsets = rng.random((m, 60)) < 0.5
        outputs = rng.normal(size=(m, 1)) + 0.1 * rng.normal(size=(m, 30))
        matrices = rng.normal(size=(2, 1, 60)) + 0.05 * rng.normal(size=(2, 30, 60))
        return [xm.tda.lds(matrix, subsets, outputs) for matrix in matrices]

    def lds_of_zero(m: int) -> float:
        rng = generator()
        return covered([unrelated(rng, m)[0].interval() for _ in range(400)], 0)

    def lds_difference(m: int) -> float:
        rng = generator()
        both = (unrelated(rng, m) for _ in range(400))
        found = [paired(a, b, a._effects(0), b._effects(0), 0.95) for a, b in both]
        return covered([(pair["low"], pair["high"]) for pair in found], 0)

    def around_mean(make: Callable[[np.random.Generator], xm.Score]) -> float:
        rng = generator()
        found = [make(rng) for _ in range(400)]
        return covered([each.interval() for each in found], np.mean([s.value for s in found]))

    def related(rng: np.random.Generator, m: int) -> xm.Score:
        truth, error = generator().normal(size=(2, 1, 60)) + 0.3 * rng.normal(size=(2, 30, 60))
        subsets = rng.random((m, 60)) < 0.5
        return xm.tda.lds(truth + error, subsets, subsets @ truth.T)

    def mislabeling(rng: np.random.Generator, n: int) -> xm.Score:
        wrong = np.arange(400) < n
        return xm.tda.mislabeling_detection(rng.normal(size=400) + 2 * wrong, wrong)

    def cardinality(rng: np.random.Generator, n: int) -> xm.Score:
        return xm.tda.top_k_cardinality(generator().normal(size=200) + rng.normal(size=(n, 200)))

    yield by_size("LDS of unrelated attributions (subsets)", lds_of_zero, "units")
    yield by_size("difference of two such LDS (subsets)", lds_difference, "units")
    for case, make in {
        "LDS of good attributions (subsets)": related,
        "mislabeling detection (mislabeled rows)": mislabeling,
        "top-k cardinality (test rows)": cardinality,
    }.items():
        yield by_size(case, lambda n, make=make: around_mean(lambda rng: make(rng, n)), "units")


def feat() -> Rows:
    """Two groups of one size. The model returns the column z, and so ignores the group."""

    def rates(rng: np.random.Generator, group: np.ndarray) -> tuple[Any, Any]:
        return (rng.random(len(group)) < 0.2 + 0.1 * group).astype(int), None

    def normal(rng: np.random.Generator, group: np.ndarray) -> tuple[Any, Any]:
        return np.full(len(group), 0.5), 0.5 + rng.normal(size=len(group))

    def rare(rng: np.random.Generator, group: np.ndarray) -> tuple[Any, Any]:
        large = np.where((group == 1) & (rng.random(len(group)) < 0.01), 201**0.5, 1)
        return np.full(len(group), 0.5), 0.5 + rng.uniform(0.8, 1.2, len(group)) * large

    cases = {
        "positive rates of 20% and 30%": ("pr", rates, 1.2),
        "equal normal errors": ("mse", normal, 1.0),
        "one group's MSE is tripled by 1% of its rows": ("mse", rare, 1.5),
    }
    options = {"method": "ratio", "threshold": 1.25, "permutations": 1, "progress": False}
    for case, (metric, draw, truth) in cases.items():
        for n in (24, 100, 1000):
            rng, group, ends, passes = generator(), np.arange(2 * n) % 2, [], []
            for _ in range(200):
                z, y = draw(rng, group)
                x = pd.DataFrame({"group": group, "z": z})
                audit = xm.feat.audit(
                    lambda t: t["z"].to_numpy(), x, y, attr="group", metric=metric, **options
                )
                ends.append(audit.estimates.loc[1, ["disparity_ratio_low", "disparity_ratio_high"]])
                passes.append(audit.verdict == "pass")
            found = {"covers": covered(np.array(ends, float), truth), "passes": percent(passes)}
            yield {"case": case, "rows in a group": n} | found


if __name__ == "__main__":
    tables = {
        table.__name__: table
        for table in (scores, attribution, pairs, groups, roar, masks, train_masks, tda, feat)
    }
    path = ROOT / "benchmarks" / "results" / "coverage.json"
    for name in sys.argv[1:] or tables:
        rows = list(tables[name]())
        print(pd.DataFrame(rows).to_string(index=False), flush=True)
        saved = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(saved | {name: rows}, indent=1) + "\n")
