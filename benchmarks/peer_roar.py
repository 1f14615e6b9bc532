"""Time grad-cam's imputer and ours on the same images. Run by bench_roar.py in the peer's own
environment; prints one line of JSON."""

import json
import statistics
import time

import numpy as np
import torch
from pytorch_grad_cam.metrics.road import NoisyLinearImputer
from scipy import ndimage

from xai_metrics.roar import impute_linear

FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9)


def case(side, count, kind, fraction):
    rng = np.random.default_rng(0)
    images = rng.random((count, 3, side, side), dtype=np.float32)
    maps = rng.random((count, side, side))
    if kind == "blobs":
        maps = ndimage.gaussian_filter(maps, (0, side / 14, side / 14))
    return images, maps >= np.quantile(maps, 1 - fraction, axis=(1, 2), keepdims=True)


def theirs(images, removed, noise):
    imputer = NoisyLinearImputer(noise)
    pairs = zip(torch.from_numpy(images), torch.from_numpy(~removed).float(), strict=True)
    return torch.stack([imputer(image, kept) for image, kept in pairs]).numpy()


def ours(images, removed, noise):
    return impute_linear(images, removed, noise=noise)


def measure(side, count, kind, fraction):
    images, removed = case(side, count, kind, fraction)
    error = np.abs(ours(images, removed, 0) - theirs(images, removed, 0)).max()
    seconds = {ours: [], theirs: []}
    for _ in range(5):
        for impute, times in seconds.items():
            start = time.process_time()
            impute(images, removed, 0.01)
            times.append((time.process_time() - start) / count)
    medians = {impute.__name__: statistics.median(times) for impute, times in seconds.items()}
    return {"side": side, "kind": kind, "fraction": fraction, "error": float(error), **medians}


if __name__ == "__main__":
    sizes, kinds = ((32, 16), (224, 1)), ("scattered", "blobs")
    print(json.dumps([measure(*s, kind, t) for s in sizes for kind in kinds for t in FRACTIONS]))
