"""What the report and the pages of inspect and diff say, and how a browser lays them out."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from judges import example, image, labelled, manifest_of, write

import tfrebuild

LONG = "image/object/a_feature_with_a_long_name/and_more_of_it"
BOX = {"xmin": [0.25], "ymin": [0.1], "xmax": [0.75], "ymax": [0.5]}


def section(page, title):
    """Its words, without the markup."""
    body = Path(page).read_text().split(f"<h2>{title}")[1].split("<h2>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body.replace("<wbr>", ""))).split())


@pytest.fixture
def rebuilt():
    boxes = {f"image/object/bbox/{edge}": value for edge, value in BOX.items()} | {"image/object/class/text": "cat"}
    write("in", [example(boxes | {LONG: n / 7}, age=n % 50, target=int(n % 5 == 0), photo=image()) for n in range(500)])
    config = {
        "input": "in",
        "filter": {"all": {"adult": "age >= 10", "young": "age < 45"}},
        "split": {"fractions": {"train": 0.8, "test": 0.2}, "stratify": "target"},
        "resample": {"key": "target", "balance": "equal"},
        "output": "out",
        "seed": 41,
    }
    tfrebuild.rebuild(config)
    return "out/report.html"


def test_each_filter_and_stratum_has_its_count(rebuilt):
    assert "adult age >= 10 100 young age < 45 50" in section(rebuilt, "What was dropped")
    assert "0 80% (224) 80% (56) 1 20% (56) 20% (14)" in section(rebuilt, "Each stratum").replace(".0%", "%")


def test_its_config_makes_the_same_dataset(rebuilt):
    config = yaml.safe_load(html.unescape(re.search("<pre>(.*)</pre>", Path(rebuilt).read_text(), re.DOTALL)[1]))
    assert config["seed"] == 41
    assert tfrebuild.rebuild(config | {"output": "again"})["splits"] == manifest_of("out")["splits"]


def test_histograms_cover_each_split_as_written(rebuilt):
    shown = section(rebuilt, "Distributions")
    assert "280 records of train, 70 of test" in shown and all(name in shown for name in ("age", "target", LONG))


def test_boxes_lie_on_the_samples(rebuilt):
    assert 'style="left:25.0%;top:10.0%;width:50.0%;height:40.0%"><b>cat</b>' in Path(rebuilt).read_text()


def test_three_records_raise_no_alarm(cli, corpus):
    cli("inspect", corpus / "detection", "--html", "page.html")
    assert section("page.html", "Shards that differ") == "None."


MEASURE = """<body><script>
function broken(page) {
  const words = [], walker = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT), range = page.createRange();
  while (walker.nextNode())
    for (const word of walker.currentNode.data.matchAll(/[A-Za-z]{2,20}/g)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const lines = new Set([...range.getClientRects()].map(box => Math.round(box.top)));
      if (lines.size > 1 && !walker.currentNode.parentElement.closest('pre')) words.push(word[0]);
    }
  return words;
}
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll('iframe')].map(frame => {
  const page = frame.contentDocument, box = page.documentElement;
  return {
    overflows: box.scrollWidth > box.clientWidth, broken: broken(page),
    fetched: frame.contentWindow.performance.getEntriesByType('resource').filter(r => !r.name.startsWith('data:')),
    rows: page.querySelectorAll('.keys tr').length, curves: page.querySelectorAll('polyline').length,
    bar: page.querySelector('.bars .after')?.offsetWidth > 0};
}));
</script>"""
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")


def laid_out(*pages):
    """Each page, wide and then narrow."""
    frames = [f'<iframe src="{page}" width="{width}" height="800"></iframe>' for page in pages for width in (1000, 380)]
    Path("measure.html").write_text(MEASURE + "".join(frames))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-sync", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={Path.cwd()}/profile"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, "--dump-dom", Path("measure.html").resolve().as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    measured = json.loads(re.search(r"<body>(\[\{.*\}\])", dom)[1])
    assert [(each["overflows"], each["broken"], each["fetched"]) for each in measured] == [(False, [], [])] * len(
        frames
    )
    return measured


@needs_chromium
def test_every_page_fits_wide_and_narrow_windows(cli, rebuilt):
    cli("inspect", "out", "--count", "target", "--html", "inspect.html")
    cli("diff", "in", "out", "--html", "diff.html", status=1)
    assert laid_out(rebuilt, "inspect.html", "diff.html")[0]["bar"]


@needs_chromium
def test_many_keys_become_a_curve():
    labelled("in", {f"key {n}": 1 + 300 // (n + 1) for n in range(15_000)})
    tfrebuild.rebuild({"input": "in", "resample": {"key": "label", "balance": "equal"}, "output": "out"})
    wide, _ = laid_out("out/report.html")
    assert (wide["rows"], wide["curves"], wide["bar"]) == (14, 2, True)
    assert Path("out/report.html").stat().st_size < 100_000
