"""Run in each kernel as it starts: send the package's downloads to the server of run.py.

The package has no setting for this, so that no user's checksum can be switched off.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import pooch
from torchvision.datasets import FashionMNIST

from xai_metrics.data import images

SERVER = os.environ["FRESH_SERVER"]
STAND_INS = json.loads(os.environ["FRESH_STAND_INS"])  # address: checksum
original_retrieve = pooch.retrieve


def address(url):
    return url.partition("://")[2]


def retrieve(url, known_hash, *others):
    checksum = STAND_INS.get(address(url), known_hash)
    return original_retrieve(f"{SERVER}/{address(url)}", checksum, *others)


pooch.retrieve = retrieve

sample = address(images._IMAGENET_SAMPLE.url)
images._IMAGENET_SAMPLE = replace(
    images._IMAGENET_SAMPLE, url=f"{SERVER}/{sample}", sha256=STAND_INS[sample]
)

fashion = address(FashionMNIST.mirrors[0])
FashionMNIST.mirrors = [f"{SERVER}/{fashion}"]
FashionMNIST.resources = [(name, STAND_INS[fashion + name]) for name, _ in FashionMNIST.resources]
images._DEBIAN = Path(os.environ["XAI_METRICS_DATA"], "absent")
