"""Runs pdflatex and Chromium on what the report wrote. A test that needs one is skipped without it, except in CI."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

PROBE = """<!doctype html><meta charset="utf-8"><pre id="found"></pre>
<iframe src="%s" style="width: %dpx; height: 800px" onload="look(this.contentWindow)"></iframe>
<script>
function look(window) {
  const all = (selector, root = window.document) => [...root.querySelectorAll(selector)];
  const cell = (td) => ({
    text: td.textContent,
    bold: +window.getComputedStyle(td.firstElementChild ?? td).fontWeight >= 700,
    colour: window.getComputedStyle(td).backgroundColor.match(/\\d+/g).map(Number),
  });
  found.textContent = JSON.stringify({
    title: window.document.title,
    elements: [...new Set(all("*").map((element) => element.localName))],
    loaded: window.performance.getEntriesByType("resource").map((entry) => entry.name),
    dead_links: all("a").filter((a) => !window.document.getElementById(a.getAttribute("href").slice(1))).length,
    overflow: window.document.documentElement.scrollWidth - window.document.documentElement.clientWidth,
    sections: all("section").map((section) => ({
      title: section.querySelector("h2").textContent,
      rows: all("tbody tr", section).map((row) => all("td", row).map(cell)),
      images: all("img", section).map((image) => ({alt: image.alt, width: image.naturalWidth})),
    })),
  });
}
</script>"""


def program(*names):
    for name in filter(None, map(shutil.which, names)):
        return name
    (pytest.fail if os.environ.get("CATSWEEP_NEEDS_PROGRAMS") else pytest.skip)(f"{names[0]} is not installed")


def typeset(folder, body, packages="booktabs"):
    """The text of the PDF, and pdflatex's log."""
    document = f"\\documentclass{{article}}\\usepackage{{{packages}}}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"
    (folder / "paper.tex").write_text(document, encoding="utf-8")
    command = [program("pdflatex"), "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=300)
    assert run.returncode == 0, run.stdout[-3000:]
    command = [program("pdftotext"), "-layout", "paper.pdf", "-"]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout, run.stdout


def word_heights(folder):
    """In the PDF that `typeset` made there."""
    command = [program("pdftotext"), "-bbox", "paper.pdf", "-"]
    boxes = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=True).stdout
    found = re.findall(r'yMin="([^"]+)" xMax="[^"]+" yMax="([^"]+)">([^<]+)<', boxes)
    return {word: float(bottom) - float(top) for top, bottom, word in found}


def browse(page, width=1280):
    """What Chromium makes of a page, seen from a frame around it."""
    probe = page.with_name("probe.html")
    probe.write_text(PROBE % (page.name, width))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={page.parent / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # it doesn't start as root without
    command = [program("chromium", "chromium-browser", "google-chrome"), *flags, "--dump-dom", probe.as_uri()]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    return json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', run.stdout, re.DOTALL)[1]))
