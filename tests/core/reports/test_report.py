import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import cipbench
from cipbench.reports.maps import maps
from cipbench.reports.plots import draw_error_against_time
from cipbench.results.ranking import boards
from cipbench.store.records import preview_path, read_records, write_record
from cipbench.support.files import read_arrays, write_arrays
from helpers import DATA, smoke

NAMES = ["<script>", "=1+1", "a|b_c", "</td><img src=x> $\\{%"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Loads the report in a frame of some width, clicks on headings and notes what it sees.
DRIVER = """<body>
<iframe src="report.html" style="width: WIDTHpx; border: 0" onload="look(this)"></iframe>
<script>function look(frame) {
  const page = frame.contentDocument, table = page.querySelector("table");
  const column = n => [...table.tBodies[0].rows].map(row => row.cells[n].firstChild.textContent);
  const inView = flag => flag.getBoundingClientRect().right <= page.documentElement.clientWidth;
  const times = () => [...table.tBodies[0].rows].map(row => +row.cells[TIME].dataset.value);
  const TIME = [...table.rows[0].cells].findIndex(cell => cell.textContent == 'sample s');
  const click = n => { table.querySelectorAll("th button")[n].click(); return column(n); };
  document.body.textContent = JSON.stringify({
    names: column(1), up: click(3), down: click(3), byName: click(1),
    times: (click(TIME), times()), flags: [...page.querySelectorAll('.flags')].map(inView),
    wide: table.offsetWidth > page.documentElement.clientWidth,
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
@pytest.mark.parametrize("width", [360, 1400])
def test_the_report_in_a_browser(store, cli, width):
    assert cli("report --output report.html --problem heat")[0] == 0
    Path("driver.html").write_text(DRIVER.replace("WIDTH", str(width)))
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
    assert seen["images"] == 1 + 4 + 3 * 6
    assert seen["times"] == sorted(set(seen["times"])) and seen["times"][0] < 0.05
    assert seen["flags"] and all(seen["flags"]) and seen["wide"] == (width == 360)


def test_the_report_opens_with_each_tracks_winner_and_explains_itself():
    settings = {"problem.cases": 12}
    smoke("gaussian", "gaussian", {"problem.cases": 7}, label="on another table")
    for method in ("gaussian", "mcmc", "laplace"):
        smoke("gaussian", method, settings)
    smoke("gaussian", "direct", settings | {"method.examples": 8, "method.batch": 4})
    page = cipbench.report("report.html", method="direct,on another table").read_text()
    opening = re.sub("<[^>]*>", "", page[page.index("Who wins") : page.index("<table>")])
    assert re.search(
        r"pairs: gaussian, with excess CRPS \S+; significantly ahead of direct", opening
    )
    assert re.search(r"known-prior: \w+, .*no significant lead over (mcmc|laplace)", opening)
    assert "another table" not in opening and page.count("<h2>gaussian</h2>") == 1
    for heading in set(re.findall(r"<button>(.*?)\^?</button>", page)) - {"method", "track"}:
        assert f"<dt>{heading}</dt>" in page
    assert "<dt>direct</dt>" in page


@pytest.mark.parametrize("elsewhere", [[], ["gaussian"]])
def test_the_plot_marks_times_from_another_machine(elsewhere):
    smoke("two-moons", "gaussian")
    records = read_records(Path(".cipbench"))
    for record in records:
        record["hardware"] |= {"cpu": "Another"} if record["label"] in elsewhere else {}
    [board], axes = boards(records), Figure().add_subplot()
    draw_error_against_time(axes, board.rows, board.ranked_by)
    hollow = [line.get_ydata()[0] for line in axes.lines if line.get_markerfacecolor() == "white"]
    assert hollow == [row.metrics[board.ranked_by] for row in board.rows if row.name in elsewhere]
    assert ("not comparable" in axes.get_xlabel()) == bool(elsewhere)


def test_a_wrong_mean_is_not_clipped_to_the_truths_range():
    smoke("two-moons", "prior")
    [row] = (row for row in boards(read_records(Path(".cipbench")))[0].rows if row.name == "prior")
    path = preview_path(Path(".cipbench"), row.newest)
    preview = read_arrays(path)
    write_arrays(path, preview | {"mean": preview["truth"] + [-5, 5]})
    [gallery] = maps([row], Path(".cipbench"))
    _, low, high = gallery["scales"][0]
    assert float(low) < -3.9 and float(high) > 3.9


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
