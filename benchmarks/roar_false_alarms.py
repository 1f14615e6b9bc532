"""How often ROAR tells a ranking of pure noise from random, with shuffled and random masks.

python benchmarks/roar_false_alarms.py [runs]
"""

import sys

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from xai_metrics import roar

STRENGTH = np.r_[2, 1, 1, np.zeros(7)]


def least_squares(data, seed):
    x, y = data
    weights = np.linalg.lstsq(np.c_[x, np.ones(len(x))], 2.0 * y - 1, rcond=None)[0]
    return lambda rows: (rows @ weights[:-1] + weights[-1] > 0).astype(int)


def is_alarm(learner, train_masks, seed):
    """One run with 100 training rows and 1,000 test rows, where the masks' luck counts most."""
    rng = np.random.default_rng(seed)
    x, maps = rng.normal(size=(2, 1100, 10))
    y = (x @ STRENGTH + rng.normal(size=1100) > 0).astype(int)
    task = (x[:100], y[:100]), (x[100:], y[100:]), {"noise": (maps[:100], maps[100:])}
    options = {"fractions": [0.5], "repeats": 3, "progress": False, "seed": seed}
    curves = roar.roar(learner, *task, train_masks=train_masks, **options)
    return curves.areas()["p_value"].item() < 0.05


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    for name, learner in {"least squares": least_squares, "tree": DecisionTreeClassifier()}.items():
        for train_masks in ("shuffled", "random"):
            share = np.mean([is_alarm(learner, train_masks, seed) for seed in range(runs)])
            print(f"{name}, {train_masks}: {share:.1%} of {runs} runs", flush=True)
