import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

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
