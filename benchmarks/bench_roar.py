"""ROAR's targets: imputation beside grad-cam, the cost of masking, and memory.

python benchmarks/bench_roar.py [imputation] [masking] [memory]
"""

import os
import resource
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import harness
import numpy as np
from PIL import Image

EPOCHS = 16  # in one run of the masking benchmark
SIDE = 160  # of the memory benchmark's images


def imputation():
    python = harness.peer_python("grad-cam", ["grad-cam==1.5.7"])
    cases, rows = harness.run_script(python, Path(__file__).with_name("peer_roar.py")), []
    for side, target in ((32, 5), (224, 4)):
        for kind in ("scattered", "blobs"):
            part = [case for case in cases if (case["side"], case["kind"]) == (side, kind)]
            ours, theirs = (1000 * np.array([c[who] for c in part]) for who in ("ours", "theirs"))
            each = ", ".join(f"{ratio:.1f}" for ratio in theirs / ours)
            method = (
                f"RGB, against grad-cam 1.5.7: {ours.mean():.2f} and {theirs.mean():.2f} ms an "
                f"image over fractions 0.1, 0.3, 0.5, 0.7 and 0.9, whose own ratios are {each}"
            )
            name, ratio = f"Imputation speed, {side}x{side}, {kind}", theirs.sum() / ours.sum()
            rows.append(harness.row(name, ratio, "x", at_least=target, method=method))
    error, method = max(case["error"] for case in cases), "the same cases, without noise"
    name = "Imputation, largest difference from grad-cam"
    return [*rows, harness.row(name, error, "", at_most=1e-5, method=method)]


def masking():
    from xai_metrics import retrain, roar
    from xai_metrics.data import load_images
    from xai_metrics.roar.masks import Removal
    from xai_metrics.roar.rankings import Rankings
    from xai_metrics.roar.splits import Split, mean_fill

    data = load_images("fashion-mnist", n_train=1024, n_test=1)
    split = Split(data.train.arrays(), "train")
    plain = retrain.Job(roar.cnn_recipe(data, epochs=1, device="cpu"), split.data, output=None)
    with tempfile.TemporaryDirectory() as folder:
        rankings = Rankings(split, {}, "value", 0)
        rankings.locate(Path(folder), [0.5], None)
        rankings.compute(lambda: None, None, False)
        view = Removal(rankings.files["random"], 392, fill=mean_fill(split))
        x, y = split.data
        ready = replace(plain, train=(view(x, np.arange(len(x))), y))
        seconds = {plain: [], replace(plain, train_view=view): [], ready: []}
        # Many short epochs in turn, because a machine's speed drifts by more than the effect.
        for _ in range(1 + harness.RUNS * EPOCHS):
            for job, times in seconds.items():
                start = time.process_time()
                retrain.run([job], progress=False)
                times.append(time.process_time() - start)
    clean, masked, held = (np.reshape(t[1:], (-1, EPOCHS)).mean(axis=1) for t in seconds.values())
    added = 100 * (masked / clean - 1)
    method = (
        f"the small CNN on 1,024 Fashion-MNIST images, half of the values removed at random: "
        f"{np.median(masked):.3f} s, against {np.median(clean):.3f} s on clean tensors held in "
        f"memory; five runs of {EPOCHS} epochs gave {added.min():.1f}% to {added.max():.1f}%. "
        f"Images masked beforehand and held in memory add {100 * np.median(held / clean - 1):.1f}%"
    )
    name = "Time that masking adds to an epoch"
    return [harness.row(name, np.median(added), "%", at_most=10, method=method)]


def peaks(folder, held):
    """In a fresh process: peak MiB, resident and in arrays, of a run on 500 files, then 5,000."""
    from torch import nn

    from xai_metrics import retrain, roar
    from xai_metrics.attribution import paper_explainers
    from xai_metrics.data.image_sets import ImageSet

    def model():  # small, so that the images are most of what a run could hold
        return nn.Sequential(nn.AvgPool2d(SIDE // 4), nn.Flatten(), nn.Linear(48, 2))

    def work(n):
        paths = np.array([f"{folder}/{i}.jpg" for i in range(n)], dtype=object)
        train = ImageSet(paths, np.arange(n) % 2, SIDE)
        train = train.in_memory() if held else train
        recipe = retrain.Recipe(model, epochs=1, micro_batch_size=32, device="cpu")
        task = recipe, train, train.subset(range(n // 5)), paper_explainers(["GRAD"])
        roar.roar(*task, fractions=[0.5], repeats=1, unit="pixel", batch_size=32, progress=False)

    os.environ["XAI_METRICS_CACHE"], found = folder, []
    for n in (100, 500, 5000):  # the first run loads the libraries' kernels
        traced = harness.peak_mib(partial(work, n))
        found.append([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, traced])
    print(found[1:])


def memory():
    rng, rows, limit = np.random.default_rng(0), [], 1.2
    with tempfile.TemporaryDirectory() as folder:
        for i in range(5000):
            coarse = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
            coarse.resize((SIDE, SIDE)).save(f"{folder}/{i}.jpg")
        small, large = harness.run_script(sys.executable, __file__, "--peaks", folder)
        held = harness.run_script(sys.executable, __file__, "--peaks", folder, "held")
    for i, name in enumerate(["Peak resident memory", "Peak memory in arrays"]):
        if (control := held[1][i] / held[0][i]) <= limit:
            raise RuntimeError(f"{name} grows only {control:.2f} times with every image held")
        method = (
            f"decoding, explaining, masking and retraining on 5,000 against 500 JPEGs of "
            f"{SIDE}x{SIDE}: {large[i]:.1f} and {small[i]:.1f} MiB. With every image held, even "
            f"as bytes, the ratio is {control:.2f} and misses the target"
        )
        name = f"{name} at ten times the images"
        rows.append(harness.row(name, large[i] / small[i], "x", at_most=limit, method=method))
    return rows


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peaks"]:
        peaks(sys.argv[2], held="held" in sys.argv[3:])
    else:
        parts = {part.__name__: part for part in (imputation, masking, memory)}
        for name in sys.argv[1:] or parts:
            harness.write_results("roar", parts[name](), merge=True)
