import gzip
import struct

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets, transforms

from xai_metrics import roar
from xai_metrics.attribution import paper_explainers
from xai_metrics.data import images, load_images
from xai_metrics.data.sources import unpack

TINY = "data/images/food101-tiny-original.tar.gz"


def put(path, image=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (20, 12), (255, 0, 0))).save(path)


def test_food101_matches_torchvision(shared):
    data = load_images(shared / TINY)
    resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
    prepare = transforms.Compose([resize, transforms.CenterCrop(224), transforms.ToTensor()])
    theirs = datasets.Food101(unpack(shared / TINY), "test", transform=prepare)
    assert (len(data.train), len(data.test), list(data.classes)) == (60, 20, theirs.classes)
    ours = {(x.numpy().tobytes(), y) for x, y in data.test}
    assert ours == {(x.numpy().tobytes(), y) for x, y in theirs}


def test_the_imagenet_sample_has_the_usual_indices(shared):
    data = load_images("imagenet-sample", n_test=5, size=32, data_dir=shared / "data")
    assert (len(data.train), len(data.test), len(data.classes)) == (0, 5, 1000)
    assert data.classes[1] == "n01443537"


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (9, 30), 51), [0.2] * 3),
        ("deep.png", Image.fromarray(np.full((9, 30), 13107, np.uint16)), [0.2] * 3),
        ("cmyk.JPG", Image.new("CMYK", (30, 9), (255, 0, 0, 0)), [0, 1, 1]),
        ("palette.gif", Image.new("RGB", (9, 9), "red").convert("P"), [1, 0, 0]),
        ("alpha.png", Image.new("RGBA", (1, 1), "blue"), [0, 0, 1]),
    ],
)
def test_every_kind_of_file_becomes_rgb(tmp_path, name, image, colour):
    for split in ("train", "val"):
        put(tmp_path / split / "a" / name, image)
    (tmp_path / "train" / "a" / "._junk.jpg").write_text("not an image")
    x, _ = load_images(tmp_path, size=8).train.arrays()
    assert x.shape == (1, 3, 8, 8)
    np.testing.assert_allclose(x.mean(axis=(0, 2, 3)), colour, atol=0.01)


@pytest.mark.parametrize("limit", [0, 2**28])
def test_a_truncated_file_is_named_whenever_it_is_read(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(images, "_DECODE_ONCE", limit)
    for name in ("train/a/1.jpg", "train/a/cut.jpg", "test/a/2.jpg"):
        put(tmp_path / name, Image.effect_noise((64, 64), 50))
    cut = tmp_path / "train/a/cut.jpg"
    cut.write_bytes(cut.read_bytes()[:900])
    with pytest.raises(ValueError, match=r"cut\.jpg"):
        load_images(tmp_path, size=8).train.arrays()


def test_files_read_on_demand_give_the_same_curves(shared, monkeypatch):
    results = []
    for limit in (2**28, 0):
        monkeypatch.setattr(images, "_DECODE_ONCE", limit)
        data = load_images(shared / TINY, n_train=10, n_test=10, size=16)
        task = roar.cnn_recipe(data, epochs=2), data.train, data.test, paper_explainers(["GRAD"])
        results.append(roar.roar(*task, fractions=[0.5], repeats=1))
    assert results[0].runs.equals(results[1].runs)
    np.testing.assert_array_equal(results[0].examples, results[1].examples)


def test_a_changed_file_changes_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_DECODE_ONCE", 0)
    for split in ("train", "test"):
        put(tmp_path / split / "a" / "1.bmp")
    before = load_images(tmp_path).record
    put(tmp_path / "train" / "a" / "1.bmp", Image.new("RGB", (20, 12), "blue"))
    after = load_images(tmp_path).record
    assert before["train"] != after["train"] and before["test"] == after["test"]


def test_a_split_is_disjoint_balanced_and_seeded(tmp_path):
    for shade in range(40):
        put(tmp_path / "ab"[shade < 10] / f"{shade}.png", Image.new("L", (4, 4), shade))
    data, again, other = (load_images(tmp_path, size=4, seed=seed) for seed in (0, 0, 1))
    shades = [round(255 * x.max().item()) for part in (data.train, data.test) for x, _ in part]
    assert sorted(shades) == list(range(40))
    assert np.bincount(data.test.labels).tolist() == [6, 2]
    assert [*data.train.labels, *data.test.labels] == [shade < 10 for shade in shades]
    assert data.record == again.record and data.record["test"] != other.record["test"]


def test_idx_files_match_torchvision(tmp_path):
    rng, raw = np.random.default_rng(0), tmp_path / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        pixels = struct.pack(">4I", 0x803, 3, 5, 4) + rng.bytes(60)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(pixels)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I3B", 0x801, 3, 9, 0, 4))
    theirs = datasets.FashionMNIST(tmp_path, transform=transforms.ToTensor())
    expected = {y: x.tolist() for x, y in theirs}
    for path in list(raw.glob("train*")):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    ours = load_images("fashion-mnist", data_dir=tmp_path)
    assert {y: x.tolist() for x, y in ours.train} == expected


def test_birdsnap_follows_its_lists_and_drops_nothing_in_silence(tmp_path):
    root, names = tmp_path / "birdsnap", ["Wren/1.jpg", "Wren/2.jpg", "Jay/3.jpg", "Jay/4.jpg"]
    for name in names:
        put(root / "download" / "images" / name)
    (root / "images.txt").write_text("url\tmd5\tpath\n" + "".join(f"u\tm\t{n}\n" for n in names))
    (root / "test_images.txt").write_text("path\nWren/2.jpg\n")
    data = load_images("birdsnap", size=8, data_dir=tmp_path)
    assert (data.classes, len(data.train), data.test.labels.tolist()) == (("Jay", "Wren"), 3, [1])
    (root / "download" / "images" / "Jay" / "4.jpg").unlink()
    with pytest.raises(FileNotFoundError, match=r"Jay/4\.jpg"):
        load_images("birdsnap", data_dir=tmp_path)


def test_imagenet_is_read_from_class_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder called imagenet in data_dir"):
        load_images("imagenet", data_dir=tmp_path)
    for name in ("train/n01/a", "train/n02/b", "val/n02/c"):
        put(tmp_path / "imagenet" / f"{name}.JPEG")
    data = load_images("imagenet", data_dir=tmp_path)
    assert (data.test.labels.tolist(), data.test.shape) == ([1], (3, 224, 224))


def test_a_failed_download_says_what_to_put_where(tmp_path, monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no network")

    monkeypatch.setenv("XAI_METRICS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.CIFAR10, "download", offline)
    with pytest.raises(FileNotFoundError, match=r"Put cifar-10-python\.tar\.gz in data_dir"):
        load_images("cifar10", data_dir=tmp_path)


@pytest.mark.parametrize(
    "options", [{"n_train": 5000}, {"n_test": 1797}, {"n_test": -1}, {"size": 9}, {"name": "cifar"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        load_images(**{"name": "digits"} | options)
