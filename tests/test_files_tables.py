"""Shape tables as people and spreadsheets save them."""

import csv
import io

import pytest

from commands import conv, succeeded, warpknit

CLEAN = """\
name,n,c,h,w,k,r,s,stride_h,stride_w,pad_h,pad_w,groups
stem,2,3,9,8,4,5,3,2,1,0,1,1
café €,1,1024,2,2,6,1,1,1,1,0,0,2
"""
EXPECTED = [
    ("stem", "n=2 h=9 w=8 c=3 k=4 r=5 s=3 stride=2,1 dilation=1,1 pad=0,1,0,1 groups=1"),
    ("café €", "n=1 h=2 w=2 c=1024 k=6 r=1 s=1 stride=1,1 dilation=1,1 pad=0,0,0,0 groups=2"),
]
HEADER, FIRST, SECOND = CLEAN.splitlines()


def each_line(change):
    return "".join(change(line.split(",")) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16, big-endian": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "quotes": each_line(lambda fields: ", ".join(f'"{field}"' for field in fields)),
    "spaces": CLEAN.replace(",", " \u00a0, "),
    "reversed columns": each_line(lambda fields: ",".join(reversed(fields))),
    "empty columns": each_line(lambda fields: ",".join(["", *fields, "", ""])),
    "header's case": CLEAN.replace(HEADER, HEADER.upper().replace("_", " ")),
    "title": 'My "small" layers, second draft\n\n' + CLEAN,
    "title that names columns": "# sizes, n, c, and so on\n" + CLEAN,
    "blank rows and comments": f"\n{HEADER}\n,,,,\n{FIRST}\n\n# big, slow\n{SECOND}\n\n",
    "joined": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
    "numpy.savetxt": "# " + CLEAN.replace("1024", "1.024000000000000000e+03"),
    "Markdown": f"```csv\n{CLEAN}```\n",
    "empty optional cells": CLEAN.replace(",1,1,0,0,2", ",,,,,2"),
}


def run_table(folder, content, *flags):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return conv("--shapes=t.csv", *flags, cwd=folder)


def layers_of(outcome):
    return [(row["name"], row["problem"].split(" ", 3)[3].split(" mode")[0]) for row in outcome.results]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_result(tmp_path, form):
    outcome = succeeded(run_table(tmp_path, SAVED[form], "--json"))
    assert layers_of(outcome) == EXPECTED
    assert "note" not in outcome.stderr


@pytest.mark.parametrize("number", ["+1024", "1024.0", "1024,00", "1024.000", "1,024", "1.024", "1\u202f024"])
def test_ways_to_write_a_number(tmp_path, number):
    assert layers_of(run_table(tmp_path, CLEAN.replace("1024", f'"{number}"'), "--json")) == EXPECTED


@pytest.mark.parametrize(
    "number", ["1.000", "1,000", "1.02e+03", "10.5", "0.024", "1,02,4", "-4", "0", "n/a", "8 px", "9" * 19]
)
def test_numbers_that_are_wrong_or_in_doubt(tmp_path, number):
    run_table(tmp_path, CLEAN.replace("1024", f'"{number}"')).assert_refused(
        f"line 3: column c is '{number}'"
    )


BROKEN = {
    "has no header": FIRST,
    "has a header but no rows": HEADER,
    "is a workbook": b"PK\3\4" + bytes(20),
    "is not text": CLEAN + "\0",
    "line 2: the header has no column k": "Title\n" + CLEAN.replace(",k,", ",filters,"),
    "line 1: there are two columns called H": CLEAN.replace("groups", "H"),
    "line 3: column c is '12.000', which may mean 12 or 12000": CLEAN.replace("1024", "12.000"),
    "line 3: column c is empty": CLEAN.replace("1024", ""),
    "line 3: the row ends before column groups": CLEAN.removesuffix(",2\n"),
    "line 2: the row has 14 fields and the header 13": CLEAN.replace("stem", "stem,first"),
    "line 2: a quote is opened and never closed": CLEAN.replace("stem", '"stem'),
    "line 4: column c is 'x'": CLEAN.replace("stem", '"two\nlines"')
    .replace("1024", "x")
    .replace("\n", "\r\n"),
    "line 2: the name is longer than 255 bytes": CLEAN.replace("stem", "s" * 256),
    "line 2: there are more than 128 fields": CLEAN.replace("stem", "1," * 128),
    "line 4: Total looks like a sum": CLEAN + FIRST.replace("stem", "Total"),
}


