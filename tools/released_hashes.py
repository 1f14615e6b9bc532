"""Add this Python's hashes of the first release's code to xai_metrics/core/released.json.

That release keyed its own functions and classes by their bytecode. Run with its source on the path:

    mkdir OLD && git archive 08ac5cd xai_metrics | tar -x -C OLD
    PYTHONPATH=OLD python tools/released_hashes.py

A patch version of Python gets an entry only for the hashes that differ from the earlier ones'.
"""

import inspect
import json
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from xai_metrics.retrain import keys

RECORD = Path(__file__).parent.parent / "xai_metrics" / "core" / "released.json"
PACKAGES = ["attribution", "counterfactual", "data", "eraser", "feat", "roar", "tda"]
MOVED = {"eraser.patch_groups": "attribution.patch_groups"}
RECIPES = ["roar.paper", "tda.recipes"]  # their private parts are inside the recipes they return


def released_code():
    for name in PACKAGES:
        package = import_module(f"xai_metrics.{name}")
        yield from (getattr(package, member) for member in package.__all__)
    for name in RECIPES:
        module = import_module(f"xai_metrics.{name}")
        yield from (v for v in vars(module).values() if inspect.getmodule(v) is module)


def main():
    if not hasattr(keys, "_ENGINE"):
        sys.exit("xai_metrics must be the first release: see this file's docstring")
    hashes = {}
    for code in released_code():
        if inspect.isfunction(code) or inspect.isclass(code):
            name = f"{code.__module__.split('.')[1]}.{code.__qualname__}"
            if name == "tda.hit_rate":  # its hash was another in every process
                continue
            with suppress(TypeError):  # what could not be hashed was never in a key
                hashes[MOVED.get(name, name)] = keys.Hasher()._hash(code).hex()
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    major, minor, patch = sys.version_info[:3]
    known = {}
    for earlier in range(patch):
        known |= record.get(f"{major}.{minor}.{earlier}", {})
    if changed := {name: value for name, value in hashes.items() if known.get(name) != value}:
        record[f"{major}.{minor}.{patch}"] = changed
    RECORD.write_text(json.dumps(record, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
