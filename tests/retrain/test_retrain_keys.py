"""A result is reused for the same job, and for no other."""

import functools
import os
import subprocess
import sys
import threading
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torchvision.datasets import ImageFolder

from xai_metrics.retrain import Job, Recipe, StepSchedule, job_key, run, versioned
from xai_metrics.retrain.jobs import Keys
from xai_metrics.retrain.keys import digest

X, Y = np.arange(24.0).reshape(12, 2), np.arange(12) % 2

# Each defines `f`, and differs from itself only by the value put in place of `@`.
PROGRAMS = {
    "constant": "f = lambda: @",
    "default": "def f(a=@): return a",
    "keyword default": "def f(*, a=@): return a",
    "closure": "f = (lambda a: lambda: a)(@)",
    "global": "A = @\nf = lambda: A",
    "global in a comprehension": "A = @\nf = lambda: [A for _ in range(2)]",
    "global in an inner class": "A = @\ndef f():\n class C: a = A\n return C",
    "helper": "def g(): return @\nf = lambda: g()",
    "helper's global": "A = {'lr': [@]}\ndef g(): return A['lr']\nf = lambda: g()",
    "recursion": "def g(n): return f(n - 1) + @\ndef f(n): return g(n) if n else 0",
    "list that is also read": "A = [@]\ndef f():\n A.append(0)\n return A[0]",
    "partial": "import functools\nf = functools.partial(max, @)",
    "method": "class C:\n def m(self): return @\nf = lambda: C()",
    "base class": "class B:\n def m(self): return @\nclass C(B): pass\nf = C",
    "class attribute": "class f: width = @",
    "property": "class f:\n @property\n def p(self): return @ + 0",
    "static method": "class f:\n m = staticmethod(lambda: @)",
    "bound method": "class C:\n def m(self): return self.a\nc = C(); c.a = @; f = c.m",
    "slots": "class C: __slots__ = ('a',)\nf = C(); f.a = @",
    "dataclass default": "import dataclasses as d\nclass C: a: int = @\nf = d.dataclass(C)",
    "module passed on": "import types\nm = types.ModuleType('mine'); m.A = @\n"
    "def g(config): return config.A\nf = lambda: g(m)",
    "special method": "import functools\nclass f: __call__ = functools.partial(max, @)",
    "made class": "import dataclasses as d\nf = d.make_dataclass('C', [('a', int, @)])",
    "function attribute": "def f(): return f.a\nf.a = @",
    "cached": "import functools\nf = functools.cache(lambda: @)",
    "wraps a library name": "import functools, json\nf = functools.wraps(json.dumps)(lambda: @)",
    "library decorator": "import torch\nf = torch.no_grad()(lambda: @)",
    "builtin method": "g = {'a': @}.get\nf = lambda: g('a')",
    "array": "import numpy as np\nA = np.zeros(5000); A[2500] = @\nf = lambda: A",
    "generator": "import numpy as np\nA = np.random.default_rng(@)\nf = lambda: A",
    "enum": "import enum\nclass E(enum.Enum): A = @\nf = lambda: E.A",
    "set": "f = lambda x: x in {'a', 'b', @}",
    "layer": "from torch import nn\nA = nn.Dropout(@ / 10)\nf = lambda: A",
    "module class": "from torch import nn\nclass f(nn.Module):\n def forward(s, x): return @ * x",
    "module attribute": "import types\nm = types.ModuleType('mine'); m.A = @\nf = lambda: m.A",
}


def define(program, value):
    scope = {"__name__": "__main__"}
    exec(
        program.replace("@property", "~").replace("@", str(value)).replace("~", "@property"), scope
    )
    return scope["f"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_changed_code_changes_the_hash_and_moved_code_does_not(name):
    program = PROGRAMS[name]
    assert digest(define(program, 1)) == digest(define("\n\n# moved\n" + program, 1))
    assert digest(define(program, 1)) != digest(define(program, 2))


def test_other_library_functions_and_operators_differ():
    functions = [lambda x: np.sin(x), lambda x: np.cos(x), lambda x: x + 1, lambda x: x - 1]
    functions += [np.sin, np.cos, np.mean, np.sum, torch.relu, torch.tanh, torch.nn.ReLU]
    functions += [torch.nn.Tanh, torch.Tensor.abs, torch.Tensor.neg, torch.nn.functional.gelu]
    assert len({digest(f) for f in functions}) == len(functions)


@pytest.mark.parametrize(
    "body", ["import mine_a\n return mine_a.g()", "from mine_a import g\n g()"]
)
def test_a_module_imported_inside_a_function_is_followed(body, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    hashes = []
    for value in (1, 1, 200):
        (tmp_path / "mine_a.py").write_text(f"def g(): return {value}")
        hashes.append(digest(define(f"def f():\n {body}", 0)))
        del sys.modules["mine_a"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_hashes_are_the_same_in_other_processes():
    code = (
        "from xai_metrics.retrain.keys import digest\n"
        "A = {'x', 'y', 'z', 'w'}\n"
        "class C:\n def m(self): return A, self in {'p', 'q', 'r'}\n"
        "print(digest(lambda: C()))\n"
        "import sys; assert 'torch' not in sys.modules"
    )
    envs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=e) for e in envs}) == 1


def test_values_that_look_alike_differ():
    frame = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    values = [1, 1.0, True, "1", b"1", None, "None", [1], (1,), {1}, {1: None}, [[1], 2], [[1, 2]]]
    values += [
        X,
        X.T,
        X.reshape(2, 12),
        X.astype("f4"),
        torch.tensor(X),
        np.ma.array(X, mask=X > 3),
    ]
    values += [frame, frame[["b", "a"]], frame.rename(columns={"a": "c"}), frame.iloc[::-1]]
    values += [frame.astype({"b": "category"}), scipy.sparse.eye(3), 2 * scipy.sparse.eye(3)]
    assert len({digest(value) for value in values}) == len(values)
    assert digest(np.asfortranarray(X)) == digest(X)


