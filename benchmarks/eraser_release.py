"""Timings for bench_eraser.py: `faithfulness` of the package in a given folder. Prints JSON."""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from captum.attr import InputXGradient
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

sys.path.insert(0, sys.argv[1])
from xai_metrics.eraser import faithfulness


def cases():
    torch.manual_seed(0)
    layers = nn.Linear(100, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 3)
    mlp, (x, maps) = nn.Sequential(*layers), torch.randn(2, 20_000, 100)
    yield "an MLP", (mlp, x, maps)
    yield "an MLP with Captum", (mlp, x[:5000], InputXGradient(mlp))
    layers = nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(1600, 10)
    yield "a CNN", (nn.Sequential(*layers), *torch.randn(2, 256, 3, 32, 32))
    frame = pd.DataFrame(x[:, :30].double().numpy()).add_prefix("c")
    lender = LogisticRegression().fit(frame, frame["c0"] > 0)
    yield "a logistic model of a frame", (lender, frame, maps[:, :30])
    words = np.random.default_rng(0).integers(500, size=(1000, 30))
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    reader = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, words[:, 0] % 2)
    yield "a bag of words", (reader, texts, "random")


if __name__ == "__main__":
    found = {}
    for name, arguments in cases():
        faithfulness(*arguments, progress=False)  # the first call pays for imports
        start = time.process_time()
        value = faithfulness(*arguments, progress=False)["comprehensiveness"].value
        found[name] = time.process_time() - start, value
    print(json.dumps(found))
