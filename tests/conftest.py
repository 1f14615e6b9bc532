import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values and real data beside the checkout."""
    if not (SHARED / "reference").is_dir():
        pytest.skip("../shared, with the reference values and real data, is absent")
    return SHARED


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """With XAI_METRICS_NO_SKIPS set, a skip fails unless the test needs a GPU or the model hub."""
    report = yield
    strict = os.environ.get("XAI_METRICS_NO_SKIPS")
    if strict and report.skipped and not any(map(item.get_closest_marker, ("gpu", "hub"))):
        report.outcome = "failed"
        report.longrepr = f"this test must not skip: {report.longrepr}"
    return report