NESTED = st.recursive(
    st.none() | st.integers(-2, 2) | st.text("a1", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner),
    max_leaves=6,
)


@given(NESTED, NESTED)
def test_hashes_agree_exactly_when_values_do(a, b):
    assert (digest(a) == digest(b)) == (a == b)


def test_every_field_of_a_job_but_its_name_is_in_the_key():
    recipe = Recipe(lambda: torch.nn.Linear(2, 2))
    job = Job(recipe, (X, Y), (X, Y))
    changes = {
        "learner": LogisticRegression(),
        "train": (X + 1e-9, Y),
        "test": (X, 1 - Y),
        "seed": 1,
        "rows": [0, 1, 2],
        "labels": 1 - Y,
        "train_view": lambda x, rows: -x,
        "test_view": lambda x, rows: -x,
        "output": "logits",
        "keep": "model",
    }
    assert {*changes, "name"} == {f.name for f in fields(Job)}
    keys = {job_key(replace(job, **{name: value})) for name, value in changes.items()}
    assert len(keys - {job_key(job)}) == len(changes)
    assert job_key(replace(job, name={"a": 1}, train=(X.copy(), Y.copy()))) == job_key(job)
    assert job_key(replace(job, rows=Y == 1)) == job_key(replace(job, rows=np.flatnonzero(Y)))


def test_every_setting_of_a_recipe_that_can_change_a_result_is_in_the_key():
    recipe = Recipe(lambda: torch.nn.Linear(2, 2), optimizer="sgd", momentum=0.5, device="cpu")
    changes = {
        "model": lambda: torch.nn.Linear(2, 3),
        "epochs": 3,
        "batch_size": 3,
        "lr": 0.5,
        "momentum": 0.9,
        "nesterov": True,
        "weight_decay": 0.1,
        "decay_norm": False,
        "schedule": StepSchedule(warmup=1),
        "loss": torch.nn.MSELoss(),
        "label_smoothing": 0.1,
        "augment": torch.neg,
        "max_steps": 2,
        "micro_batch_size": 2,
        "stack": 2,
        "precision": "float64",
        "channels_last": True,
        "device": "cuda",
    }
    neutral = {"workers": 2, "checkpoint_seconds": 1, "pretrained": True}
    assert {*changes, *neutral, "optimizer"} == {f.name for f in fields(Recipe)}

    def key(**change):
        return job_key(Job(replace(recipe, **change), (X, Y), (X, Y)))

    assert len({key(**{name: value}) for name, value in changes.items()} - {key()}) == len(changes)
    assert key(momentum=0) != key(momentum=0, optimizer="adam")
    assert key(**neutral) == key()


def test_an_estimator_is_keyed_by_its_settings_and_not_by_its_fit():
    def key(learner):
        return job_key(Job(learner, (X, Y), (X, Y)))

    def piped(power):
        return make_pipeline(FunctionTransformer(lambda x: x**power), LogisticRegression())

    assert key(LogisticRegression().fit(X, Y)) == key(LogisticRegression())
    assert key(LogisticRegression(C=2)) != key(LogisticRegression())
    assert key(piped(1)) == key(piped(1)) != key(piped(2))


def test_a_key_does_not_depend_on_the_other_jobs():
    f = define(PROGRAMS["recursion"], 1)
    jobs = [Job(learner, (X, Y), (X, Y)) for learner in (f, f.__globals__["g"])]
    shared = Keys()
    assert [shared(job, "") for job in jobs] == [job_key(job) for job in jobs]


def test_a_key_survives_training_and_pickling(tmp_path):
    import cloudpickle

    class Net(torch.nn.Linear):
        def __init__(self):
            super().__init__(2, 2)

    job = Job(Recipe(Net, epochs=1, schedule=StepSchedule()), (X, Y), (X, Y))
    key = run([job], store=tmp_path)[0].key
    cloudpickle.dumps((job, Net()))
    assert job_key(job) == key


def test_an_edited_image_changes_the_key(tmp_path):
    (tmp_path / "a").mkdir()
    for i in range(300):
        Image.new("L", (2, 2), i % 256).save(tmp_path / "a" / f"{i:03}.png")

    def key():
        return job_key(Job(LogisticRegression(), ImageFolder(tmp_path), output=None))

    before = key()
    assert key() == before
    unprobed = min(set(range(300)) - set(np.linspace(0, 299, 256).astype(int)))
    Image.new("L", (20, 20), 99).save(tmp_path / "a" / f"{unprobed:03}.png")
    assert key() != before


def test_what_cannot_be_hashed_is_named_and_can_be_versioned(tmp_path):
    def train(data, seed, lock, c):
        with lock:
            return LogisticRegression(C=c).fit(*data)

    def job(wrap, c=1.0):
        return Job(wrap(functools.partial(train, lock=threading.Lock(), c=c)), (X, Y), (X, Y))

    with pytest.raises(TypeError, match=r"learner cannot.*lock.*versioned"):
        run([job(lambda f: f)], store=tmp_path)
    assert run([job(lambda f: f)])[0].key == ""
    steps = [("1", 1.0), ("1", 1.0), ("2", 1.0), ("2", 3.0)]
    jobs = [job(functools.partial(versioned, version=v), c) for v, c in steps]
    assert [run([j], store=tmp_path)[0].reused for j in jobs] == [False, True, False, False]
