"""Time CARLA's own Benchmark class. Runs on Python 3.7 in CARLA's environment."""

import importlib
import importlib.util
import json
import statistics
import sys
import time
import types
from pathlib import Path

import numpy as np
import pandas as pd

# CARLA's __init__ files import TensorFlow and torch for its generators, which its scores never
# use. Its packages are entered without running those files; the scoring code is untouched.
home = Path(importlib.util.find_spec("carla").origin).parent
for name in "carla carla.data carla.data.catalog carla.models carla.recourse_methods".split():  # noqa: SIM905
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(home.joinpath(*name.split(".")[1:]))]
sys.modules["carla.models.catalog"] = types.SimpleNamespace(MLModelCatalog=type("Unused", (), {}))
Benchmark = importlib.import_module("carla.evaluation").Benchmark
MLModel = importlib.import_module("carla.models.api").MLModel
CsvCatalog = importlib.import_module("carla.data.catalog.csv_catalog").CsvCatalog

folder = Path(sys.argv[1])
case = json.loads((folder / "case.json").read_text())
layers = [(np.array(weight), np.array(bias)) for weight, bias in case["layers"]]


class Network(MLModel):
    feature_input_order = case["encoded"]
    backend = "numpy"
    raw_model = None
    calls = 0

    def predict(self, x):
        return self.predict_proba(x)[:, 1]

    def predict_proba(self, x):
        self.calls += 1
        for i, (weight, bias) in enumerate(layers):
            x = (np.maximum(x, 0) if i else x) @ weight + bias
        p = 1 / (1 + np.exp(-x))
        return np.hstack([1 - p, p])


data = CsvCatalog(
    str(folder / "table.csv"), case["categorical"], case["numbers"], case["immutable"], "label"
)
model = Network(data)
factuals, proposed = (
    model.get_ordered_features(data.transform(pd.read_csv(folder / name)))
    for name in ("factuals.csv", "counterfactuals.csv")
)
benchmark = Benchmark(
    model, types.SimpleNamespace(get_counterfactuals=lambda _: proposed), factuals
)
seconds = []
for _ in range(5):
    model.calls, start = 0, time.process_time()
    table = benchmark.run_benchmark()
    seconds.append(time.process_time() - start)
means = table.mean().to_dict()
print(json.dumps({"seconds": statistics.median(seconds), "calls": model.calls, "means": means}))
