import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import cipbench
from cipbench.store.records import read_records, write_record
from helpers import DATA, smoke

NAMES = ["<script>", "=1+1", "a|b_c", "</td><img src=x> $\\{%"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Loads the report in a frame as narrow as a phone, clicks on headings and notes what it sees.
DRIVER = """<body>
<iframe src="report.html" style="width: 360px; border: 0" onload="look(this)"></iframe>
<script>function look(frame) {
  const page = frame.contentDocument, table = page.querySelector("table");
  const column = n => [...table.tBodies[0].rows].map(row => row.cells[n].textContent);
  const click = n => { table.querySelectorAll("th button")[n].click(); return column(n); };
  document.body.textContent = JSON.stringify({
    names: column(1), up: click(3), down: click(3), byName: click(1),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    scripts: page.scripts.length,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    images: page.images.length,
    requests: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
  });
}</script>"""


@pytest.fixture
def store():
    for name, method in zip(NAMES, ["gaussian", "collapsed", "shuffled", "mcmc"], strict=True):
        smoke("heat", method, {"problem.cases": 8}, label=name)
    smoke("gaussian", "gaussian")


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium")
def test_the_report_in_a_browser(store, cli):
    assert cli("report --output report.html --problem heat")[0] == 0
    Path("driver.html").write_text(DRIVER)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --disable-quic --allow-file-access-from-files --dump-dom"
    flags += f" --user-data-dir={Path('profile').resolve()}" + " --no-sandbox" * (os.geteuid() == 0)
    command = [CHROMIUM, *flags.split(), Path("driver.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert {name.removesuffix("*") for name in seen["names"]} == {*NAMES, "reference", "prior"}
    assert seen["up"] == sorted(seen["up"], key=float) == seen["down"][::-1]
    assert seen["byName"] != seen["names"] and sorted(seen["byName"]) == sorted(seen["names"])
    assert (seen["requests"], seen["scripts"], seen["broken"], seen["overflow"]) == ([], 1, 0, 0)
    assert seen["images"] == 4 + 4 + 3 * 6


def test_the_report_names_no_address_and_needs_no_previews(store):
    page = cipbench.report("report.html").read_text()
    assert all(url.startswith(("data:", "#")) for url in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.count("<script") == 1 and "--method gaussian" in page
    shutil.rmtree(".cipbench/previews")
    assert "holds no maps" in cipbench.report("report.html").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_compiles(store):
    tables = cipbench.leaderboard(format="latex")
    Path("t.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}{tables}\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-800:]


def test_the_cases_at_which_training_overtakes_mcmc():
    for method in ("mcmc", "gaussian"):
        smoke("gaussian", method)
    times = {"mcmc": {"sample": 32.0}, "gaussian": {"simulate": 5.0, "train": 55.0, "sample": 8.0}}
    for record in read_records(Path(".cipbench")):
        record["seconds"] |= times.get(record["method"], {})
        write_record(Path(".cipbench"), record)
    rows = json.loads(cipbench.leaderboard(format="json"))
    counts = {row["name"]: row["cases_to_overtake_mcmc"] for row in rows}
    assert counts == {"mcmc": None, "reference": None, "prior": None, "gaussian": 60 / (2 - 0.5)}
    assert " 40" in cipbench.leaderboard(columns="cases_to_overtake")


def test_records_of_release_0_1_open_whole():
    old = DATA / "store-0.1"
    assert read_records(old) == [json.loads(next(old.glob("records/*")).read_text())]
    assert "csgm-ncsn" in cipbench.report("report.html", store=old).read_text()
    assert cipbench.compare(old, old).verdict == "passed"
