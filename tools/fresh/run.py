"""Run standard profiles as a stranger would: from the wheel, with no data and an empty cache.

The datasets are served on loopback in their public layout; layouts.py says which are stand-ins.
Pretrained models come from Hugging Face. Other arguments go to `xai-metrics replicate`:

    python tools/fresh/run.py --venv /tmp/fresh --out runs/fresh feat tda -p seed 1
"""

import argparse
import json
import os
import subprocess
import sys
import threading
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

from layouts import Served, everything

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def install(environment: Path, scratch: Path) -> None:
    """Install today's wheel. Other packages are installed only if they are missing."""
    if not environment.exists():
        venv.create(environment, with_pip=True)
    pip = partial(subprocess.run, check=True, env=own_variables())
    command = [environment / "bin/pip", "--quiet"]
    pip([*command, "wheel", "--no-deps", "--wheel-dir", scratch, ROOT])
    (wheel,) = scratch.glob("*.whl")
    pip([*command, "install", "--force-reinstall", "--no-deps", wheel])
    pip([*command, "install", f"{wheel}[replications]"])


def own_variables() -> dict[str, str]:
    """This process's environment variables, less the one that could lead to the checkout."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@contextmanager
def serving(files: Sequence[Served], folder: Path, fetched: set[str]) -> Iterator[str]:
    """The URL of a loopback server, which adds to `fetched` each address that it has sent."""
    for file in files:
        (folder / file.address).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.address).write_bytes(file.content)

    class Handler(SimpleHTTPRequestHandler):
        def handle(self):
            with suppress(ConnectionError):  # torchvision hangs up on its first request
                super().handle()

        def log_request(self, code="-", size="-"):
            if self.command == "GET" and code == 200:
                fetched.add(self.path.lstrip("/"))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def variables(server: str, files: Sequence[Served], scratch: Path) -> dict[str, str]:
    """Empty folders for data and caches, and kernels that download from `server`."""
    startup = scratch / "ipython/profile_default/startup"
    startup.mkdir(parents=True)
    (startup / "redirect.py").write_text(
        f"__import__('runpy').run_path({str(HERE / 'redirect.py')!r}, run_name='redirect')\n"
    )
    (scratch / "data").mkdir()
    return own_variables() | {
        "XAI_METRICS_DATA": str(scratch / "data"),
        "XAI_METRICS_CACHE": str(scratch / "cache"),
        "HF_HUB_CACHE": str(scratch / "models"),
        "IPYTHONDIR": str(scratch / "ipython"),
        "FRESH_SERVER": server,
        "FRESH_STAND_INS": json.dumps({f.address: f.checksum for f in files if f.differs}),
        # The server forwards nothing, so a download that was not redirected fails on loopback.
        "http_proxy": server,
        "https_proxy": server,
        "no_proxy": "127.0.0.1,huggingface.co,hf.co",
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--venv", type=Path, required=True, help="made if it does not exist")
    parser.add_argument("--out", type=Path, required=True, help="kept, with downloads.txt added")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument(
        "--fashion-mnist",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the files of Debian's dataset-fashion-mnist",
    )
    options, others = parser.parse_known_args()
    environment, out = options.venv.resolve(), options.out.resolve()
    try:
        files = everything(options.data, options.fashion_mnist)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing: see --data and --fashion-mnist")

    command = [environment / "bin/xai-metrics", "replicate", *others]
    command += ["--profile", "standard", "--out", out]
    fetched: set[str] = set()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        install(environment, scratch)
        with serving(files, scratch / "public", fetched) as server:
            done = subprocess.run(command, cwd=scratch, env=variables(server, files, scratch))

    downloads = "".join(
        f"{file.address}\n    {f'stand-in: {file.differs}' if file.differs else 'public bytes'}\n"
        for file in files
        if file.address in fetched
    )
    print(f"Served on loopback:\n{downloads}", end="")
    out.mkdir(parents=True, exist_ok=True)
    with (out / "downloads.txt").open("a") as log:
        log.write(downloads)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
