import hashlib
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from PIL import Image

from xai_metrics.data import images, load_images, load_rationales
from xai_metrics.data.sources import DataFile, locate, unpack

CONTENT = b"a,b\n1,2\n"


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("XAI_METRICS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("XAI_METRICS_DATA", raising=False)
    (tmp_path / "served.csv").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/served.csv"
        server.shutdown()


def test_a_download_is_checked_and_kept(url, tmp_path):
    source = DataFile("t.csv", url, hashlib.sha256(CONTENT).hexdigest())
    assert locate(source).read_bytes() == CONTENT
    (tmp_path / "served.csv").unlink()
    assert locate(source) == tmp_path / "cache" / "t.csv"


def test_a_wrong_download_is_not_kept(url, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"(?s)does not match.*Put t\.csv in"):
        locate(DataFile("t.csv", url, "0" * 64))
    assert not (tmp_path / "cache" / "t.csv").exists()


def test_a_file_in_data_dir_is_used_as_it_is(url, tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "t.csv").write_text("mine")
    assert locate(DataFile("t.csv", url, "0" * 64), tmp_path).read_text() == "mine"


def test_a_broken_archive_is_named(url, tmp_path):
    with pytest.raises(ValueError, match=r"served\.csv is not a whole"):
        unpack(tmp_path / "served.csv")


@pytest.fixture
def sample(url, tmp_path, monkeypatch):
    """A flat folder like the ImageNet sample. Image i is grey at level i % 250."""
    folder, digest = tmp_path / "repository" / "imagenet-sample-images", hashlib.sha256()
    folder.mkdir(parents=True)
    (folder / "README.md").write_text("not an image")
    for i in range(1000):
        path = folder / f"n{i:08}_{'zebra_fish' if i % 2 else 'ant'}.JPEG"
        Image.new("L", (4, 4), i % 250).save(path, quality=100)
        digest.update(path.read_bytes())
    address = url.replace("served.csv", "commit.tar.gz")
    source = replace(images._IMAGENET_SAMPLE, url=address, sha256=digest.hexdigest())
    monkeypatch.setattr(images, "_IMAGENET_SAMPLE", source)
    return folder


def publish(folder):
    return shutil.make_archive(folder.parent.parent / "commit", "gztar", folder.parent)


def test_the_flat_imagenet_sample_is_downloaded_once_and_labelled_by_name(sample, tmp_path):
    publish(sample)
    data = load_images("imagenet-sample", n_test=20, size=4)
    x, y = data.test.arrays()
    assert (x[:, 0, 0, 0] * 255).round().tolist() == (y % 250).tolist()
    assert data.classes == tuple(f"n{i:08}" for i in range(1000))

    (tmp_path / "commit.tar.gz").unlink()
    assert load_images("imagenet-sample", n_test=20, size=4).record == data.record
    cloned = load_images("imagenet-sample", n_test=20, size=4, data_dir=sample.parent)
    assert cloned.record == data.record


def test_a_sample_that_lacks_an_image_is_refused(sample, tmp_path):
    (sample / "n00000002_ant.JPEG").unlink()
    publish(sample)
    with pytest.raises(FileNotFoundError, match=r"does not match.*Put imagenet-sample-images in"):
        load_images("imagenet-sample")
    assert not list((tmp_path / "cache").iterdir())
    with pytest.raises(ValueError, match="has 999 of 999 classes"):
        load_images("imagenet-sample", data_dir=sample.parent)


def test_sst_comes_in_the_order_of_its_ids(tmp_path):
    rows = [f"{i},word,positive,positive,[1]" for i in (10, 2, 100, 9)]
    header = "text_id,sentence,original_label,label,rationale_binary"
    (tmp_path / "sst_rationales.csv").write_text("\n".join([header, *rows]))
    assert load_rationales("sst", data_dir=tmp_path)["id"].tolist() == ["2", "9", "10", "100"]
