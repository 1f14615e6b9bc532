"""Test and time the package on a CUDA GPU: `make gpu-check`.

It downloads nothing, and writes benchmarks/results/gpu.json for the performance page. The models
have random weights and the images are noise, which changes no time.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import torch
from bench_feeding import resnet50_throughput
from harness import ROOT, gpu_seconds, row, write_results
from torch.func import functional_call, grad, vmap
from torchvision.models import resnet50

from xai_metrics import attribution, eraser, retrain, tda
from xai_metrics.core.tensors import fit_to_memory, repeatable_kernels

Rows = list[dict[str, Any]]


def bare_rate(step: Callable[[], object], size: int, steps: int) -> float:
    """Rows a second of a step on one resident batch, after a warm-up."""

    def repeat() -> None:
        for _ in range(steps):
            step()

    step()
    return size * steps / gpu_seconds(repeat)


def noise(n: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n)
    return rng.standard_normal((n, 3, side, side), np.float32), np.arange(n) % 10


def gpu_tests(*selection: str) -> Rows:
    """Run the tests marked `gpu` in another process, which a CUDA error cannot spread from."""
    marked = [p for p in (ROOT / "tests").rglob("test_*.py") if "mark.gpu" in p.read_text()]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu and not hub"]
        subprocess.run([*command, f"--junitxml={report}", *(selection or marked)], cwd=ROOT)
        counts = ElementTree.parse(report).getroot()[0].attrib
    wrong = sum(int(counts[kind]) for kind in ("failures", "errors", "skipped"))
    method = f"of {counts['tests']} tests marked gpu, in {float(counts['time']):.0f} s"
    return [row("GPU tests that failed or skipped", wrong, "", at_most=0, method=method)]


def resnet9_training(n: int = 50_000, epochs: int = 24, side: int = 32) -> Rows:
    def train(data: Any, epochs: int) -> None:
        options = {"precision": "auto", "channels_last": True, "device": "cuda"}
        recipe = tda.reference_recipe("resnet9", (3, side, side), 10, epochs=epochs, **options)
        retrain.run([retrain.Job(recipe, data, output=None)], progress=False)

    x, y = noise(n, side)
    train((x[:1024], y[:1024]), 1)
    taken = gpu_seconds(lambda: train((x, y), epochs))
    method = (
        f"{epochs} epochs of {n:,} images in mixed precision, without augmentation, with hashing "
        f"and the upload: {n * epochs / taken:,.0f} images a second. The target is FFCV's "
        "published time on an A100"
    )
    return [row("One ResNet-9 training of CIFAR-10's size", taken, "s", at_most=36, method=method)]


def removal_throughput(n: int = 256, side: int = 224, size: int = 256, steps: int = 20) -> Rows:
    model, passed = resnet50().cuda().eval(), []
    model.register_forward_pre_hook(lambda _, inputs: passed.append(len(inputs[0])))
    x, _ = noise(n, side)
    options = {"metrics": ["comprehensiveness", "sufficiency"], "progress": False}
    options["groups"] = eraser.patch_groups(x.shape[1:], 16)

    def evaluate(images: np.ndarray) -> None:
        passed.clear()
        attribution.evaluate(model, images, {"pixels": images}, **options)

    evaluate(x[: max(2, n // 8)])
    taken = gpu_seconds(lambda: evaluate(x))
    ours, largest = sum(passed) / taken, max(passed)
    batch = torch.randn(size, 3, side, side, device="cuda")
    with torch.no_grad():
        bare = bare_rate(lambda: model(batch), size, steps)
    method = (
        f"comprehensiveness and sufficiency of a stored map and the control, for {n} images on the "
        f"host: {ours:,.0f} passes a second in default batches of up to {largest}, against "
        f"{bare:,.0f} on one resident batch of {size}"
    )
    name = "attribution.evaluate on ResNet-50, as a share of the bare model"
    return [row(name, 100 * ours / bare, "%", method=method)]


def gradient_throughput(
    n: int = 16_384, n_test: int = 500, side: int = 32, size: int = 256, steps: int = 10
) -> Rows:
    model = tda.reference_recipe("resnet9", (3, side, side), 10).build().cuda().eval()
    train, test = noise(n, side), noise(n_test, side)
    explainer = tda.GradientDot(batch_size=size, device="cuda")
    explainer.self_influence(model, test)
    ours = (n + n_test) / gpu_seconds(lambda: explainer(model, train, test))

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    row_bytes = sum(weight.nbytes for weight in weights.values())
    size = min(size, fit_to_memory("cuda", row_bytes, default=size))
    x, y = (torch.as_tensor(part[:size], device="cuda") for part in train)

    def loss(weights: dict[str, torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(functional_call(model, weights, x[None]), y[None])

    with repeatable_kernels("cuda"):
        bare = bare_rate(lambda: vmap(grad(loss), (None, 0, 0))(weights, x, y), size, steps)
    method = (
        f"GradientDot for {n_test} test and {n:,} training images on the host: {ours:,.0f} rows a "
        f"second with their inner products, against {bare:,.0f} for torch.func's gradients alone "
        f"on one resident batch of {size}. Both use cuDNN's repeatable kernels"
    )
    name = "TDA's gradients of ResNet-9, as a share of the bare model's"
    return [row(name, 100 * ours / bare, "%", method=method)]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(
            f"gpu-check needs a CUDA GPU, and torch {torch.__version__} finds none. Check that "
            "nvidia-smi shows one, with a driver that suits torch's CUDA version. Nothing was "
            "written. `make pretend-gpu` runs the same code without a GPU, and measures nothing."
        )
    gpu, rows = torch.cuda.get_device_name(), gpu_tests()
    write_results("gpu", rows, gpu=gpu)
    for measure in (resnet50_throughput, resnet9_training, removal_throughput, gradient_throughput):
        write_results("gpu", measure(), merge=True, gpu=gpu)  # kept even if a later one fails
        torch.cuda.empty_cache()
    if not rows[0]["met"]:
        sys.exit("Some GPU tests did not pass: see above.")


if __name__ == "__main__":
    main()
