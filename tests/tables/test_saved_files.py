"""Files as people save them give the clean file's result, or a message that names the cause."""

import os
import re

import pytest

from tests.tables.logs import answers, load, refusal, relabel, succeed

CLEAN = (
    "id,score_cat,score_dog,feature_a,feature_b,note\n"
    "007,0.25,0.75,1234.5,-2.5,héllo\n"
    "008,0.9,0.1,0.5,3,x\n"
    "009,0.4,0.6,1.5,2,y\n"
)
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change):
    return "".join(change(row, line) + "\n" for row, line in enumerate(CLEAN.splitlines()))


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n008", "\n\n  \n,,,,,\n008") + ",,,,,\n\n",
    "title": 'Scores,,,,,\n"Exported 2024; by id\n\n' + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "upper case": f"{HEADER.upper()}\n{BODY}",
    "words": f"{HEADER.title().replace('_', ' ').replace(',', ' ,')}\n{BODY}",
    "spaces after commas": CLEAN.replace(",", ", ").replace(" x", ' "x, ""y"""'),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "minus sign": CLEAN.replace("-", "−"),
    "pandas index": each_line(lambda row, line: f"{row or ''},{line}"),
    "trailing delimiter": each_line(lambda _, line: line + ","),
    "all quoted": each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "header repeated": CLEAN.replace("\n008", f"\n{HEADER}\n008"),
    "inch mark": CLEAN.replace(",x", ',5" disk'),
}

REFUSED = {
    "word": (CLEAN.replace("0.9", "high"), ["line 3", "'score_cat'", "'high'"]),
    "NaN": (CLEAN.replace("0.25", "NaN"), ["line 2", "'score_cat'", "'NaN'"]),
    "empty cell": (CLEAN.replace(",0.1,", ",,"), ["line 3", "'score_dog'", "missing"]),
    "infinite feature": (CLEAN.replace("-2.5", "inf"), ["line 2", "'feature_b'", "'inf'"]),
    "feature with a unit": (CLEAN.replace(",3,", ",3%,"), ["line 3", "'feature_b'", "'3%'"]),
    "after a title and a line break": (
        "Title\n\n" + CLEAN.replace("héllo", '"a\nb"').replace("1.5", "tall"),
        ["line 7", "'feature_a'"],
    ),
    "short row": (CLEAN.replace(",3,x", ""), ["line 3", "6 fields", "has 4"]),
    "open quote": (CLEAN.replace(",x", ',"x'), ["line 3", "never closed"]),
    "text after a quote": (CLEAN.replace(",x", ',"x" y'), ["line 3", "--no-quotes"]),
    "ambiguous number": (GERMAN.replace("1234,5", "1.234"), ["line 2", "'1.234'", "--decimal"]),
    "two decimal marks": (GERMAN.replace("1,5", "1.5"), ["line 4", "'1.5'", "--decimal"]),
    "logits": (CLEAN.replace("0.9", "3.2"), ["line 3", "--score-kind"]),
    "no scores": (CLEAN.replace("score_", "p_"), ["'p_cat'", "--scores"]),
    "score column twice": (CLEAN.replace("_dog", "_cat"), ["more than one", "'score_cat'"]),
    "id reused": (CLEAN.replace("009", "007"), ["line 4", "'007'", "--no-id"]),
    "id missing": (CLEAN.replace("009", ""), ["line 4", "'id'", "--no-id"]),
    "totals": (CLEAN + "Total,1.55,1.45,1236.5,2.5,\n", ["line 5", "totals"]),
    "workbook": ("PK\x03\x04", ["workbook"]),
}


