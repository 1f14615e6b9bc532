"""The decoded file: written once, whole or not at all, and found by the images' contents."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from feeding_counts import decodings_in_a_run, jpegs, small_resnet50_recipe
from PIL import Image

from xai_metrics import retrain, roar
from xai_metrics.attribution import paper_explainers
from xai_metrics.data import load_images
from xai_metrics.data.image_files import ImageFiles
from xai_metrics.data.image_sets import Images, ImageSet, Photographs
from xai_metrics.roar.paper import clean_data


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XAI_METRICS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def written(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.name != "lock"]


@pytest.mark.filterwarnings("ignore::xai_metrics.roar.LeakWarning")
def test_a_whole_run_decodes_each_file_at_most_twice(tmp_path):
    decoded, trainings = decodings_in_a_run(tmp_path, n=16, epochs=2, repeats=1)
    assert trainings == 8 and sorted(decoded.values()) == [1] * 4 + [2] * 16


def test_the_file_is_found_by_content_alone(tmp_path, cache):
    images = jpegs(tmp_path, 6)
    wanted = images.arrays()[0]
    assert not cache.exists()  # looking at images writes nothing
    images.decoded.write()
    copies = [shutil.copy(path, f"{path}.jpeg") for path in images.files.paths[::-1]]
    again = ImageSet(np.array(copies, dtype=object), [7] * 6, 8)
    assert again.decoded.exists() and np.array_equal(again.arrays()[0], wanted[::-1])
    assert not ImageSet(again.files.paths, again.labels, 9).decoded.exists()
    Image.new("RGB", (9, 9)).save(copies[0])
    assert not ImageSet(again.files.paths, again.labels, 8).decoded.exists()


def test_a_file_that_changed_after_hashing_is_not_stored_under_the_old_name(tmp_path, cache):
    images = jpegs(tmp_path, 3)
    assert images.fingerprint
    Image.new("RGB", (9, 9)).save(images.files.paths[1])
    with pytest.raises(ValueError, match=r"0-1\.jpg: it has changed"):
        images.decoded.write()
    assert not written(cache)


def test_every_unreadable_file_is_named_before_any_training(tmp_path, cache):
    images = jpegs(tmp_path, 8)
    Path(images.files.paths[2]).write_text("not a picture")
    Path(images.files.paths[5]).write_bytes(Path(images.files.paths[5]).read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"0-2\.jpg.*\n.*0-5\.jpg: image file is truncated"):
        roar.roar(lambda data, seed: pytest.fail(), images, images, paper_explainers(["Sobel"]))
    assert not written(cache)


def test_birdsnaps_truncated_files_are_read_as_far_as_they_go(tmp_path):
    (tmp_path / "images/wren").mkdir(parents=True)
    noise = np.random.default_rng(0).integers(64, size=(64, 64, 3), dtype=np.uint8)
    for name in "ab":
        Image.fromarray(noise).save(tmp_path / f"images/wren/{name}.jpg")
    cut = tmp_path / "images/wren/a.jpg"
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 2 // 3])
    (tmp_path / "images.txt").write_text("path\nwren/a.jpg\nwren/b.jpg\n")
    (tmp_path / "test_images.txt").write_text("path\nwren/b.jpg\n")
    with pytest.warns(UserWarning, match=r"a\.jpg ends early"):
        data = load_images(tmp_path, size=64)
    found, whole = data.train.read([0])[0], data.test.read([0])[0]
    assert np.array_equal(found[:, :15], whole[:, :15]) and np.allclose(found[:, -8:], 128 / 255)


def test_a_removed_or_short_file_is_written_again_and_leftovers_go(tmp_path, cache):
    images = jpegs(tmp_path, 4)
    decoded, rows = images.decoded, np.arange(4)
    wanted = decoded.read(rows)
    decoded.path.write_bytes(decoded.path.read_bytes()[:-40])
    decoded.path.with_name(".killed.partial").write_bytes(b"half")
    assert np.array_equal(decoded.read(rows), wanted) and written(cache) == [decoded.path]
    shutil.rmtree(cache)
    assert np.array_equal(decoded.read(rows), wanted)


def test_of_several_writers_one_decodes(tmp_path, cache, monkeypatch):
    images, opened, open_one = jpegs(tmp_path, 20), [], ImageFiles.open
    wanted, together = images.files.decode(range(20)), threading.Barrier(4)
    monkeypatch.setattr(ImageFiles, "open", lambda f, row: opened.append(row) or open_one(f, row))

    def read(_):
        own = images.subset(range(20)).decoded  # with a lock of its own, as another process has
        together.wait()
        return own.read(np.arange(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(found, wanted) for found in pool.map(read, range(4)))
    assert sorted(opened) == list(range(20))


def test_the_plan_counts_the_files_and_a_small_disk_is_refused_first(tmp_path, cache, monkeypatch):
    data = Images(jpegs(tmp_path, 8), jpegs(tmp_path, 4, seed=1), ("a", "b"))
    task = small_resnet50_recipe(data), data.train, data.test, paper_explainers(["Sobel"])
    options = {"fractions": [0, 0.5], "repeats": 1}
    before = roar.plan(*task, **options).disk
    size = 12 * (3 * 8 * 8 + 8) + 8 * (3 * 13 * 13 + 8)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="XAI_METRICS_CACHE"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=size - 1))
        roar.roar(*task, **options)
    assert not written(cache)
    roar.roar(*task, **options)
    assert before - roar.plan(*task, **options).disk == size
    assert sum(path.stat().st_size for path in written(cache)) == size


@pytest.mark.parametrize("held", [False, True])
def test_only_the_clean_trainings_of_resnet50_see_whole_photographs(tmp_path, monkeypatch, held):
    train = jpegs(tmp_path, 8).in_memory() if held else jpegs(tmp_path, 8)
    data = Images(train, train, ("a", "b"))
    recipe, seen, run = small_resnet50_recipe(data, epochs=1), [], retrain.run
    monkeypatch.setattr(retrain, "run", lambda jobs, **kw: seen.extend(jobs) or run(jobs, **kw))
    roar.roar(recipe, train, train, paper_explainers(["Sobel"]), fractions=[0, 0.5], repeats=1)
    kinds = {(job.name["fraction"], type(job.train)) for job in seen}
    assert kinds == {(0, Photographs), (0.5, ImageSet)}
    assert clean_data(roar.cnn_recipe(data), train) is train
    whole = clean_data(recipe, train)
    wanted = Image.open(train.files.paths[1]).resize((13, 13), Image.Resampling.BICUBIC)
    assert np.allclose(255 * whole[1][0], np.asarray(wanted).transpose(2, 0, 1))
    assert whole.decoded.sides()[:2].tolist() == [[24, 16], [16, 24]]
