"""The model's own label: the one that it logged, or the one that the stated costs give."""

import pyarrow as pa
import pytest

from tests.tables.logs import refusal, relabel, save

CHANCES = [0.01, 0.05, 0.35, 0.9]
LOGGED = ["fine", "fine", "fraud", "fraud"]
LIKELIEST = ["fine", "fine", "fine", "fraud"]
SUFFIXES = [".csv", ".jsonl", ".parquet"]


def log(path, **more):
    scores = {"score_fine": [1 - chance for chance in CHANCES], "score_fraud": CHANCES}
    return save(pa.table(scores | more), path)


def base(path, *flags, **output):
    return [row["streamcoco_base_label"] for row in relabel(path, *flags, **output)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_predicted_label_beside_the_scores(tmp_path, suffix):
    path = log(tmp_path / f"log{suffix}", Predicted=[None, "fine", "FRAUD", "fraud"], label=LOGGED)
    assert base(path) == base(path, "--calibration", path) == LOGGED
    assert base(path, "--no-base-label") == base(path, "--thresholds", "fraud=0.5") == LIKELIEST
    assert "own answers" in refusal("evaluate", path, "--base-label", "label")


def test_a_column_that_holds_other_things_is_used_only_on_request(tmp_path):
    path = log(tmp_path / "log.csv", prediction=["fine", "fraud", "fraud", "maybe"], action=LOGGED)
    assert base(path) == LIKELIEST
    assert base(path, "--base-label", "action", "--thresholds", "fraud=0.5") == LOGGED
    assert "line 5, column 'prediction'" in refusal("relabel", path, "--base-label", "prediction")


def test_predicted_sets_of_labels(tmp_path):
    path = log(tmp_path / "log.jsonl", predicted=[None, [], ["fraud", "fine"], ["fraud"]])
    assert base(path, "--multilabel") == [["fine"], [], ["fine", "fraud"], ["fraud"]]


def test_a_top_label_with_a_low_score(tmp_path):
    path = save(pa.table({"a": LOGGED, "p": [0.99, 0.95, 0.35, 0.9]}), tmp_path / "log.csv")
    assert base(path, "--top-labels=a", "--top-scores=p") == LOGGED


@pytest.mark.parametrize("flag", ["--thresholds=Fraud=3%", "--class-weights=fraud=30"])
def test_stated_costs_give_the_base_label_and_stay_in_the_state(tmp_path, flag):
    path, state = log(tmp_path / "log.csv"), ["--state", tmp_path / "state"]
    assert base(path, flag, *state) == base(path, *state) == ["fine", *["fraud"] * 3]
    assert "it was made with" in refusal("relabel", path, *state, flag.replace("3", "4"))


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ("--thresholds 0.3", "fraud=0.03"),
        ("--thresholds fraud=3", "--thresholds['fraud'] must be"),
        ("--thresholds scam=0.3", "--thresholds: 'scam' is not one"),
        ("--class-weights fraud=2,FRAUD=3", "--class-weights names a class twice"),
        ("--class-weights fraud=2 --multilabel", "Use --thresholds"),
    ],
)
def test_wrong_costs_are_refused_by_their_flag(tmp_path, flags, part):
    assert part in refusal("relabel", log(tmp_path / "log.csv"), *flags.split())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_answer_is_written_as_null(tmp_path, suffix):
    path = save(pa.table({"a": ["yes", None, "no", "Sorry"]}), tmp_path / "log.jsonl")
    flags = ["--top-labels=a", "--classes=no,yes", "--state", tmp_path / "state"]
    nothing = "" if suffix == ".csv" else None
    assert base(path, *flags, suffix=suffix) == ["yes", nothing, "no", nothing]
