"""Open every page of _docs, and a report, in headless Chromium, wide and narrow.

Fails on a broken link or image, a console error, a request to another host, a page wider than
its window, or a search that does not find a metric.
"""

import argparse
import os
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urldefrag

from playwright.sync_api import Page, sync_playwright

import xai_metrics as xm

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "_docs"
WIDTHS = {"wide": 1400, "narrow": 400}
TALLEST = 16_000  # pixels; Chromium stalls on much taller screenshots
SURVEY = """() => ({
    links: [...document.querySelectorAll('a[href]')].map(a => a.href),
    ids: [...document.querySelectorAll('[id]')].map(e => e.id),
    broken: [...document.images].filter(i => !i.naturalWidth).map(i => i.src.slice(0, 80)),
})"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def watch(page: Page, base: str, problems: list[str]) -> None:
    """Record errors, and stop any request that leaves our own server."""

    def note(text: str) -> None:
        problems.append(f"{page.url.removeprefix(base)}: {text}")

    def refuse(route) -> None:
        note(f"request to another host: {route.request.url}")
        route.abort()

    page.route(lambda url: not url.startswith(base), refuse)
    page.on("console", lambda m: m.type == "error" and note(f"console: {m.text} {m.location}"))
    page.on("pageerror", lambda error: note(f"script: {error}"))


def visit(page: Page, base: str, name: str, shots: Path | None, problems: list[str]) -> dict:
    page.goto(base + name)
    survey = page.evaluate(SURVEY)
    problems += [f"{name}: broken image {source}" for source in survey["broken"]]
    for label, width in WIDTHS.items():
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done, 30)))")
        if (extra := page.evaluate(OVERFLOW)) > 1:
            problems.append(f"{name}: {extra} pixels too wide in a {label} window")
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


def search_finds(page: Page, base: str, word: str) -> bool:
    page.set_viewport_size({"width": WIDTHS["wide"], "height": 900})
    page.goto(base + "index.html")
    page.click("#quarto-search button")
    page.locator("input.aa-Input").press_sequentially(word)
    page.wait_for_selector(".search-result-doc")
    return word in page.inner_text(".aa-Panel").lower()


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
    problems: list[str] = []
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}/"
    with server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        watch(page, base, problems)
        surveys = {name: visit(page, base, name, shots, problems) for name in names}
        if not search_finds(page, base, "comprehensiveness"):
            problems.append("search does not find comprehensiveness")
    problems += broken_links(surveys, base)
    print(*problems, f"{len(names)} pages opened, {len(problems)} problems", sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
