"""One side of one TDA benchmark: `python tda_cases.py CASE`. Prints its figures as JSON."""

import json
import os
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import median_seconds
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

TEST_ROWS, TRAIN_ROWS, SUBSETS = 1000, 50_000, 100
MODELS, EPOCHS, BATCH, RATE = 32, 20, 32, 0.01


def scoring_case():
    """Float32 attributions, subsets as row numbers, and logits that partly follow their sums."""
    rng = np.random.default_rng(0)
    attributions = rng.standard_normal((TEST_ROWS, TRAIN_ROWS), dtype=np.float32)
    indices = np.stack([rng.permutation(TRAIN_ROWS)[: TRAIN_ROWS // 2] for _ in range(SUBSETS)])
    masks = np.zeros((SUBSETS, TRAIN_ROWS), dtype=bool)
    np.put_along_axis(masks, indices, True, axis=1)
    logits = rng.standard_normal((SUBSETS, TEST_ROWS, 10), dtype=np.float32)
    logits[..., 0] += masks @ attributions.T / 200
    return attributions, indices, masks, logits, np.zeros(TEST_ROWS, dtype=np.int64)


def timed(work):
    values = []
    return {"seconds": median_seconds(lambda: values.append(work())), "value": values[-1]}


def our_scoring():
    from xai_metrics import tda

    attributions, _, masks, logits, labels = scoring_case()

    def score(matrix):
        return tda.lds(matrix, masks, tda.margin(logits, labels)).value

    return {kind: timed(partial(score, attributions.astype(kind))) for kind in ("f4", "f8")}


def quanda_scoring():
    from quanda.metrics.ground_truth import LinearDatamodelingMetric

    attributions, indices, _, logits, labels = scoring_case()
    metric = LinearDatamodelingMetric(
        nn.Linear(1, 10),
        TensorDataset(torch.zeros(TRAIN_ROWS, 1), torch.zeros(TRAIN_ROWS)),
        m=SUBSETS,
        subset_ids=indices.tolist(),
        subset_ckpt_filenames=[""] * SUBSETS,
    )
    given = dict(enumerate(torch.from_numpy(logits)))

    def score():
        metric.reset()
        tensors = map(torch.from_numpy, (attributions, labels))
        metric.update(*tensors, torch.zeros(TEST_ROWS, 1), subset_logits=given)
        return metric.compute()["score"]

    return timed(score)


def small_mlp():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))


def retraining_case():
    """Digits, and attributions that are the signed similarity of the images."""
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    x, y = (x[order] / 16).astype(np.float32), y[order]
    train, test = (x[:1200], y[:1200]), (x[1200:1400], y[1200:1400])
    distances = ((test[0][:, None] - train[0]) ** 2).sum(axis=2)
    signs = np.where(test[1][:, None] == train[1], 1, -1).astype(np.float32)
    return train, test, signs * np.exp(-distances)


def our_retraining():
    from xai_metrics import tda
    from xai_metrics.retrain import Recipe

    train, test, attributions = retraining_case()
    recipe = Recipe(small_mlp, epochs=EPOCHS, batch_size=BATCH, lr=RATE, stack=MODELS, device="cpu")

    def score():
        truth = tda.train_subsets(recipe, train, test, n_subsets=MODELS, progress=False)
        return tda.lds(attributions, truth.subsets, truth.outputs).value

    return timed(score)


def quanda_retraining():
    from quanda.metrics.ground_truth import LinearDatamodelingMetric
    from quanda.utils.training import Trainer

    train, test, attributions = retraining_case()
    dataset = TensorDataset(*map(torch.from_numpy, train))
    loss = nn.CrossEntropyLoss()
    trainer = Trainer(torch.optim.Adam, RATE, EPOCHS, loss, logger=False, enable_progress_bar=False)

    def score():
        metric = LinearDatamodelingMetric(
            small_mlp(), dataset, trainer, m=MODELS, batch_size=BATCH, cache_dir=os.getcwd()
        )
        metric.update(*map(torch.from_numpy, (attributions, test[1], test[0])))
        return metric.compute()["score"]

    return timed(score)


def our_memory():
    """Peak MiB that `lds` allocates on a matrix on disk, the result that it returns included."""
    from xai_metrics import tda

    attributions, _, masks, logits, labels = scoring_case()
    peaks = {}
    for copies in (1, 10):
        path, shape = Path(f"{copies}.npy"), (copies * TEST_ROWS, TRAIN_ROWS)
        stored = np.lib.format.open_memmap(path, "w+", np.float32, shape)
        stored.reshape(copies, TEST_ROWS, TRAIN_ROWS)[:] = attributions
        del stored
        outputs = np.tile(tda.margin(logits, labels), copies)
        tracemalloc.start()
        tda.lds(path, masks, outputs)
        peaks[copies] = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
    return peaks


def mislabeling():
    """The ROC areas behind the notes on the MNIST MLP, with the wrong labels of `standard`."""
    from dattri.algorithm.trak import TRAKAttributor
    from dattri.task import AttributionTask

    from xai_metrics import retrain, tda
    from xai_metrics.data import load_images

    data = load_images("mnist-5k", n_train=4500, n_test=500)
    x, y = data.train.arrays()
    x = (x - x.mean()) / x.std()
    recipe = tda.reference_recipe("mlp", x.shape[1:], 10, stack=10, device="cpu")

    class FinalModels(tda.TracIn):
        def self_influence(self, model, train):
            jobs = [
                retrain.Job(recipe, train, seed=s, output=None, keep="model") for s in range(10)
            ]
            finals = [outcome.model() for outcome in retrain.run(jobs, progress=False)]
            return super().self_influence(finals, train)

    def trak(model):
        def margin(params, row):
            logits = torch.func.functional_call(model, params, row[0][None])[0]
            own = torch.arange(10) == row[1]
            return (logits * own).sum() - logits.masked_fill(own, -torch.inf).logsumexp(0)

        task = AttributionTask(margin, model, model.state_dict())
        return TRAKAttributor(task, lambda params, row: margin(params, row).sigmoid())

    explainers = {
        "TracIn over checkpoints": tda.TracIn(),
        "TracIn over ten final models": FinalModels(),
        "TRAK": tda.TRAK(),
        "dattri's TRAK": tda.Dattri(trak, batch_size=900),
    }
    options = {"tasks": [tda.FlippedLabels()], "progress": False}
    found = tda.benchmark(recipe, (x, y), (x[:2], y[:2]), explainers, **options)["flipped_labels"]
    return {name: found.results[name]["mislabeling_roc_auc"].value for name in explainers}


def guide(path):
    """Run every cell of a notebook in this interpreter's kernel, and keep the results."""
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(path, as_version=4)
    metadata = dict(notebook.metadata)
    NotebookClient(notebook, record_timing=False).execute()
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [out for out in cell.outputs if out.output_type == "execute_result"]
        for part in (cell, *cell.outputs):
            part.execution_count = None
    notebook.metadata = metadata
    nbformat.write(notebook, path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
