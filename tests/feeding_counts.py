"""Counts of decodings, uploads and waits, for the tests and for benchmarks/bench_feeding.py."""

import os
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
from PIL import Image
from pretend_gpu import pretend_gpu

from xai_metrics import retrain, roar
from xai_metrics.attribution import paper_explainers
from xai_metrics.data.image_sets import Images, ImageSet


def jpegs(folder, n, size=8, seed=0):
    """`n` different JPEGs of two shapes and two classes, which stay on disk."""
    rng = np.random.default_rng(seed)
    paths = np.array([str(folder / f"{seed}-{i}.jpg") for i in range(n)], dtype=object)
    for i, path in enumerate(paths):
        shape = (2 * size, 3 * size, 3) if i % 3 else (3 * size, 2 * size, 3)
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(path)
    return ImageSet(paths, np.arange(n) % 2, size)


def small_resnet50_recipe(data, **changes):
    """ROAR's ResNet-50 recipe, with the small CNN as its model."""
    recipe = roar.resnet50_recipe(data, "food101", batch_size=8, micro_batch_size=4)
    small = {"model": roar.cnn_recipe(data).model, "epochs": 2, "schedule": None}
    return replace(recipe, **small | changes)


def decodings_in_a_run(folder, n, epochs, repeats):
    """How often Pillow opened each image in a plan and a run, and the number of trainings."""
    data = Images(jpegs(folder, n), jpegs(folder, n // 4, seed=1), ("a", "b"))
    recipe = small_resnet50_recipe(data, epochs=epochs, device="cpu")
    task = recipe, data.train, data.test, paper_explainers(["Sobel", "GRAD"])
    options = {"fractions": [0, 0.5], "leak_fractions": [0.5], "without_retraining": True}
    options |= {"repeats": repeats, "store": folder / "store", "progress": False}
    opened, pillow = [], Image.open

    def counted(file):
        opened.append(file.getvalue())
        return pillow(file)

    with (
        mock.patch.dict(os.environ, XAI_METRICS_CACHE=str(folder / "cache")),
        mock.patch.object(Image, "open", counted),
    ):
        trainings = roar.plan(*task, **options).trainings
        roar.roar(*task, **options)
    return Counter(opened), trainings


def steady_steps(job, steps, **pretend):
    """The uploads and the waits of the steps after a job's first, which must be in one epoch."""
    marks = []

    def schedule(epoch):  # called once in each step
        marks.append((len(gpu.uploads), len(gpu.waits)))
        return 0.01

    recipe = replace(job.learner, schedule=schedule, max_steps=steps + 1)
    with pretend_gpu(**pretend) as gpu:
        retrain.run([replace(job, learner=recipe)], progress=False)
    (uploads, waits), (last_upload, last_wait) = marks[0], marks[steps]
    return gpu.uploads[uploads:last_upload], gpu.waits[waits:last_wait]
