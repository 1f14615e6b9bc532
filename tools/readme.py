"""Write README.md from nbs/index.ipynb, with its stored outputs. Needs no Quarto."""

import base64
import json
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
FIGURE = "nbs/readme-figure.png"


def relink(match: re.Match[str]) -> str:
    """Point a link at the page's source. A generated page has none, so its link is dropped."""
    text, target = match.groups()
    return text if target.startswith(("results/", "api/")) else f"[{text}](nbs/{target})"


def render(cell: dict) -> list[str]:
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        return [re.sub(r"\[([^\]]+)\]\((?!https?:|#)([^)]+)\)", relink, source)]
    if "#| hide" in source:
        return []
    code = re.sub(r"^#\|.*\n", "", source, flags=re.M)
    parts = [f"```python\n{code}\n```"]
    for output in cell["outputs"]:
        if image := output.get("data", {}).get("image/png"):
            (ROOT / FIGURE).write_bytes(base64.b64decode("".join(image)))
            alt = re.search(r'fig-alt: "(.+)"', source)[1]
            parts.append(f"![{alt}]({FIGURE})")
        elif text := output.get("text"):
            parts.append(f"```text\n{''.join(text).rstrip()}\n```")
    return parts


cells = json.loads((ROOT / "nbs" / "index.ipynb").read_bytes())["cells"]
parts = [part for cell in cells for part in render(cell)]
notice = "<!-- Written by `make readme` from nbs/index.ipynb; edit that. -->"
(ROOT / "README.md").write_text("\n\n".join([notice, *parts]) + "\n", encoding="utf-8")
