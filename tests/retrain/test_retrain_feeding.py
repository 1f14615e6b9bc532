"""Every route from the data to the device gives the same numbers, and a GPU is never waited for."""

import multiprocessing
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from feeding_counts import jpegs, small_resnet50_recipe, steady_steps
from pretend_gpu import pretend_gpu
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from xai_metrics.core.rows import RowReader
from xai_metrics.data.image_sets import Images, Photographs
from xai_metrics.retrain import Job, Recipe, RetrainError, augmentation, feeding, readers, run
from xai_metrics.retrain.augmentation import crop_boxes, resized_crop_and_flip, shift_and_flip
from xai_metrics.roar.masks import RankFile, Removal

N, FILL = 24, np.array([0.1, 0.2, 0.3]).reshape(3, 1, 1)
PARTS = np.split(np.random.default_rng(0).permutation(N), [5, 6, 12, 17, 20])


@pytest.fixture
def images(tmp_path):
    return jpegs(tmp_path, N)


def removal(folder, shape=(3, 8, 8), **options):
    ranks = RankFile(folder, f"{shape[0]}", N, shape)
    scores = np.random.default_rng(0).random((N, ranks.units))
    ranks.write(np.arange(N), scores.argsort(1))
    return Removal(ranks, ranks.units // 3, **{"fill": FILL} | options)


def job_of(images, view=None, train=None, **changes):
    recipe = small_resnet50_recipe(Images(images, images, ("a", "b")), device="cuda", **changes)
    views = {"train_view": view, "test_view": view}
    return Job(recipe, train or images, images, output="logits", **views)


def check_batches(images, folder, device):
    """The batches on a device against the view applied in NumPy."""
    x, y = images.arrays()
    data = [images, images.in_memory(), (x, y), (torch.tensor(x).double() / 3, y)]
    data.append(((255 * x).astype(np.uint8), y))
    views = [None, removal(folder), removal(folder, keep=True, shuffle=1)]
    views += [removal(folder, (1, 8, 8)), removal(folder, (1, 8, 8), fill=None)]
    for reader in (RowReader(each, view) for each in data for view in views):
        for precision in ("float32", "float64"):
            feed = feeding.feed_of(reader, Recipe(list, precision=precision, workers=2), device)
            assert not isinstance(feed, feeding._OnHost)
            for rows, (found, labels) in zip(PARTS, feed.batches(PARTS, 0), strict=True):
                assert found.is_cuda and labels.tolist() == y[rows].tolist()
                wanted = reader.read(rows)[0].astype(precision)
                np.testing.assert_array_equal(found.cpu().numpy(), wanted, strict=True)


@pytest.mark.parametrize("memory", [2**30, 0], ids=["resident", "streamed"])
def test_batches_made_on_a_gpu_are_those_of_the_host(images, tmp_path, memory):
    with pretend_gpu(memory=memory):
        check_batches(images, tmp_path, torch.device("cuda"))


class Interrupt:
    """A constant schedule that stops the training at one step."""

    def __init__(self, at=None):
        self.at = at

    def __call__(self, epoch):
        if epoch == self.at:
            raise KeyboardInterrupt
        return 0.01

    def cache_key(self):
        return ()


def check_routes(job, store, monkeypatch):
    """Resident, streamed by one thread and by three, and resumed the other way."""

    def logits(resident, at=None, store=None, **changes):
        monkeypatch.setattr(feeding, "fits", lambda *_: resident)
        recipe = replace(job.learner, schedule=Interrupt(at), checkpoint_seconds=0, **changes)
        return run([replace(job, learner=recipe)], store=store)[0].output

    wanted = logits(True)
    with pytest.raises(KeyboardInterrupt):
        logits(True, at=1, store=store)
    resumed = logits(False, at=0, store=store)  # a fresh start would be interrupted
    assert np.ptp(wanted) > 0 and np.array_equal(resumed, wanted)
    assert np.array_equal(logits(False, workers=3), wanted)
    return wanted


@pytest.mark.parametrize("whole", [False, True], ids=["masked", "whole photographs"])
def test_the_route_changes_no_result(images, tmp_path, monkeypatch, whole):
    train, view = (Photographs(images.files, images.labels), None) if whole else (None, removal)
    job = job_of(images, view and view(tmp_path), train, precision="float32")
    with pretend_gpu():
        found = check_routes(job, tmp_path / "store", monkeypatch)
    on_cpu = replace(job.learner, device="cpu", schedule=Interrupt())
    assert np.array_equal(run([replace(job, learner=on_cpu)])[0].output, found)


def test_a_stack_shares_its_pixels_and_keeps_its_masks_apart(images, tmp_path):
    recipe = Recipe(lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), epochs=1, stack=2)
    views = removal(tmp_path), removal(tmp_path, keep=True)
    jobs = [Job(recipe, images, images, train_view=view, output="logits") for view in views]
    on_cpu = replace(recipe, device="cpu")
    wanted = [outcome.output for outcome in run(replace(job, learner=on_cpu) for job in jobs)]
    with pretend_gpu() as gpu:
        assert np.array_equal([outcome.output for outcome in run(jobs)], wanted)
    whole_arrays = [upload for upload in gpu.uploads if upload.bytes == N * 192]
    assert len(whole_arrays) == 1 + 2 + 2  # training pixels, two masks, and each job's test pixels


