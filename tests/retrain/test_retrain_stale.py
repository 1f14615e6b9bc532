"""Whatever is edited, a store answers as a fresh run does, and keeps what is still right."""

import hashlib
import importlib
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from sklearn.pipeline import make_pipeline

from xai_metrics import roar
from xai_metrics.data.image_sets import ImageSet
from xai_metrics.retrain import Job, RetrainError, job_key, run, versioned
from xai_metrics.retrain.executors import execute_parts
from xai_metrics.retrain.installed import library_stamp
from xai_metrics.retrain.keys import digest

PAIR = np.arange(8.0).reshape(4, 2), np.arange(4) % 2

# A notebook. Each name in braces is a number that the test edits.
NOTEBOOK = """
import dataclasses, enum, os
import numpy as np, pydantic, torch
from xai_metrics.data.image_sets import ImageSet
from xai_metrics.retrain import Job, Recipe

RATE = {constant}
def helper(extra={default}): return {body} + 3 * extra

@dataclasses.dataclass
class Plain: value: int = {dataclass}

class Inner(pydantic.BaseModel): value: int = pydantic.Field(default_factory=lambda: {factory})
class Config(pydantic.BaseModel):
    value: int = {pydantic}
    inner: Inner = pydantic.Field(default_factory=Inner)

class Kind(enum.Enum):
    A = 1
    def value_of(self): return {enum}
KIND = Kind.A

class Scaled(ImageSet):
    def read(self, rows): return super().read(rows) * {subclass} + self.shift

class Files:
    def __init__(self, root, names): self.root, self.names = root, names
    def __len__(self): return len(self.names)
    def __getitem__(self, row):
        with open(os.path.join(self.root, self.names[row])) as file:
            return np.array([len(file.read())]), row % 2

def settings(data, seed):
    config, weights = Config(), np.load(os.path.join(ROOT, "start.npy"))
    return [RATE, helper(), Plain().value, config.value, config.inner.value, KIND.value_of(), *weights]

def read_all(data, seed):
    return [[np.sum(np.asarray(part)) for part in data[row]] for row in range(len(data))]

def backbone():
    model = torch.nn.Linear(2, 2, bias=False)
    model.weight.data[:] = torch.tensor(np.load(os.path.join(ROOT, "backbone.npy")))
    return model

scaled = Scaled(np.full((2, 1, 2, 2), 9, np.uint8), [0, 1])
scaled.shift = {attribute}
itself = lambda model, test: model
jobs = [Job(settings, PAIR, output=itself)]
jobs += [Job(read_all, data, output=itself) for data in (IMAGES, scaled, Files(ROOT + "/rows", NAMES))]
recipe = Recipe(backbone, pretrained=True, epochs=1, optimizer="sgd", device="cpu")
jobs.append(Job(recipe, PAIR, PAIR, output="logits"))
"""  # noqa: E501
# The job that each edit concerns.
EDITS = dict.fromkeys(["constant", "default", "body", "dataclass", "factory", "pydantic"], 0)
EDITS |= {"enum": 0, "weights": 0, "labels": 1, "pixels": 1, "subclass": 2, "attribute": 2}
EDITS |= {"file": 3, "backbone": 4}


def cell(source, **names):
    scope = {"__name__": "__main__", **names}
    exec(source, scope)
    return scope


def test_random_edits_never_get_a_stale_result_and_cost_only_their_own_job(tmp_path, monkeypatch):
    monkeypatch.setattr("xai_metrics.retrain.sources.PROBES", 2)  # the first and the last file
    rng, values = np.random.default_rng(0), dict.fromkeys(EDITS, 1)
    images = ImageSet(np.ones((3, 1, 2, 2), np.uint8), [0, 1, 0])
    names = np.array([f"{row}.txt" for row in range(8)])
    (tmp_path / "rows").mkdir()
    for name in names:
        (tmp_path / "rows" / name).write_text("a")

    def outcomes():
        np.save(tmp_path / "start.npy", [values["weights"]])
        np.save(tmp_path / "backbone.npy", [[values["backbone"], 0.0], [0, 1]])
        images.labels[0], images._items[1] = values["labels"], values["pixels"]
        scope = {"ROOT": str(tmp_path), "PAIR": PAIR, "IMAGES": images, "NAMES": names}
        jobs = cell(NOTEBOOK.format(**values), **scope)["jobs"]
        return run(jobs, store=tmp_path / "store", progress=False), run(jobs, progress=False)

    previous = outcomes()[0]
    for edit in [*rng.permutation(list(EDITS)), *rng.choice(list(EDITS), 6)]:
        values[edit] += 1
        if edit == "file":
            (tmp_path / "rows" / names[rng.integers(1, 7)]).write_text("a" * values[edit])
        stored, fresh = outcomes()
        assert [o.output.tolist() for o in stored] == [o.output.tolist() for o in fresh], edit
        assert [i for i, o in enumerate(stored) if not o.reused] == [EDITS[edit]], edit
        assert not np.array_equal(stored[EDITS[edit]].output, previous[EDITS[edit]].output), edit
        previous = stored


