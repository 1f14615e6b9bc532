"""What it costs to feed a GPU: decodings, uploads, waits and the host's time.

python benchmarks/bench_feeding.py [decoding] [steps] [streaming]

These need no GPU. `resnet50_throughput` does, and `make gpu-check` calls it.
"""

import os
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import harness
import numpy as np
import torch
from PIL import Image

from xai_metrics import roar
from xai_metrics.core.rows import RowReader
from xai_metrics.data.image_sets import Images, ImageSet
from xai_metrics.retrain import Job, feeding, training
from xai_metrics.retrain.augmentation import crop_boxes
from xai_metrics.roar.masks import RankFile, Removal
from xai_metrics.roar.paper import clean_data

sys.path.insert(0, str(harness.ROOT / "tests"))
import feeding_counts as counts

UNITS = 3 * 224 * 224


@contextmanager
def photographs(n):
    """`n` different JPEGs of 512 by 384 as training images, and a view that masks half of each."""
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, XAI_METRICS_CACHE=folder),
    ):
        paths = np.array([f"{folder}/{i}.jpg" for i in range(n)], dtype=object)
        ranks = RankFile(Path(folder), "key", n, (3, 224, 224), cuts=(UNITS // 2, UNITS))
        order = rng.permutation(UNITS)
        for row, path in enumerate(paths):
            coarse = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
            coarse.resize((512, 384)).save(path)
            ranks.write(np.array([row]), np.roll(order, row)[None])
        train = ImageSet(paths, np.arange(n) % 101)
        view = Removal(ranks, UNITS // 2, fill=np.full((3, 1, 1), 0.45))
        yield Images(train, train, tuple(map(str, range(101)))), view


def _bare_rate(job, device, steps, tuned):
    """Images a second of the job's model and optimiser in a plain loop, on one resident batch."""
    recipe, size = job.learner, job.learner.micro_batch_size
    model = recipe.build().to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True)
    x = torch.rand(size, 3, 224, 224, device=device).to(memory_format=torch.channels_last)
    y, passes = torch.randint(101, (size,), device=device), recipe.batch_size // size
    half = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    flags = {"benchmark": tuned, "deterministic": not tuned}

    def train():
        for _ in range(steps):
            for _ in range(passes):
                with torch.autocast("cuda", half):
                    loss = torch.nn.functional.cross_entropy(model(x), y, label_smoothing=0.1)
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True, **flags):
        train()  # a warm-up
        return steps * passes * size / harness.gpu_seconds(train)


def _our_rate(job, device):
    """Images a second of our loop, in the epochs after its first."""
    with training._repeatable(device), closing(training.Loop([job], device)) as loop:
        loop.epoch(0)
        return len(job.train) / harness.gpu_seconds(lambda: loop.epoch(1))


def resnet50_throughput(steps=16, batch_size=256):
    """Rows for the performance page: ROAR's ResNet-50 training as a share of the bare model's."""
    device, rows = torch.device("cuda", 0), []
    with photographs(steps * batch_size) as (data, view):
        recipe = roar.resnet50_recipe(data, "food101", batch_size=batch_size, workers=4)
        masked = Job(recipe, data.train, train_view=view, output=None)
        clean = Job(recipe, clean_data(recipe, data.train), output=None)
        bare, tuned = (_bare_rate(masked, device, steps, tuned) for tuned in (False, True))
        for name, job, resident in (
            ("masked images on the GPU", masked, True),
            ("masked images streamed", masked, False),
            ("whole photographs streamed", clean, False),
        ):
            with mock.patch.object(feeding, "fits", return_value=resident):
                rate = _our_rate(job, device)
            method = (
                f"{rate:,.0f} images a second over {steps} steps of {batch_size}, with crops and "
                f"flips, against {bare:,.0f} in a plain loop on one resident batch. Both use "
                f"cuDNN's repeatable kernels; with its fastest, the plain loop does {tuned:,.0f}"
            )
            name = f"ResNet-50 training as a share of the bare model, {name}"
            rows.append(harness.row(name, 100 * rate / bare, "%", at_least=90, method=method))
    return rows


def decoding():
    with tempfile.TemporaryDirectory() as folder:
        decoded, trainings = counts.decodings_in_a_run(Path(folder), n=200, epochs=3, repeats=2)
    method = (
        f"a plan and a whole run of {trainings} trainings of 3 epochs on {len(decoded)} JPEGs, "
        "with explanations, the leak check and the scores without retraining. A training image is "
        "decoded once for its centre and once whole"
    )
    name = "Most decodings of one JPEG in a ROAR run"
    return [harness.row(name, max(decoded.values()), "", at_most=2, method=method)]


def steps():
    with photographs(16) as (data, view):
        recipe = counts.small_resnet50_recipe(data, batch_size=4, micro_batch_size=2, device="cuda")
        job = Job(recipe, data.train, train_view=view, output=None)
        uploads, waits = counts.steady_steps(job, steps=2)
    largest = max(upload.bytes for upload in uploads)
    case = (
        "two steps of ROAR's ResNet-50 recipe, with a small CNN as its model, on masked 224-pixel "
        "images under a pretend GPU"
    )
    method = f"{case}. Its {len(uploads)} uploads are crop boxes, of {largest // 2} bytes an image"
    pixels = sum(upload.bytes for upload in uploads if upload.bytes > 2 * 24)
    return [
        harness.row("Pixels uploaded in a steady step", pixels, "bytes", at_most=0, method=method),
        harness.row("Waits for the GPU in a steady step", len(waits), "", at_most=0, method=case),
    ]


def _host_ms(job):
    """CPU milliseconds an image, in all threads, to fill the buffers and to draw the crops."""
    reader = RowReader(job.train, job.train_view)
    feed = feeding._OnDevice(reader, job.learner, torch.device("cpu"), slice(None), None)
    n, sources = len(job.train), [source for source in (feed.x, feed.masks) if source]
    parts = np.split(np.random.default_rng(0).permutation(n), n // 128)
    # Torch hands out the same pinned buffers again, where plain memory would be mapped anew.
    buffers = [np.ones((128, *source.shape[1:]), source.dtype) for source in sources]

    def epoch():
        for rows in parts:
            for source, buffer in zip(sources, buffers, strict=True):
                source.read(rows, buffer)
            crop_boxes(torch.full((len(rows), 2), 224))

    return 1000 * harness.median_seconds(epoch) / n


def streaming(n=1024):
    with photographs(n) as (data, view):
        recipe = roar.resnet50_recipe(data, "food101")
        masked = _host_ms(Job(recipe, data.train, train_view=view))
        whole = _host_ms(Job(recipe, clean_data(recipe, data.train)))
    method = (
        f"CPU time to read pixels and masks into reused buffers and to draw the crops, for {n:,} "
        "images in shuffled batches of 128, with the files in the page cache. A whole photograph "
        f"of a clean training takes {whole:.3f} ms"
    )
    name = "Host time for a streamed, masked 224-pixel image"
    return [harness.row(name, masked, "ms", at_most=0.2, method=method)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decoding, steps, streaming)}
    for name in sys.argv[1:] or parts:
        harness.write_results("roar", parts[name](), merge=True)