def test_a_steady_step_uploads_no_pixels_and_waits_for_nothing(images, tmp_path):
    view = removal(tmp_path)
    assert steady_steps(job_of(images, view, augment=shift_and_flip), steps=2) == ([], [])
    uploads, waits = steady_steps(job_of(images, view), steps=2)
    boxes = 4 * 6 * 4  # images, numbers, bytes
    assert [(u.bytes, u.blocking) for u in uploads] == [(boxes, False)] * 4 and not waits


@pytest.mark.parametrize("own_view", [False, True])
def test_a_streamed_step_waits_for_nothing(images, tmp_path, own_view):
    view = (lambda x, rows: -x) if own_view else removal(tmp_path)
    uploads, waits = steady_steps(job_of(images, view, augment=None), steps=2, memory=0)
    assert not waits and not any(upload.blocking for upload in uploads)
    assert max(upload.bytes for upload in uploads) == 4 * 192 * (4 if own_view else 1)


@pytest.mark.parametrize("route", ["arrays", "images", "dataset", "stack"])
def test_a_label_without_an_output_is_refused_on_the_host(images, route):
    x, labels = images.arrays()[0], np.arange(N) % 3
    train = {"images": images, "dataset": list(zip(x, labels, strict=True))}.get(route, (x, labels))
    recipe = Recipe(
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 2)),
        epochs=1,
        stack=1 + (route == "stack"),
    )
    job = Job(recipe, train, labels=labels, output=None)
    with pretend_gpu():
        with pytest.raises(RetrainError, match="label 2 is beyond the model's 2 outputs"):
            run([job])
        assert run([replace(job, rows=labels < 2)])[0].losses[0] > 0


def gpu_noise(data, seed):
    return torch.rand(3, device="cuda").tolist()


