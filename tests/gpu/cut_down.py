"""The `gpu` and `paper` profiles and `make gpu-check`, cut down: `make pretend-gpu` runs this file.

A profile keeps its settings, apart from sizes. Small stand-ins take the place of image datasets and
pretrained weights, so the scores mean nothing, and are thrown away.
"""

import json
import shutil
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from language_models import tiny_lm
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from small_models import tiny_bert
from torchvision.models import resnet50

import xai_metrics as xm
from xai_metrics.cli.parameters import FAMILIES, declared, notebook_path, profile_parameters
from xai_metrics.data import images
from xai_metrics.data.image_sets import ImageSet
from xai_metrics.tda import recipes

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "benchmarks"))
pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::UserWarning")]

SMALL = {
    "eraser": {
        **{"n_rows": 8, "n_images": 3, "n_texts": 3, "ig_steps": 2, "fractions": [0.25, 0.5]},
        **{"n_subsets": 3, "curve_steps": 2, "n_neighbours": 1, "perceptron_neighbours": 1},
        **{"randomization_steps": 2, "openxai_draws": 2, "tris": ["linear"]},
        **{"n_questions": 2, "n_sentences": 4, "source_subsets": 4},
    },
    "roar": {
        **{"n_train": 6, "n_test": 6, "epochs": 1, "steps": 1, "batch_size": 6, "workers": 0},
        **{"methods": ["SG-SQ-GB", "IG"], "samples": 2, "ig_steps": 2, "synthetic_draws": 1},
        **{"fractions": [0, 0.9], "leak_fractions": [], "repeats": 1},
    },
    "tda": {
        **{"n_train": 12, "n_test": 6, "epochs": 1, "n_subsets": 3, "repeats": 1},
        **{"ensemble": 1, "dimensions": 4},
    },
    "counterfactual": {"datasets": ["irish"], "n_factuals": 4, "dice": False},
    "feat": {"studies": ["compas"], "runs": 2, "permutations": 19},
}
CASES = [  # a profile that is the same as the one before it is run once
    (family, profile)
    for family in FAMILIES
    for profile in ("gpu", "paper")
    if profile == "gpu" or profile_parameters(family, "gpu") != profile_parameters(family, profile)
]


def digits(channels, side):
    """Three classes of scikit-learn's digits, as training and test images of any shape."""
    x, y = load_digits(n_class=3, return_X_y=True)
    x = torch.nn.functional.interpolate(torch.tensor(x * 15).reshape(-1, 1, 8, 8), side)
    pixels = x.expand(-1, channels, -1, -1).numpy().astype(np.uint8)
    return ImageSet(pixels[:60], y[:60]), ImageSet(pixels[60:90], y[60:90]), ["0", "1", "2"]


def photographs(root):
    """JPEG files in Food-101's layout."""
    (root / "meta").mkdir(parents=True)
    for split, part in zip(("train", "test"), digits(3, 40), strict=False):
        listed = {}
        for row, (image, label) in enumerate(zip(*part.arrays(), strict=True)):
            path = root / "images" / str(label) / f"{split}{row}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(255 * image.transpose(1, 2, 0))).save(path)
            listed.setdefault(str(label), []).append(f"{label}/{path.stem}")
        (root / "meta" / f"{split}.json").write_text(json.dumps(listed))
    return root


@pytest.fixture
def stand_ins(monkeypatch, tmp_path):
    named = {
        "mnist": lambda: digits(1, 16),
        "fashion-mnist": lambda: digits(1, 8),
        "cifar10": lambda: digits(3, 4),
        "food101": lambda: images._from_path(photographs(tmp_path / "food-101"), 32),
        "imagenet-sample": lambda: (*digits(3, 32)[:2], list(map(str, range(1000)))),
    }
    monkeypatch.setattr(images, "_named", lambda *_: named)
    # TDA's many passes would take minutes. The measurements below run the real ResNet-9.
    monkeypatch.setitem(recipes._MODELS, "resnet9", narrow_network)


