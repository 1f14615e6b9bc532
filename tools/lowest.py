"""Print pip constraints that pin each dependency to the lowest version in pyproject.toml."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
bounded = [requirement for requirement in extras["test"] if ">=" in requirement]
for requirement in project["dependencies"] + extras["text"] + extras["cluster"] + bounded:
    print(re.sub(r"\[.*\]", "", requirement).replace(">=", "=="))