@pytest.mark.parametrize(
    "lookup",
    ["globals()['g']", "eval('g')", "importlib.import_module('json')", "sys.modules['json']"],
)
def test_code_that_cannot_be_followed_warns_unless_it_is_versioned(lookup):
    source = f"import importlib, sys\ndef find(): return {lookup}\nf = lambda data, seed: find()"
    learner = cell(source)["f"]
    with pytest.warns(UserWarning, match=r"find uses .*versioned"):
        job_key(Job(learner, PAIR, PAIR))
    with warnings.catch_warnings(action="error"):
        job_key(Job(versioned(learner, 1), PAIR, PAIR))
        job_key(Job(lambda data, seed: data.eval(), PAIR, PAIR))


def test_a_file_that_the_learner_may_write_is_not_in_its_key(tmp_path):
    def learner(data, seed):
        np.save(path, np.load(path) + 1)

    np.save(path := tmp_path / "best.npy", [0])
    with pytest.warns(UserWarning, match=r"best\.npy.*versioned"):
        before = job_key(Job(learner, PAIR, PAIR))
        learner(PAIR, 0)
        assert job_key(Job(learner, PAIR, PAIR)) == before


@pytest.fixture
def importable(tmp_path, monkeypatch):
    """A folder on the path, whose module `mine` is forgotten afterwards."""
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in ("mine", "mine.util"):
        sys.modules.pop(name, None)


def test_every_file_of_a_package_that_is_not_published_counts(importable):
    (package := importable / "site-packages" / "mine").mkdir()
    (package / "__init__.py").write_text("from . import util\n__version__ = '1'\nclass Net: pass")
    hashes = []
    for value in (1, 1, 2):
        (package / "util.py").write_text(f"C = {value}")
        module = importlib.import_module("mine")
        importlib.reload(module.util)
        hashes.append(digest(module.Net))
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_published_package_has_the_stamp_of_the_first_release():
    text = Path(cloudpickle.__file__).read_bytes()
    expected = f"{cloudpickle.__version__} {hashlib.sha256(text).hexdigest()}"
    assert library_stamp("cloudpickle") == expected