def test_a_job_that_starts_cuda_is_seeded_and_leaves_the_users_seed():
    job = Job(gpu_noise, (np.zeros((2, 1)), [0, 1]), output=lambda drawn, test: drawn)
    drawn, after = [], []
    for users_seed, runs in ((1, True), (2, True), (2, False)):
        with pretend_gpu(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(users_seed)
            torch.cuda.manual_seed_all(users_seed)
            drawn += [run([job])[0].output.tolist()] if runs else []
            after.append(gpu_noise(None, None))
    assert drawn[0] == drawn[1] and after[0] != after[1] == after[2]


@pytest.mark.filterwarnings("ignore:.*worker processes")
def test_a_spawned_reader_takes_a_lambda_and_lasts_for_the_whole_training(monkeypatch):
    monkeypatch.setattr(readers, "DataLoader", partial(DataLoader, multiprocessing_context="spawn"))
    seen, children = [], set(multiprocessing.active_children())

    def augment(x):
        seen.extend(x[:, 0].tolist())
        return x * 0

    recipe = Recipe(lambda: nn.Linear(1, 2), epochs=3, workers=1, augment=augment, device="cpu")
    train = [(np.zeros(1), i % 2) for i in range(4)]
    run([Job(recipe, train, train_view=lambda x, rows: x + os.getpid(), output=None)])
    assert len(seen) == 12 and len(set(seen)) == 1 and os.getpid() not in seen
    assert set(multiprocessing.active_children()) <= children


def test_shifts_and_flips_are_those_of_padding_and_cropping():
    x = torch.rand(1, 2, 16, 8, generator=torch.Generator().manual_seed(0))
    padded = nn.functional.pad(x, (1, 1, 2, 2), "reflect")[0]
    crops = [padded[:, i : i + 16, j : j + 8] for i in range(5) for j in range(3)]
    wanted = {crop.numpy().tobytes() for crop in crops + [crop.flip(2) for crop in crops]}
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        moved = shift_and_flip(x.expand(600, -1, -1, -1))
    assert {image.numpy().tobytes() for image in moved} == wanted


@pytest.mark.parametrize("sides", [(384, 512), (20, 900)])
def test_crop_boxes_are_drawn_as_torchvision_draws_them(sides):
    crop, image = v2.RandomResizedCrop(8), torch.empty(1, *sides)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        theirs = [crop.make_params([image]) for _ in range(1000)]
        ours = torch.cat(crop_boxes(torch.tensor([sides] * 5000)), 1)
    for found, name in zip(ours.T, ("top", "left", "height", "width"), strict=True):
        assert stats.ks_2samp(found, [box[name] for box in theirs], method="asymp").pvalue > 0.001


def test_a_batch_is_cropped_as_torchvision_crops_each_image(monkeypatch):
    boxes = []

    def recorded(sides):
        boxes.append(crop_boxes(sides))
        return boxes[-1]

    monkeypatch.setattr(augmentation, "crop_boxes", recorded)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        x = torch.rand(20, 3, 12, 16, dtype=torch.float64)
        cropped, flips = resized_crop_and_flip(x), 0
    for image, found, box in zip(x, cropped, torch.cat(boxes[0], 1).long().tolist(), strict=True):
        wanted = v2.functional.resized_crop(image, *box, [12, 16])
        flips += (flipped := not torch.allclose(found, wanted))
        assert torch.allclose(found, wanted.flip(2) if flipped else wanted)
    assert 3 < flips < 17


def test_a_crop_of_a_whole_photograph_undoes_its_stretch():
    steps = (torch.arange(96.0) + 0.5) / 96
    places = torch.stack(torch.meshgrid(100 * steps, 300 * steps, indexing="ij"))  # in its pixels
    sides = torch.tensor([[100, 300]] * 200)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        x = resized_crop_and_flip(
            feeding.WholeImages(places.expand(200, -1, -1, -1), sides, (8, 8))
        )
    spans = x.amax((2, 3)) - x.amin((2, 3))
    ratios = spans[:, 1] / spans[:, 0]
    assert x.shape[2:] == (8, 8) and 0.72 < ratios.min() < 0.8 and 1.3 < ratios.max() < 1.38
    assert x[:, 1].min() < 20 and x[:, 1].max() > 280  # far outside the centre crop


@pytest.mark.gpu
class TestCuda:
    @pytest.mark.parametrize("resident", [True, False])
    def test_batches_are_those_of_the_host(self, images, tmp_path, monkeypatch, resident):
        monkeypatch.setattr(feeding, "fits", lambda *_: resident)
        check_batches(images, tmp_path, torch.device("cuda"))

    @pytest.mark.parametrize("augment", [shift_and_flip, resized_crop_and_flip])
    def test_the_route_changes_no_result(self, images, tmp_path, monkeypatch, augment):
        job = job_of(images, removal(tmp_path), augment=augment)
        check_routes(job, tmp_path / "store", monkeypatch)

    @pytest.mark.filterwarnings("ignore:Synchronization debug mode")
    @pytest.mark.parametrize("resident", [True, False])
    def test_torch_sees_no_wait_in_a_steady_step(self, images, tmp_path, monkeypatch, resident):
        monkeypatch.setattr(feeding, "fits", lambda *_: resident)

        def schedule(epoch):  # from the first of the three steps to the last, a wait is an error
            torch.cuda.set_sync_debug_mode("error" if epoch < 0.5 else "default")
            return 0.01

        precision = "mixed" if torch.cuda.is_bf16_supported(False) else "float32"
        job = job_of(images, removal(tmp_path), epochs=1, schedule=schedule, precision=precision)
        try:
            assert np.isfinite(run([job])[0].output).all()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def test_a_wrong_label_leaves_the_device_usable(self, images):
        with pytest.raises(RetrainError, match="beyond the model's 2 outputs"):
            run([replace(job_of(images), labels=np.arange(N))])
        assert torch.ones(2, device="cuda").sum().item() == 2


def test_a_subclass_that_reads_other_pixels_is_fed_those_on_a_gpu(images):
    class Inverted(type(images)):
        def read(self, rows):
            return 1 - super().read(rows)

    inverted = Inverted(images.files.paths, images.labels, images.shape[-1])
    with pretend_gpu():
        feed = feeding.feed_of(RowReader(inverted), Recipe(list), torch.device("cuda"))
        found, _ = next(feed.batches(PARTS, 0))
        np.testing.assert_array_equal(found.cpu().numpy(), 1 - images.read(PARTS[0]))
