"""The benchmark's HTML report, from made-up figures."""

import dataclasses
import json
import math
import random
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench.case_report import CASE_SECTIONS, CaseRow
from bench.files import write_whole
from bench.page import ALL_WORK, HEADLINE, headline, page, points, read_results
from bench.report import HOST, Results, Row
from targets import ROOT

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = "<b>&amp;\"'</text><script>\x07"


def row(name, shape="", ours=10.0, peer=20.0):
    return Row(name, shape, 1.0, peer, ours, 2 * ours, None, "the peer", "family=made_up", "", 0)


def case(name, flops=0.0, **peer_us):
    return CaseRow(name, "bf16 64x64", 10**7, flops, None, 10.0, peer_us, {"copy": (0.9, 0.98)}, "", "", 0)


def made_up():
    """Every section, with random times above the floor."""
    draw, results = random.Random(0), Results(machine={"gpu": "a made-up GPU", "driver": "13000"})
    for section, work in ALL_WORK.items():
        times = [
            (one, one.floor_us(work.dtype, "", work.math) * draw.uniform(1.1, 2) + 2) for one in work.layers()
        ]
        results.rows[section] = [
            row(one.name, str(one), us, us * draw.lognormvariate(0.2, 0.3)) for one, us in times
        ]
    results.cases["map"] = [
        case("add", copy=9.0, PyTorch=11.0),
        case("square", copy=8.0, PyTorch=14.0, Triton=9.0),
    ]
    results.cases["attention"] = [case("causal", 4e9, PyTorch=8.0)]
    results.host = {key: bar * draw.uniform(0.3, 1.2) for key, (_, bar, _) in HOST.items()}
    return results


def parsed(results):
    """Apart from its meta elements the page is XML."""
    return ElementTree.fromstring(re.sub("<meta[^>]*>", "", page(results)))


def saved(path, results):
    path.write_text(json.dumps({"schema": 1, **dataclasses.asdict(results)}))
    return path


def make_page(*arguments):
    command = [sys.executable, "-m", "bench.page", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def test_saved_figures_give_a_page_that_needs_nothing_else(tmp_path):
    results = made_up()
    done = make_page(saved(tmp_path / "all.json", results), "--html", tmp_path / "report.html")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "report.html").read_text() == page(results)
    root = parsed(results)
    assert not re.search(r"script|href|src=|url\(|@import", page(results))
    sections = [one.findtext("summary/b") for one in root.iter("details")]
    assert sections == [*ALL_WORK, "map", "map", "map", "attention"]
    titles = [one.text for one in ElementTree.parse(tmp_path / "report.svg").iter(f"{SVG}title")]
    assert titles == [title for section, title in HEADLINE.items() if section in sections]


def test_the_headline_names_sections_that_exist():
    assert HEADLINE.keys() <= {*ALL_WORK, *CASE_SECTIONS}


def test_bars_start_at_one_and_have_the_ratios_logarithm():
    results = Results(rows={"f16": [row("twice"), row("half", peer=5.0), row("eight", peer=80.0)]})
    boxes = [one.attrib for one in parsed(results).findall(f"body/details/{SVG}svg/{SVG}g/{SVG}rect")]
    (start, unit), half, eight = ((float(one["x"]), float(one["width"])) for one in boxes)
    assert half == pytest.approx((start - unit, unit), abs=0.2)
    assert eight == pytest.approx((start, 3 * unit), abs=0.3)
    assert boxes[0]["fill"] == boxes[2]["fill"] != boxes[1]["fill"]
    words = "".join(ElementTree.fromstring(headline(results)).itertext())
    assert "2.00\N{MULTIPLICATION SIGN}cuDNN, 3 of 17 rows" in words


def test_the_headline_holds_cases_against_the_best_library():
    results = Results(cases={"map": [case("add", copy=5.0, PyTorch=30.0, Triton=11.0)]})
    words = "".join(ElementTree.fromstring(headline(results)).itertext())
    assert "1.10\N{MULTIPLICATION SIGN}Triton, 1 row" in words


def test_a_peer_of_few_rows_does_not_stand_for_a_section():
    rows = [case("sum", PyTorch=30.0, CUB=11.0), case("max", PyTorch=30.0), case("pool", PyTorch=30.0)]
    words = "".join(ElementTree.fromstring(headline(Results(cases={"reduce": rows}))).itertext())
    assert "3.00\N{MULTIPLICATION SIGN}PyTorch, 3 rows" in words


def test_a_product_lies_on_the_roofline_by_its_operations_and_bytes():
    results = Results(
        rows={"gemm-bf16": [row("4096_NT", "4096x4096x4096 NT", 200.0)], "bgrad": made_up().rows["bgrad"]}
    )
    ((ceiling, point),) = points(results)
    assert ceiling == ("f16 and bf16", 798e12)
    assert math.isclose(point.operations_per_byte, 4096 / 3)
    assert math.isclose(point.operations_per_s, 2 * 4096**3 / 200e-6)


def test_names_stay_text():
    results = Results(machine={"gpu": AWKWARD}, notes=[AWKWARD], failures={AWKWARD: [AWKWARD]})
    results.rows = {AWKWARD: [row(AWKWARD, AWKWARD)], "f16": [row(AWKWARD)]}
    results.cases = {AWKWARD: [case(AWKWARD, 1e9, **{AWKWARD: 1.0})]}
    root = parsed(results)
    assert root.findtext("body/details/summary/b") == AWKWARD.replace("\x07", " ")
    assert not [one for one in root.iter() if "script" in one.tag]
    assert AWKWARD[:-1] in ElementTree.fromstring(headline(results)).get("aria-label")


def test_a_later_file_replaces_a_section_and_its_failures(tmp_path):
    first = Results(rows={"f16": [row("a")], "s8": [row("b")]}, failures={"f16": ["wrong"], "s8": ["slow"]})
    second = Results(rows={"f16": [row("c")]}, seconds={"f16": 1.0})
    merged = read_results([saved(tmp_path / "1.json", first), saved(tmp_path / "2.json", second)])
    assert {name: rows[0].layer for name, rows in merged.rows.items()} == {"f16": "c", "s8": "b"}
    assert merged.failures == {"s8": ["slow"]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("{", "JSONDecodeError"),
        ("[]", "TypeError"),
        ('{"schema": 2}', "its schema is 2"),
        (Results(machine={"gpu": "H200"}), "both H100 and H200"),
        (Results(rows={"f16": [row("a", peer=0.0)]}), "must be positive"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, words):
    bad = tmp_path / "bad.json"
    bad.write_text(content) if isinstance(content, str) else saved(bad, content)
    with pytest.raises(ValueError, match=rf"bad\.json cannot be used .*{words}"):
        read_results([saved(tmp_path / "good.json", Results(machine={"gpu": "H100"})), bad])


def test_the_page_cannot_take_the_charts_name(tmp_path):
    done = make_page(saved(tmp_path / "all.json", Results()), "--html", tmp_path / "report.svg")
    assert done.returncode == 2
    assert "must be a .html file" in done.stderr


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    write_whole(tmp_path / "all.json", "old")
    with pytest.raises(UnicodeEncodeError):
        write_whole(tmp_path / "all.json", "\udcff")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("all.json", "old")]