STILL_RIGHT = """
import enum, numpy as np, pydantic, torch
from xai_metrics.retrain import Job, Recipe
PAIR = np.arange(8.0).reshape(4, 2), np.arange(4) % 2

class Kind(enum.Enum):
    A = 1
    def build(self): return 2
class Bare(enum.Enum): A = 1
BARE = Bare.A

class Held:
    root = "tests"
    def __init__(self): self.x, self.file = np.zeros((300, 2)), open(f"{self.root}/conftest.py").close()
    def __len__(self): return 300
    def __getitem__(self, row): return self.x[row], 0

class Start:
    def cache_key(self): return 1
START, WEIGHT = Start(), torch.eye(2)
def backbone():
    model = torch.nn.Linear(2, 2)
    model.weight.data[:] = WEIGHT
    return model

jobs = [
    Job(lambda data, seed: (Kind.A.build(), BARE, START), PAIR, PAIR),
    Job(lambda data, seed: 0, Held(), PAIR),
    Job(Recipe(backbone, pretrained=True, device="cpu"), PAIR, PAIR),
]
"""  # noqa: E501


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the keys hold bytecode of Python 3.11")
def test_jobs_that_the_first_release_saw_whole_keep_their_keys(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    keys = [job_key(job)[:16] for job in cell(STILL_RIGHT)["jobs"]]
    assert keys == ["0774c97033f90893", "df39c8c601678716", "03865d43f5135c98"]  # from that release


MODULE = "C = 1\ndef learner(data, seed): return C\ndef part(shared, part, device): return C"


ITSELF = {"output": lambda model, test: model}


@pytest.fixture
def forked():
    """A pool whose worker is a copy of this process as it is at the first task."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        yield pool


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("form", ["function", "attribute", "import"])
def test_a_worker_with_other_code_refuses_the_job(form, importable, forked):
    (importable / "mine.py").write_text(MODULE)
    mine, store = importlib.import_module("mine"), importable / "store"
    learner = {
        "function": mine.learner,
        "attribute": lambda data, seed: mine.C,
        "import": cell("def f(data, seed):\n from mine import C\n return C")["f"],
    }[form]
    jobs = [Job(learner, PAIR, **ITSELF)]
    assert run(jobs, store=store, executor=forked)[0].output == 1
    mine.C = 2
    with pytest.raises(RetrainError, match=r"a worker differs from the driver in mine\."):
        run(jobs, store=store, executor=forked)
    with pytest.raises(RuntimeError, match=r"differs from the driver in mine\.part"):
        list(execute_parts(mine.part, None, [0], forked))
    with pytest.warns(UserWarning, match="results may be of other code"):
        run(jobs, executor=forked)
    assert run(jobs, store=store)[0].output == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_module_that_is_sent_whole_is_accepted(importable, forked):
    (importable / "mine.py").write_text(MODULE)
    mine = importlib.import_module("mine")
    forked.submit(int).result()
    mine.C = 2
    cloudpickle.register_pickle_by_value(mine)
    try:
        jobs = [Job(mine.learner, PAIR, **ITSELF)]
        assert run(jobs, store=importable / "store", executor=forked)[0].output == 2
    finally:
        cloudpickle.unregister_pickle_by_value(mine)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("what", ["rows", "files", "weights", "map"])
def test_a_worker_with_other_files_refuses_the_job(what, tmp_path, forked, monkeypatch):
    for machine in ("worker", "driver"):  # one relative path, which leads to two folders
        (tmp_path / machine / "rows").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / machine)
        forked.submit(int).result()
        np.save("start.npy", [ord(machine[0])])
        for row in range(300):
            Path(f"rows/{row}.txt").write_text("a")
    Path("rows/6.txt").write_text("changed")
    source = """class Rows:
    def __len__(self): return n
    def __getitem__(self, row): return [len(Path(f"rows/{row}.txt").read_text())], 0"""
    learner, data = (lambda data, seed: 0), PAIR
    if what == "weights":
        learner = cell("f = lambda data, seed: np.load('start.npy')", np=np)["f"]
    elif what == "map":
        data = np.load("start.npy", mmap_mode="r"), [0]
        np.save("new.npy", [99])
        Path("new.npy").replace("start.npy")  # the driver still maps the file that was there
    else:
        data = cell(source, Path=Path, n=300 if what == "files" else 7)["Rows"]()
    subject = {"map": r".*start\.npy", "weights": "the learner's"}.get(what, f"the {what} of Rows")
    with pytest.raises(RetrainError, match=f"differs from the driver in {subject}"):
        run([Job(learner, data, **ITSELF)], store=tmp_path / "store", executor=forked)


@pytest.mark.parametrize(
    ("library", "options"),
    [
        ("catboost", {}),
        ("catboost", {"random_seed": 3}),
        ("catboost", {"random_state": 3}),
        ("lightgbm", {}),
        ("lightgbm", {"seed": 3}),
        ("lightgbm", {"random_seed": 3}),
        ("xgboost", {}),
        ("xgboost", {"seed": 3}),
    ],
)
def test_a_booster_trains_with_the_jobs_seed(library, options):
    module, rng = pytest.importorskip(library), np.random.default_rng(0)
    x = rng.normal(size=(80, 6))
    data = x, (x.sum(axis=1) > 0).astype(int)

    def booster(**seed):
        if library == "catboost":
            quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
            return module.CatBoostClassifier(iterations=2, **quiet, **seed)
        shared = {"n_estimators": 2, "n_jobs": 1, "colsample_bytree": 0.4, "verbosity": 0}
        if library == "lightgbm":
            return module.LGBMClassifier(**shared | {"verbosity": -1}, **seed)
        return module.XGBClassifier(**shared, **seed)

    expected = [booster(random_state=s).fit(*data).predict_proba(x).tolist() for s in (1, 2)]
    assert expected[0] != expected[1]
    for learner in (booster(**options), make_pipeline(booster(**options))):
        probabilities = {"output": lambda model, test: model.predict_proba(test[0])}
        outcomes = run([Job(learner, data, data, seed=s, **probabilities) for s in (1, 2)])
        assert [outcome.output.tolist() for outcome in outcomes] == expected


@pytest.mark.parametrize(("last", "misread"), [(torch.nn.Sigmoid(), 1), (torch.nn.Softmax(1), 0)])
def test_rankings_of_the_wrong_class_are_not_reused(last, misread, tmp_path, monkeypatch):
    rng, linear = np.random.default_rng(0), torch.nn.Linear(16, 2)
    linear.weight.data[:], linear.bias.data[:] = torch.tensor(rng.normal(size=(2, 16))), 0
    model = torch.nn.Sequential(torch.nn.Flatten(), linear, last)
    test = rng.normal(size=(12, 1, 4, 4)).astype(np.float32), np.arange(12) % 2
    arguments = model, test, {"own": lambda model, x, target: x}
    with monkeypatch.context() as released:  # which had the keys of a model that is read rightly
        released.setattr("xai_metrics.roar.rankings._was_misread", lambda *_: False)
        roar.road(*arguments, fractions=[0, 0.5], store=tmp_path, progress=False)
    roar.road(*arguments, fractions=[0, 0.5], store=tmp_path, progress=False)
    assert len(list(tmp_path.glob("attributions/*.ranks"))) == 2 + misread