@pytest.mark.parametrize("words", BROKEN)
def test_errors_name_the_line_and_the_cause(tmp_path, words):
    run_table(tmp_path, BROKEN[words]).assert_refused("--shapes=t.csv", words)


def test_missing_columns_take_the_defaults_and_unknown_ones_are_named(tmp_path):
    outcome = succeeded(run_table(tmp_path, "c,h,w,r,s,stride,padding\n3,9,8,5,3,2,0\n", "--k=4", "--json"))
    assert layers_of(outcome) == [
        ("conv_1", "n=1 h=9 w=8 c=3 k=4 r=5 s=3 stride=2,2 dilation=1,1 pad=2,1,2,1 groups=1")
    ]
    assert "are ignored: padding\n" in outcome.stderr


def test_a_row_with_depth_is_3d(tmp_path):
    table = "c,k,d,h,w,t,r,s,pad_d,dil_w\n2,2,4,3,5,3,1,2,0,3\n2,2,1,3,5,1,1,2,0,3\n"
    assert [problem for _, problem in layers_of(run_table(tmp_path, table, "--json"))] == [
        "n=1 d=4 h=3 w=5 c=2 k=2 t=3 r=1 s=2 stride=1,1,1 dilation=1,1,3 pad=0,0,1,0,0,1 groups=1",
        "n=1 h=3 w=5 c=2 k=2 r=1 s=2 stride=1,1 dilation=1,3 pad=0,1,0,1 groups=1",
    ]


def test_a_bad_row_is_reported_and_the_others_run(tmp_path):
    outcome = run_table(tmp_path, CLEAN, "--groups=2", "--json", "--ref-check")
    assert outcome.status == 2
    assert "error: stem (line 2): c is 3; it must be a multiple of groups" in outcome.stderr
    assert layers_of(outcome) == EXPECTED[1:]


def test_names_stay_text_and_the_output_is_a_table(tmp_path):
    table = CLEAN.replace("stem", '"=HYPERLINK(""x"",1)"').replace("café", "../#1;\U0001f600")
    names = ['=HYPERLINK("x",1)', "../#1;\U0001f600 €"]
    assert [name for name, _ in layers_of(run_table(tmp_path, table.encode("utf-16"), "--json"))] == names
    written = succeeded(run_table(tmp_path, table, "--tag=first")).stdout
    assert [row["Layer"] for row in csv.DictReader(io.StringIO(written))] == ["'" + names[0], names[1]]
    assert [name for name, _ in layers_of(run_table(tmp_path, written, "--json"))] == [
        "'" + names[0],
        names[1],
    ]


def test_a_switch_may_be_a_word(tmp_path):
    def products(*cells):
        (tmp_path / "t.csv").write_text("M;N;K;Trans A\n" + "".join(f"2;3;4;{cell}\n" for cell in cells))
        return warpknit("gemm", "--shapes=t.csv", "--device=cpu", "--iterations=1", "--json", cwd=tmp_path)

    results = products("0", "1,0", "FALSE", "True", "N", "T", "no", "yes", "").results
    assert ["trans-a" in row["problem"] for row in results] == [False, True] * 4 + [False]
    products("1", "2").assert_refused("line 3: column trans_a is '2'")


def test_a_bundle_does_not_replace_the_table(tmp_path):
    run_table(tmp_path, CLEAN, "--export=./t.csv").assert_refused("would replace the file of --shapes")


def test_tune_blames_the_short_row_of_a_table_of_products(tmp_path):
    (tmp_path / "t.csv").write_text("m,n,k\n1,2\n")
    warpknit("tune", "--shapes=t.csv", cwd=tmp_path).assert_refused("line 2: the row ends before column k")
