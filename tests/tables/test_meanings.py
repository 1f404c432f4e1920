"""Scores and features mean what the model meant, or the run says why it cannot tell."""

import json

import numpy as np
import pyarrow as pa
import pytest

from streamcoco import Config
from streamcoco.text import TextEncoder
from tests.support.data import blobs, digits
from tests.tables.logs import answers, engine_answers, refusal, relabel, save, succeed, table_of

STREAM = blobs(250)
SUFFIXES = [".csv", ".jsonl", ".parquet"]


def written(folder, text, name="log.csv"):
    (folder / name).write_text(text)
    return folder / name


def base(path, *flags):
    return [row["streamcoco_base_label"] for row in relabel(path, *flags)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_gaps_and_categories_are_read_as_push_reads_them(tmp_path, suffix):
    sizes = [None if row % 7 == 0 else float(x) for row, x in enumerate(STREAM.features[:, 0])]
    plans = [None if row % 11 == 0 else f"plan {c}" for row, c in enumerate(STREAM.truth)]
    table = pa.table({"scores": STREAM.scores.tolist(), "feature_a": sizes, "feature_b": plans})
    log = save(table, tmp_path / f"log{suffix}")
    expected = engine_answers(STREAM, features=list(map(list, zip(sizes, plans, strict=True))))
    assert answers(relabel(log, "--classes", "c0,c1,c2")) == expected
    notes = succeed("relabel", log, "--classes", "c0,c1,c2").stderr
    assert "categories: 'feature_b'" in notes


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_mapping_of_features_may_hold_text(tmp_path, suffix):
    rows = [
        {"x": float(x), "plan": name} for x, name in zip(range(250), STREAM.labels, strict=True)
    ]
    table = pa.table({"scores": STREAM.scores.tolist(), "features": rows})
    given = relabel(save(table, tmp_path / f"log{suffix}"), "--classes", "c0,c1,c2")
    assert answers(given) == engine_answers(STREAM, features=rows)


@pytest.mark.parametrize(
    "cell",
    [
        "[[0.25, 0.75]]",
        "(0.25, 0.75)",
        "[np.float32(0.25), np.float32(0.75)]",
        "array([0.25, 0.75], dtype=float32)",
        "{'b': np.float64(0.75)}",
        "{'label': 'b', 'score': 0.75}",
        "[[{'label': 'B', 'score': 0.75}]]",
        "[('b', 0.75)]",
        "{'b': 0.5, ' B': 0.25}",
    ],
)
def test_scores_as_python_prints_them(tmp_path, cell):
    plain = relabel(written(tmp_path, "score_a,score_b\n0.25,0.75\n"))
    assert answers(relabel(written(tmp_path, f'scores\n"{cell}"\n'), "--classes=a,b")) == answers(
        plain
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_nested_fields_and_batches_of_one(tmp_path, suffix):
    table = pa.table({"out": [{"of": {"p": [[0.1, 0.9]]}}, {"of": {"p": [[0.8, 0.2]]}}]})
    log = save(table, tmp_path / f"log{suffix}")
    assert base(log, "--scores", "out.of.p", "--classes", "a,b") == ["b", "a"]


def test_numbered_columns_go_by_their_numbers(tmp_path):
    log = written(tmp_path, "score_0,score_2,score_1\n0,1,0\n")
    assert base(log, "--classes", "x,y,z") == ["z"]
    assert base(log, "--classes", "1,2,3") == ["3"]


def test_a_winners_score_is_not_the_second_classs(tmp_path):
    log = written(tmp_path, '{"label": "NEGATIVE", "score": 0.99}', "log.jsonl")
    classes = "--classes=NEGATIVE,POSITIVE"
    assert "--top-labels label" in refusal("relabel", log, classes)
    assert base(log, classes, "--top-labels=label", "--top-scores=score") == ["NEGATIVE"]
    assert base(written(tmp_path, "label,score\nno,0.9\nno,0.2\n"), "--classes=no,yes") == [
        "yes",
        "no",
    ]


@pytest.mark.parametrize(
    ("text", "flags", "part"),
    [
        ("a,p\nno,-0.1\nyes,-0.6\n", "--top-labels=a --top-scores=p --score-kind=logit", "logprob"),
        ("score\n" + "0.3\n0.8\n" * 100, "--classes=a,b --score-kind=logit", "probabilities"),
        ("0.25,0.75\n0.5,0.5\n", "--scores=* --classes=a,b", "header"),
    ],
    ids=range(3),
)
def test_scores_that_cannot_be_what_the_flags_say(tmp_path, text, flags, part):
    assert part in refusal("relabel", written(tmp_path, text), *flags.split())


def test_classes_that_only_a_header_names_are_printed_for_logits(tmp_path):
    log = written(tmp_path, "score_a,score_b,score_threshold\n-1,2,0.5\n")
    assert "'a', 'b', 'threshold'" in succeed("relabel", log, "--score-kind", "logit").stderr


def test_an_id_saved_as_a_float_is_the_same_id(tmp_path):
    links = [None, *range(249)]
    given = [
        answers(relabel(save(table, tmp_path / "log.csv"), "--links", "parent"))
        for table in (
            table_of(STREAM, id=range(250), parent=["", *map(str, links[1:])]),
            table_of(STREAM, id=range(250), parent=links),
        )
    ]
    assert "248.0" in (tmp_path / "log.csv").read_text()
    assert given[0] == given[1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bare_labels(tmp_path, suffix):
    stream = digits()[:700]
    said = [stream.classes[column] for column in stream.scores.argmax(axis=1)]
    typed = [f"{name.upper()}." if row % 9 == 0 else name for row, name in enumerate(said)]
    log = save(
        pa.table({"said": typed, "embedding": stream.features.tolist()}), tmp_path / f"l{suffix}"
    )
    expected = engine_answers(stream, Config(score_kind="label"), scores=said)
    assert answers(relabel(log, "--top-labels", "said")) == expected


def test_token_logprobs(tmp_path):
    tops = [{"yes": -0.1, " No": -2.5, "I": -np.inf}, {"Yes": -1.2, " yes": -1.2, "no": -1.0}]
    rows = [[{"token": t, "logprob": p, "bytes": None} for t, p in top.items()] for top in tops]
    rows = [{"content": [row[0] | {"top_logprobs": row}], "refusal": None} for row in rows]
    flags = ["--score-kind", "logprob", "--classes", "no,yes"]
    for entries in (tops, rows):
        log = written(tmp_path, "\n".join(json.dumps({"scores": e}) for e in entries), "log.jsonl")
        assert base(log, *flags) == ["yes", "yes"]
        assert "--classes" in refusal("relabel", log, *flags[:2])


def test_text_is_encoded_into_features(tmp_path):
    stream = STREAM[:40]
    texts = [
        f"{['refund', 'parcel', 'password'][c]} number {row}" for row, c in enumerate(stream.truth)
    ]
    log = save(pa.table({"scores": stream.scores.tolist(), "body": texts}), tmp_path / "log.csv")
    given = answers(relabel(log, "--classes", "c0,c1,c2", "--text", "body"))
    assert given == engine_answers(stream, features=TextEncoder().encode(texts))


def test_json_objects_may_order_their_keys_differently(tmp_path):
    text = '{"score_a": 0.9, "score_b": 0.1}\n{"score_b": 0.9, "score_a": 0.1}\n'
    assert base(written(tmp_path, text, "log.jsonl")) == ["a", "b"]
