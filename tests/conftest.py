import os
from contextlib import ExitStack
from itertools import product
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


@pytest.fixture(
    params=list(product(["lightgbm", "xgboost", "catboost"], ["class", "raw"])), ids="-".join
)
def booster(request):
    """Fits on a frame, and gives the model and the scikit-learn class's own `predict`."""
    name, form = request.param
    library = pytest.importorskip(name)

    def fit(x, y):
        if name == "lightgbm":
            model = library.LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1).fit(x, y)
            raw = model.booster_
        elif name == "xgboost":
            model = library.XGBClassifier(n_estimators=20, n_jobs=1, enable_categorical=True)
            raw = model.fit(x, y).get_booster()
        else:
            options = {"iterations": 20, "loss_function": "Logloss", "verbose": 0}
            options |= {"thread_count": 1, "allow_writing_files": False}
            options["cat_features"] = list(x.select_dtypes("category"))
            model = library.CatBoostClassifier(**options).fit(x, y)
            raw = library.CatBoost(options).fit(x, y)
        return (raw if form == "raw" else model), model.predict

    return fit


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Decoded and unpacked images stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XAI_METRICS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pytest_addoption(parser):
    text = "let torch find a pretend GPU, so that the tests marked gpu run on any machine"
    parser.addoption("--pretend-gpu", action="store_true", help=text)


def pytest_configure(config):
    if config.getoption("--pretend-gpu"):
        from pretend_gpu import pretend_gpu

        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(pretend_gpu())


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
    excuses = ["hub"] if item.config.getoption("--pretend-gpu") else ["hub", "gpu"]
    if strict and report.skipped and not any(map(item.get_closest_marker, excuses)):
        report.outcome = "failed"
        report.longrepr = f"this test must not skip: {report.longrepr}"
    return report
