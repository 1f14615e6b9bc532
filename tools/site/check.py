"""Open every page of _docs, and a report, in headless Chromium, wide and narrow.

Fails on a broken link or image, a console error, a request to another host, an image without alt
text, a clipped formula, table, parameter or code block, or a search whose first result is wrong.
"""

import argparse
import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag, urlsplit

from playwright.sync_api import Page, sync_playwright

import xai_metrics as xm

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "_docs"
WIDTHS = {"wide": 1280, "narrow": 390}
BROWSERS = 2
# No other host can be reached. Playwright's own routing would turn off the browser's cache.
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
]
TALLEST = 16_000  # pixels; Chromium stalls on much taller screenshots
SURVEY = """() => ({
    links: [...document.querySelectorAll('a[href]')].map(a => a.href),
    ids: [...document.querySelectorAll('[id]')].map(e => e.id),
    broken: [...document.images].filter(i => !i.naturalWidth).map(i => i.src.slice(0, 80)),
})"""
HIDDEN = Path(__file__).with_name("survey.js").read_text()
# A page with one fault of each kind, to show that the survey can fail.
FAULTY = """<!doctype html><main style="width:200px;white-space:nowrap"><img src="data:,">
<math display="block" style="overflow:auto"><mspace width="2000px"/><mi>x</mi></math>
<dl><dd>{words}</dd></dl><pre>{words}</pre><span class="math">$x$</span>
<div style="overflow:auto"><table><tr><td>{words}</td></tr></table></div></main>"""
FAULTS = ["clipped formula", "clipped text", "clipped table", "clipped code", "as text", "no alt"]
SEARCHES = {
    "guides/credit_model.html": ["SHAP", "shap values", "LIME", "feature importance"],
    "guides/heat_maps.html": ["Grad-CAM", "saliency"],
    "guides/language_model.html": ["LLM", "ContextCite"],
    "guides/wrong_labels.html": ["label noise"],
    "feat/index.html": ["four-fifths", "disparate impact", "fairness csv"],
    "eraser/index.html": ["comprehensiveness", "sufficiency"],
    "api/eraser.html": ["faithfulness"],
    "attribution/removal.html": ["deletion_area", "insertion"],
    "attribution/contributions.html": ["infidelity"],
    "attribution/robustness.html": ["max sensitivity"],
    "attribution/localization.html": ["pointing game"],
    "attribution/sanity.html": ["parameter_randomization"],
    "roar/index.html": ["ROAR", "road"],
    "tda/datamodeling.html": ["LDS"],
    "tda/detection.html": ["mislabeling detection"],
    "counterfactual/index.html": ["yNN", "recourse"],
    "attribution/peers.html": ["Quantus"],
}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def watch(page: Page, base: str, problems: list[str]) -> None:
    """Record errors, and any request that is not for our own server."""

    def note(text: str) -> None:
        problems.append(f"{page.url.removeprefix(base)}: {text}")

    def inspect(request) -> None:
        if not request.url.startswith((base, "data:", "blob:")):
            note(f"request to another host: {request.url}")

    page.on("request", inspect)
    page.on("console", lambda m: m.type == "error" and note(f"console: {m.text} {m.location}"))
    page.on("pageerror", lambda error: note(f"script: {error}"))


def visit(page: Page, base: str, name: str, shots: Path | None, problems: list[str]) -> dict:
    page.goto(base + name)
    survey = page.evaluate(SURVEY)
    problems += [f"{name}: broken image {source}" for source in survey["broken"]]
    for label, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 900})
        problems += [f"{name} at {width} px: {problem}" for problem in page.evaluate(HIDDEN)]
        if shots:
            path = shots / label / f"{name.replace('/', '-')}.png"
            top = {"x": 0, "y": 0, "width": width, "height": TALLEST}
            page.screenshot(path=path, full_page=True, clip=top, timeout=120_000)
    return survey


def broken_links(surveys: dict[str, dict], base: str) -> list[str]:
    problems = []
    for name, survey in surveys.items():
        for link in {link for link in survey["links"] if link.startswith(base)}:
            path, fragment = map(unquote, urldefrag(link.removeprefix(base)))
            path += "index.html" if path.endswith("/") or not path else ""
            known = path in surveys and (not fragment or fragment in surveys[path]["ids"])
            if not known and (path.endswith((".html", ".ipynb")) or not (SITE / path).is_file()):
                problems.append(f"{name}: broken link to {link.removeprefix(base)}")
    return problems


def first_result(page: Page, base: str, words: str) -> str:
    page.set_viewport_size({"width": WIDTHS["wide"], "height": 900})
    page.goto(base + "index.html")
    page.click("#quarto-search button")
    page.fill("input.aa-Input", words)
    page.wait_for_selector(".search-result-link, .quarto-search-no-results:not(.no-query)")
    links = page.eval_on_selector_all(".search-result-link", "links => links.map(a => a.href)")
    return urlsplit(links[0]).path.lstrip("/") if links else "nothing"


def wrong_searches(page: Page, base: str) -> list[str]:
    problems = []
    for wanted, queries in SEARCHES.items():
        for words in queries:
            if (found := first_result(page, base, words)) != wanted:
                problems.append(f"a search for {words!r} finds {found} first, not {wanted}")
    return problems


def blind_spots(page: Page) -> list[str]:
    page.set_content(FAULTY.format(words="word " * 100))
    found = "\n".join(page.evaluate(HIDDEN))
    return [f"the survey misses a planted fault: {kind}" for kind in FAULTS if kind not in found]


def browse(
    chromium: str, base: str, shots: Path | None, names: list[str]
) -> tuple[dict[str, dict], list[str]]:
    """Visit some pages in a browser of their own; the one with the front page also searches."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        problems = blind_spots(page)
        watch(page, base, problems)
        surveys = {name: visit(page, base, name, shots, problems) for name in names}
        if "index.html" in names:
            problems += wrong_searches(page, base)
    return surveys, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshots", type=Path, metavar="DIR")
    shots = parser.parse_args().screenshots
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        sys.exit("Put chromium on PATH, or name a Chromium or Chrome program in $CHROMIUM.")
    saved = sorted((ROOT / "results").glob("*.json"))
    xm.report({path.stem: xm.load(path) for path in saved}, SITE / "report.html")
    names = sorted(path.relative_to(SITE).as_posix() for path in SITE.rglob("*.html"))
    surveys: dict[str, dict] = {}
    problems: list[str] = []
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}/"
    with server, ThreadPoolExecutor() as pool:
        shares = [names[start::BROWSERS] for start in range(BROWSERS)]
        for visited, found in pool.map(partial(browse, chromium, base, shots), shares):
            surveys |= visited
            problems += found
    problems += broken_links(surveys, base)
    print(*problems, f"{len(names)} pages opened, {len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
