"""Write the generated pages, then render the site into _docs."""

import re
import shutil
import subprocess
from pathlib import Path

import api
import measured
import replications
import search

ROOT = Path(__file__).resolve().parents[2]

generated = {"api": api.pages(), "results": replications.pages() | measured.pages()}
generated["source"] = {"index": api.source_page(ROOT / "nbs")}
for folder, pages in generated.items():
    shutil.rmtree(ROOT / "nbs" / folder, ignore_errors=True)
    (ROOT / "nbs" / folder).mkdir()
    for name, text in pages.items():
        (ROOT / "nbs" / folder / f"{name}.qmd").write_text(text, encoding="utf-8")
subprocess.run(["nbdev-docs"], cwd=ROOT, check=True)
search.extend(ROOT / "_docs" / "search.json")

# Beside any HTML output, Quarto loads two libraries for Jupyter's widgets from another host.
WIDGETS = re.compile(r"<script[^>]*(npm/(jquery|requirejs)@[^>]*>|>define\('jquery'[^<]*)</script>")
for page in (ROOT / "_docs").rglob("*.html"):
    page.write_text(WIDGETS.sub("", page.read_text(encoding="utf-8")), encoding="utf-8")