def narrow_network(shape, classes):
    unit = torch.nn.Conv2d(shape[0], 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU()
    head = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(4, classes)
    return torch.nn.Sequential(*unit, *head)


def untrained_models(folder):
    """ERASER's three models, saved as Hugging Face keeps them."""
    image, text = folder / "resnet50.untrained", folder / "bert"
    image.mkdir()
    save_file(resnet50(zero_init_residual=True).state_dict(), image / "model.safetensors")
    bert, tokenizer = tiny_bert(positions=128)
    tokenizer.model_max_length = 128
    bert.float().save_pretrained(text)
    tokenizer.save_pretrained(text)
    t5, pairs = tiny_lm("t5")
    t5.generation_config.suppress_tokens = pairs.all_special_ids  # no answer is empty
    for part in (t5, pairs):
        part.save_pretrained(folder / "t5")
    return {
        "image_model": str(image),
        "text_model": str(text),
        "language_model": str(folder / "t5"),
    }


@pytest.fixture
def layer_calls():
    """Calls of convolutions and embeddings: under "cuda", or under the line that ran one here."""
    calls = Counter()

    def count(layer, inputs):
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Embedding):
            if inputs[0].device.type == "cuda":
                calls["cuda"] += 1
                return
            frames = traceback.walk_stack(None)
            stack = [f"{f.f_globals.get('__name__')}.{f.f_code.co_name}" for f, _ in frames]
            # Whether a model learned what TDA planted is judged in the driver, on a few rows.
            if "xai_metrics.tda.experiments.output" not in stack:
                calls[" < ".join(name for name in stack if name.startswith("xai_metrics"))] += 1

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        yield calls


def run_notebook(family, parameters):
    """Run a replication in this process, where the pretend GPU is."""
    scope = {"__name__": "__main__"}
    for number, cell in enumerate(json.loads(notebook_path(family).read_bytes())["cells"]):
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), f"{family}, cell {number}", "exec"), scope)
            if "parameters" in cell["metadata"].get("tags", ()):
                scope |= parameters


@pytest.mark.parametrize(("family", "profile"), CASES)
def test_a_profile_runs_on_the_gpu(family, profile, stand_ins, layer_calls, tmp_path, request):
    assert SMALL[family].keys() <= declared(family).keys()
    parameters = profile_parameters(family, profile) | SMALL[family] | {"out_dir": str(tmp_path)}
    if family in ("eraser", "counterfactual", "feat"):
        parameters["data_dir"] = str(request.getfixturevalue("shared") / "data")
    if family == "eraser":
        parameters |= untrained_models(tmp_path)

    run_notebook(family, parameters)

    assert xm.load(tmp_path / "results.json").summary()
    assert set(layer_calls) == ({"cuda"} if "device" in declared(family) else set())


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("resnet50_throughput", {"steps": 1, "batch_size": 2}),
        ("resnet9_training", {"n": 4, "epochs": 1, "side": 4}),
        ("removal_throughput", {"n": 2, "side": 32, "size": 2, "steps": 1}),
        ("gradient_throughput", {"n": 4, "n_test": 2, "side": 4, "size": 2, "steps": 1}),
    ],
)
def test_the_measurements_of_gpu_check_run(name, sizes, layer_calls):
    import gpu_check

    rows = getattr(gpu_check, name)(**sizes)
    assert rows and all(0 < row["value"] < np.inf for row in rows)
    assert set(layer_calls) == {"cuda"}


def test_gpu_check_counts_the_tests_that_do_not_pass(tmp_path):
    import gpu_check

    tests = "import pytest\npytestmark = pytest.mark.gpu\ndef test_a(): pass\ndef test_b(): 1 / 0\n"
    (tmp_path / "test_two.py").write_text(tests)
    [row] = gpu_check.gpu_tests(str(tmp_path / "test_two.py"))
    assert (row["value"], row["met"]) == (1, False) and row["method"].startswith("of 2 tests")


def test_gpu_check_refuses_without_a_gpu(monkeypatch):
    import gpu_check

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="needs a CUDA GPU"):
        gpu_check.main()


def test_the_performance_page_shows_a_gpu_only_when_one_was_measured(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools" / "site")
    import harness
    import measured

    folder = tmp_path / "benchmarks" / "results"
    shutil.copytree(ROOT / "benchmarks" / "results", folder, ignore=lambda *_: ["gpu.json"])
    for module in (harness, measured):
        monkeypatch.setattr(module, "ROOT", tmp_path)
    assert "Nothing has been measured on a GPU" in measured.performance_page()
    harness.write_results("gpu", [harness.row("A share", 1, "%", method="")], gpu="Some card")
    page = measured.performance_page()
    assert "Some card" in page and "A share" in page and "Nothing has been" not in page
