"""Recipes against a hand-written torch loop, stacks against the loop, and resumed epochs."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn
from torchvision import datasets, transforms

from xai_metrics.retrain import Job, Recipe, RetrainError, StepSchedule, fit, plan, run, versioned
from xai_metrics.retrain.workers import place

X, Y = load_digits(return_X_y=True)
TRAIN, TEST = (X[:65] / 16, Y[:65]), (X[65:100] / 16, Y[65:100])
MODELS = {
    "mlp": lambda: nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 10)),
    "dropout": lambda: nn.Sequential(
        nn.Dropout(0.1), nn.Linear(64, 8), nn.Dropout(), nn.Linear(8, 10)
    ),
    "cnn": lambda: nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 3, 3, bias=False),
        nn.BatchNorm2d(3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(27, 10),
    ),
}


def recipe_of(model="mlp", **settings):
    defaults = {"epochs": 3, "batch_size": 16, "precision": "float64", "device": "cpu"}
    return Recipe(MODELS.get(model, model), **defaults | settings)


def logits(recipe, train=TRAIN, store=None, n=1, **options):
    jobs = [Job(recipe, train, TEST, seed=s, output="logits", **options) for s in range(n)]
    return np.array([outcome.output for outcome in run(jobs, store=store)])


def square(x):
    return x.reshape(-1, 8, 8)


def tied():
    model = nn.Sequential(nn.Linear(64, 10), nn.Linear(10, 10), nn.Tanh(), nn.Linear(10, 10))
    model[3].weight = model[1].weight
    return model


def hooked():
    model = MODELS["mlp"]()
    model[0].register_forward_hook(lambda layer, x, out: 2 * out)
    return model


def noisy(x):
    return x + 0.1 * torch.randn_like(x)


def test_the_papers_optimiser_matches_a_loop_written_by_hand():
    recipe = recipe_of(
        "cnn",
        epochs=9,
        max_steps=6,
        batch_size=65,
        optimizer="sgd",
        lr=0.4,
        momentum=0.9,
        nesterov=True,
        weight_decay=0.05,
        decay_norm=False,
        label_smoothing=0.1,
        schedule=StepSchedule(warmup=2, milestones=(3, 5)),
    )
    [outcome] = run([Job(recipe, TRAIN, TEST, seed=4, output="logits", keep="checkpoints")])
    torch.manual_seed(4)
    model, rates = MODELS["cnn"]().double(), [0, 0.2, 0.4, 0.04, 0.04, 0.004]
    decayed = [*model[1].parameters(), *model[6].parameters()]
    groups = [{"params": decayed, "weight_decay": 0.05}, {"params": model[2].parameters()}]
    optimizer = torch.optim.SGD(groups, momentum=0.9, nesterov=True)
    for epoch, rate in enumerate(rates):
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        loss = nn.CrossEntropyLoss(label_smoothing=0.1)(
            model(torch.tensor(TRAIN[0])), torch.tensor(TRAIN[1])
        )
        loss.backward()
        optimizer.step()
        assert outcome.losses[epoch] == pytest.approx(loss.item(), abs=1e-12)
        torch.testing.assert_close(outcome.model(epoch + 1).state_dict(), model.state_dict())
    assert outcome.learning_rates == pytest.approx(rates) and outcome.epochs == [1, 2, 3, 4, 5, 6]
    assert np.allclose(outcome.output, model.eval()(torch.tensor(TEST[0])).detach(), atol=1e-12)


def test_a_linear_recipe_converges_to_scikit_learns_solution():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(60, 3)), rng.integers(3, size=60)
    recipe = recipe_of(
        lambda: nn.Linear(3, 3, bias=False),
        epochs=120,
        batch_size=60,
        optimizer="sgd",
        lr=1,
        weight_decay=0.1,
    )
    exact = LogisticRegression(C=1 / (0.1 * 60), fit_intercept=False, tol=1e-10).fit(*data)
    assert np.allclose(fit(Job(recipe, data)).weight.detach(), exact.coef_, atol=1e-6)


def test_each_epoch_shows_each_chosen_row_once_with_the_view_before_the_augmentation():
    seen = []

    def augment(x):
        seen.append(x[:, 0].tolist())
        return x

    def view(x, rows):
        x[:, 0] = rows
        return x

    logits(recipe_of(epochs=2, augment=augment), rows=np.arange(5, 45), train_view=view)
    assert [len(batch) for batch in seen] == [16, 16, 8] * 2
    first, second = np.concatenate(seen).reshape(2, 40)
    assert sorted(first) == sorted(second) == [*range(5, 45)] and (first != second).any()
    assert not TRAIN[0][:, 0].any()


def test_accumulation_layout_and_the_way_of_reading_change_nothing(tmp_path):
    expected = logits(recipe_of())
    assert np.allclose(logits(recipe_of(micro_batch_size=7)), expected, rtol=0, atol=1e-12)
    np.save(tmp_path / "x.npy", TRAIN[0])
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r"), TRAIN[1]
    tensors = torch.utils.data.TensorDataset(*map(torch.tensor, TRAIN))

    class Batched(list):
        shape = (64,)

        def read_batch(self, rows):
            return TRAIN[0][rows], TRAIN[1][rows]

    for train in (mapped, tensors, Batched([None] * 65), list(zip(*TRAIN, strict=True))):
        assert np.array_equal(logits(recipe_of(), train), expected)
    assert np.allclose(logits(recipe_of("cnn", channels_last=True)), logits(recipe_of("cnn")))


def test_accuracy_is_that_of_the_kept_model(tmp_path):
    job = Job(recipe_of("cnn", lr=0.05), TRAIN, TEST, keep="model")
    [outcome] = run([job], store=tmp_path)
    predicted = fit(job, store=tmp_path)(torch.tensor(TEST[0])).argmax(1).numpy()
    assert outcome.output == np.mean(predicted == TEST[1]) > 0.3
    assert len(list(tmp_path.rglob("*.npz"))) == 1


def test_mixed_precision_is_close_but_not_equal():
    full, mixed = (logits(recipe_of(precision=p)) for p in ("float32", "mixed"))
    assert mixed.dtype == np.float32 and 0 < np.abs(full - mixed).max() < 0.05


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_jpeg_files_with_random_transforms_give_one_result_for_any_number_of_readers(tmp_path):
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(12, 10, 10, 3))):
        (tmp_path / str(i % 2)).mkdir(exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / str(i % 2) / f"{i}.jpg")
    images = datasets.ImageFolder(
        tmp_path, transforms.Compose([transforms.RandomCrop(4), transforms.ToTensor()])
    )
    recipe = recipe_of(
        lambda: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(48, 2)), epochs=2, batch_size=5
    )
    job = Job(recipe, images, images, output="logits", train_view=lambda x, rows: -x)
    inline, forked = run([job, replace(job, learner=replace(recipe, workers=1))])
    assert np.array_equal(inline.output, forked.output)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (lambda: nn.Linear(64, 10, bias=False), {}),
        (lambda: nn.Sequential(nn.Flatten(), MODELS["mlp"](), nn.Tanh()), {"augment": square}),
        (lambda: nn.Sequential(MODELS["dropout"](), nn.LayerNorm(10)), {}),
        (lambda: nn.Sequential(nn.Linear(64, 10), *[nn.Linear(10, 10), nn.Dropout()] * 2), {}),
        (hooked, {}),
        (tied, {}),
        ("mlp", {"lr": 0.01, "weight_decay": 0.01, "label_smoothing": 0.1}),
        ("mlp", {"optimizer": "adamw", "weight_decay": 0.1, "micro_batch_size": 6, "max_steps": 7}),
        ("mlp", {"optimizer": lambda groups: torch.optim.RMSprop(groups, 0.01)}),
        ("mlp", {"loss": lambda out, y: (out.sum(1) - y).square().mean()}),
        ("dropout", {"augment": noisy, "schedule": StepSchedule(warmup=1, milestones=[2])}),
        (
            "cnn",
            {
                "optimizer": "sgd",
                "lr": 0.1,
                "momentum": 0.9,
                "weight_decay": 0.1,
                "decay_norm": False,
            },
        ),
    ],
)
@pytest.mark.parametrize("view", [None, lambda x, rows: x * (rows % 3 > 0)[:, None]])
def test_stacked_training_matches_the_loop_in_float64(model, settings, view):
    rng = np.random.default_rng(0)
    subsets = [rng.permutation(65)[:n] for n in (33, 33, 40, 33, 33)]
    results = []
    for stack in (1, 3):
        recipe = recipe_of(model, stack=stack, **settings)
        job = Job(recipe, TRAIN, TEST, output="logits", keep="checkpoints", train_view=view)
        results.append(
            run(
                [
                    replace(job, seed=s, rows=r, labels=(TRAIN[1] + s) % 10)
                    for s, r in enumerate(subsets)
                ]
            )
        )
    for alone, stacked in zip(*results, strict=True):
        assert np.allclose(stacked.output, alone.output, rtol=0, atol=1e-10)
        assert stacked.losses == pytest.approx(alone.losses, abs=1e-10)
        torch.testing.assert_close(stacked.weights(1), alone.weights(1), rtol=0, atol=1e-10)


@pytest.mark.parametrize("model", ["mlp", "dropout"])
def test_a_stacked_result_does_not_depend_on_its_companions(model):
    first, *others = (
        logits(recipe_of(model, stack=s, precision="float32"), n=7) for s in (7, 3, 2)
    )
    assert all(np.array_equal(first, other) for other in others)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


@pytest.mark.parametrize(
    "recipe",
    [
        recipe_of(lambda: Branching(64, 10), stack=2),
        recipe_of(lambda: nn.Sequential(nn.Linear(64, 10), nn.AlphaDropout()), stack=2),
        recipe_of(stack=2, optimizer=lambda groups: torch.optim.Adafactor(groups)),
    ],
)
def test_a_model_that_cannot_be_stacked_says_so(recipe):
    with pytest.raises(RetrainError, match="cannot be stacked; train it with stack=1"):
        logits(recipe, n=2)
    assert logits(replace(recipe, stack=1)).shape == (1, 35, 10)


@pytest.mark.parametrize("stack", [1, 3])
def test_a_nan_loss_fails_only_its_own_job(stack, tmp_path):
    x = TRAIN[0].copy()
    x[0] = np.nan
    job = Job(recipe_of(stack=stack), (x, TRAIN[1]), TEST)
    jobs = [replace(job, rows=np.arange(i, i + 30), name={"subset": i}) for i in (1, 0, 2)]
    with pytest.raises(RetrainError, match=r"subset=0, seed=0.*loss was nan in epoch 1") as error:
        run(jobs, store=tmp_path)
    assert list(error.value.failures) == [1] and plan(jobs, store=tmp_path).stored == 2


class Fuse:
    """A schedule that counts the steps and can interrupt one."""

    def __init__(self, at=None):
        self.at, self.calls = at, 0

    def cache_key(self):
        return "fuse"

    def __call__(self, epoch):
        self.calls += 1
        if self.calls == self.at:
            raise KeyboardInterrupt
        return 1 / (1 + epoch)


def check_resumes(store, model, stack, device="cpu", precision="float32", damage=False):
    recipe = recipe_of(
        model,
        epochs=4,
        batch_size=13,
        stack=stack,
        augment=noisy,
        checkpoint_seconds=0,
        device=device,
        precision=precision,
    )

    def train(fuse, store):
        job = Job(replace(recipe, schedule=fuse), TRAIN, TEST, output="logits", keep="checkpoints")
        return run([replace(job, seed=seed) for seed in range(stack)], store=store)

    with pytest.raises(KeyboardInterrupt):
        train(Fuse(13), store)
    [point] = (store / "resume").iterdir()
    if damage:
        point.write_bytes(point.read_bytes()[:-1])
    for resumed, expected in zip(train(fuse := Fuse(), store), train(Fuse(), None), strict=True):
        assert np.array_equal(resumed.output, expected.output) and resumed.losses == expected.losses
        torch.testing.assert_close(resumed.weights(1), expected.weights(1), rtol=0, atol=0)
    assert fuse.calls == (20 if damage else 10) and not point.exists()


@pytest.mark.parametrize("model", ["dropout", "cnn"])
@pytest.mark.parametrize("stack", [1, 2])
def test_a_training_resumes_from_its_last_epoch(model, stack, tmp_path):
    check_resumes(tmp_path, model, stack)


def test_a_damaged_resume_point_is_reported_and_not_used(tmp_path):
    with pytest.warns(UserWarning, match="damaged; its training starts again"):
        check_resumes(tmp_path, "mlp", 1, damage=True)


def test_no_job_starts_from_trained_weights_by_accident():
    trained = fit(Job(recipe_of(), TRAIN))
    with pytest.raises(TypeError, match="function that builds a new module"):
        Recipe(trained)
    with pytest.raises(ValueError, match="same parameter"):
        logits(recipe_of(lambda: trained, pretrained=True))
    for factory in (
        lambda: copy.deepcopy(trained),
        lambda: nn.Sequential(copy.deepcopy(trained), nn.Linear(10, 10)),
    ):
        with pytest.raises(ValueError, match="same values under every seed"):
            logits(recipe_of(factory))
        assert logits(recipe_of(factory, pretrained=True)).shape == (1, 35, 10)


def test_training_works_under_no_grad_with_a_versioned_factory(tmp_path):
    with torch.no_grad():
        result = logits(recipe_of(versioned(MODELS["mlp"], 2)), store=tmp_path)
    assert np.array_equal(result, logits(recipe_of()))


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 0},
        {"batch_size": 1.5},
        {"lr": 0},
        {"lr": np.nan},
        {"optimizer": "lion"},
        {"momentum": 0.9},
        {"nesterov": True, "optimizer": "sgd"},
        {"label_smoothing": 1},
        {"label_smoothing": 0.1, "loss": torch.dist},
        {"lr": 0.1, "optimizer": torch.optim.SGD},
        {"precision": "half"},
        {"device": "gpu"},
        {"stack": 2, "channels_last": True},
        {"schedule": "cosine"},
        {"max_steps": 0},
        {"workers": -1},
        {"decay_norm": "no"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        recipe_of(**settings)


@pytest.mark.parametrize("labels", [TRAIN[1] - 100, TRAIN[1] / 2, TRAIN[1].astype(str)])
def test_labels_that_are_not_class_numbers_fail(labels):
    with pytest.raises(RetrainError, match="encode them"):
        logits(recipe_of(), labels=labels)


def test_workers_take_the_visible_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [place("cuda", rank) for rank in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
    assert (place("cuda:1", 0), place("cpu", 1)) == ("cuda:1", "cpu")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(RuntimeError, match="this worker has none"):
        place("cuda", 0)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestCuda:
    @pytest.mark.parametrize("stack", [1, 3])
    @pytest.mark.parametrize("model", ["mlp", "cnn"])
    def test_float64_matches_the_cpu(self, model, stack):
        on_gpu = logits(recipe_of(model, device="cuda", stack=stack), n=3)
        assert np.allclose(on_gpu, logits(recipe_of(model), n=3), atol=1e-8)

    def test_auto_takes_the_gpu_in_mixed_precision_and_repeats(self):
        seen = []

        def augment(x):
            seen.append(x.device.type)
            return x

        recipe = recipe_of(
            "cnn", device="auto", precision="auto", channels_last=True, augment=augment
        )
        mixed, full = logits(recipe), logits(replace(recipe, precision="float32"))
        assert set(seen) == {"cuda"} and np.array_equal(mixed, logits(recipe))
        assert 0 < np.abs(mixed - full).max() < 0.1

    @pytest.mark.parametrize(("stack", "precision"), [(1, "mixed"), (2, "float32")])
    def test_a_training_resumes(self, stack, precision, tmp_path):
        check_resumes(tmp_path, "dropout", stack, "cuda", precision)
