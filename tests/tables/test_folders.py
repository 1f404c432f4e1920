"""No file of a folder is lost, read twice or written over."""

import gzip

import pytest

from tests.support.data import blobs
from tests.tables.logs import ids_for, invoke, refusal, relabel, save, succeed, table_of

TABLE = table_of(blobs(12))


def ids(rows):
    return [row["id"] for row in rows]


@pytest.fixture
def folder(tmp_path):
    for part in (1, 2):
        save(TABLE[6 * part - 6 : 6 * part], tmp_path / "logs" / f"{part}.csv")
    return tmp_path / "logs"


def test_rotated_logs_and_other_endings_are_read_oldest_first(tmp_path):
    names = ["a.jsonl.10", "a.jsonl.2.gz", "a.jsonl.1", "a.jsonl", "b.1.log", "part-0.json"]
    (tmp_path / "logs").mkdir()
    for part, name in enumerate(names):
        data = save(TABLE[2 * part : 2 * part + 2], tmp_path / "part.jsonl").read_bytes()
        (tmp_path / "logs" / name).write_bytes(gzip.compress(data) if "gz" in name else data)
    assert ids(relabel(tmp_path / "logs")) == ids_for(12)


def test_a_file_that_is_not_read_is_named(folder):
    for name in ("README.md", "_3.csv", "_SUCCESS"):
        (folder / name).write_text("Hello")
    assert "left out _3.csv, README.md." in succeed("relabel", folder).stderr
    (folder / "notes.txt").write_text("Hello")
    assert "notes.txt has no score" in invoke("relabel", folder).stderr


def test_links_are_followed_and_each_file_is_read_once(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (folder / "2.csv").rename(tmp_path / "elsewhere" / "2.csv")
    (folder / "more").symlink_to(tmp_path / "elsewhere")
    (folder / "latest.csv").symlink_to(folder / "1.csv")
    (folder / "loop").symlink_to(folder)
    assert ids(relabel(folder)) == ids_for(12)


def test_a_table_that_keeps_deleted_rows_is_refused(folder):
    (folder / "_delta_log").mkdir()
    assert "Delta" in refusal("relabel", folder)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_an_earlier_output_in_the_folder_is_refused(folder, suffix):
    succeed("relabel", folder, "-o", folder / f"out{suffix}")
    assert f"out{suffix} is the output" in refusal("relabel", folder, "-o", folder / "../new.csv")


def test_no_input_is_written_over(folder, tmp_path):
    first, second = sorted(folder.iterdir())
    (classes := tmp_path / "classes.txt").write_text("c0\nc1\nc2\n")
    before = second.read_bytes()
    for arguments in (
        [folder, "-o", second],
        [first, second, "-o", second],
        [first, "--calibration", second, "-o", second],
        [first, "--classes-file", classes, "-o", classes],
        [folder, "--bad-rows", second],
        [second, "--state", second],
    ):
        assert "is an input" in refusal("relabel", *arguments)
    assert second.read_bytes() == before


@pytest.mark.parametrize("source", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("target", [".jsonl", ".parquet"])
def test_partitions_are_columns_in_every_format(tmp_path, source, target):
    for part, day in enumerate(["__HIVE_DEFAULT_PARTITION__", "a%2Fb"]):
        save(TABLE[part : part + 1], tmp_path / "logs" / f"day={day}" / f"0{source}")
    assert [row["day"] for row in relabel(tmp_path / "logs", suffix=target)] == [None, "a/b"]