def written(folder, content, name="log.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def values(rows):
    numbers = [[cell for cell in row.values() if isinstance(cell, float)] for row in rows]
    return answers(rows), numbers


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    result = values(relabel(written(tmp_path_factory.mktemp("clean"), CLEAN)))
    assert result[1][0][:4] == [0.25, 0.75, 1234.5, -2.5]
    return result


@pytest.mark.parametrize("name", SAME)
def test_same_result(tmp_path, clean, name):
    assert values(relabel(written(tmp_path, SAME[name]))) == clean


@pytest.mark.parametrize("name", REFUSED)
def test_refused(tmp_path, name):
    text, parts = REFUSED[name]
    message = refusal("relabel", written(tmp_path, text), "-o", tmp_path / "out.csv")
    assert [part for part in parts if part not in message] == [], message
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_flag(tmp_path, clean, encoding):
    path = written(tmp_path, CLEAN.encode(encoding))
    assert "--encoding" in refusal("relabel", path)
    rows = relabel(path, "--encoding", encoding)
    assert (values(rows), rows[0]["note"]) == (clean, "héllo")


def test_the_decimal_flag_settles_an_ambiguous_number(tmp_path):
    path = written(tmp_path, "score_a;score_b;feature_x\n1;0;1,234\n")
    assert "--decimal" in refusal("relabel", path)
    assert relabel(path, "--decimal", ",")[0]["feature_x"] == 1.234
    assert relabel(path, "--decimal", ".")[0]["feature_x"] == 1234


def test_the_output_keeps_semicolons_and_decimal_commas(tmp_path):
    succeed("relabel", written(tmp_path, GERMAN), "-o", tmp_path / "out.csv")
    row = load(tmp_path / "out.csv", ";")[0]
    assert row["score_cat"] == "0,25"
    assert re.fullmatch(r"0,\d+", row["streamcoco_confidence"])


def test_quotes_can_be_ordinary_characters(tmp_path):
    path = written(tmp_path, 'text\tscore_a\tscore_b\n"Hi" she said\t1\t0\n', "log.tsv")
    assert '\n"Hi" she said\t1\t0\ta\t' in succeed("relabel", path, "--no-quotes").stdout


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ('{"score_a": 1, "score_b": 0,}', ["line 3", "column 29", "invalid JSON"]),
        ('[{"score_a": 1}]', ["line 3", "array"]),
        ('{"score_a": null, "score_b": 0, "embedding": [1, 2]}', ["line 3", "'score_a'"]),
        ('{"score_a": 1, "score_b": 0, "embedding": [1]}', ["line 3", "'embedding'", "have 2"]),
        ('{"score_a": 1, "score_b": 0, "embedding": [1, Infinity]}', ["line 3", "index 1"]),
        ('{"score_a": 1, "score_b": 0, "embedding": [1, "x"]}', ["line 3", "index 1"]),
        ('{"x":' * 100_000, ["line 3", "nested"]),
    ],
    ids=range(7),
)
def test_a_bad_json_line_is_named(tmp_path, line, parts):
    good = '{"score_a": 1, "score_b": 0, "embedding": [1, 2]}'
    message = refusal("relabel", written(tmp_path, f"{good}\n\n{line}\n{good}", "log.jsonl"))
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        (["--window", "0"], "--window"),
        (["--proportions", "cat"], "cat=0.7"),
        (["--proportions", "cat=1,fox=1"], "'fox'"),
        (["--features", "nothing*"], "--features"),
        (["--feedback", "truth"], "--feedback"),
        (["--classes", "cat,fox"], "--classes"),
        (["--encoding", "hex"], "--encoding"),
        (["--max-age", "5"], "--timestamp"),
        (["--timestamp", "note", "--time-format", "weeks"], "--time-format"),
        (["--timestamp", "note", "--time-format", "%d %d"], "does not fit"),
        (["--feedback", "note", "--label", "id"], "same column"),
        (["--classes-file", os.devnull], "no class"),
        (["--max-wait", "nan"], "--max-wait"),
        (["-", "--calibration", "-"], "only once"),
        (["--calibration", "missing.csv"], "no such file"),
        (["-o", "no/such/folder.csv"], "cannot be written"),
        (["--nonsense"], "--nonsense"),
    ],
)
def test_a_wrong_flag_gets_one_line(tmp_path, flags, part):
    assert part in refusal("relabel", written(tmp_path, CLEAN), *flags)
