import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamcoco import Config, InputError
from streamcoco.inputs import Reader

READER = Reader(["cat", "dog"], Config())
COLUMNS = {
    "scores": [[0.75, 0.25], [0.5, 0.5]],
    "features": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]],
    "side_features": [[1, 2], [3, 4]],
    "ovo": [0.5, -1.0],
    "ids": ["007", "b"],
    "links": [[], [7, 8]],
    "timestamps": [datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2)],
}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def table(request):
    return request.param


def test_columns_of_a_table_read_as_lists_do(table):
    expected = READER.batch(**COLUMNS)
    as_series = {name: table(COLUMNS)[name] for name in COLUMNS}
    as_tables = {name: table({name: values}) for name, values in COLUMNS.items()}
    for arguments in (as_series, as_tables):
        batch = READER.batch(**arguments)
        assert (batch.ids, batch.links) == (expected.ids, expected.links)
        for name in ("scores", "features", "side_features", "ovo", "timestamps", "digests"):
            np.testing.assert_array_equal(getattr(batch, name), getattr(expected, name))
            assert getattr(batch, name).flags.carray


def test_score_columns_are_matched_by_name(table):
    batch = READER.batch(
        scores=table({"score_dog": [0.25], "cat": [0.75]}), features=table({"a": [1], "b": [2.5]})
    )
    assert (batch.scores.tolist(), batch.features.tolist()) == ([[0.75, 0.25]], [[1, 2.5]])


@pytest.mark.parametrize(("name", "dog"), [("cat", 0.75), ("dog", 0.25), ("probability", 0.25)])
def test_a_lone_score_column_belongs_to_the_class_it_names(table, name, dog):
    assert READER.batch(scores=table({name: [0.25]})).scores[0, 1] == dog


def test_unnamed_score_columns_keep_their_order():
    scores = np.array([[0.75, 0.25]])
    for frame in (pd.DataFrame(scores), pl.DataFrame(scores)):
        assert READER.batch(scores=frame).scores.tolist() == scores.tolist()


def test_other_score_columns_are_refused(table):
    with pytest.raises(InputError, match="column 'owl' is not one of the classes"):
        READER.batch(scores=table({"cat": [0.5], "owl": [0.5]}))
    with pytest.raises(InputError, match="column 'id' is not one of the classes"):
        READER.batch(scores=table({"id": ["a"], "cat": [0.5], "dog": [0.5]}))
    with pytest.raises(InputError, match="named after the class 'fox'"):
        Reader(["cat", "dog", "fox"], Config()).batch(scores=table({"cat": [1], "dog": [0]}))


def test_struct_columns_are_mappings(table):
    frame = table({"top": [{"cat": 0.75, "dog": 0.25}, {"dog": 0.75}]})
    assert READER.batch(scores=frame["top"]).scores.tolist() == [[0.75, 0.25], [0.25, 0.75]]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [[1.0], None]},
        {"a": [[1.0, 2.0], [1.0]]},
    ],
)
def test_nulls_and_ragged_lists_name_their_item(table, columns):
    with pytest.raises(InputError, match="features: item 1"):
        READER.batch(scores=[0, 1], features=table(columns))


def test_features_are_matched_by_name(table):
    reader = Reader(["cat", "dog"], Config())
    first = reader.batch(scores=[0.5], features=table({"size": [1.0], "age": [2.0]}))
    again = reader.batch(scores=[0.5], features=table({"age": [2.0], "size": [1.0]}))
    assert first.features.tolist() == again.features.tolist() == [[1, 2]]
    assert first.digests == again.digests == reader.batch(scores=[0.5], features=[[1, 2]]).digests
    with pytest.raises(InputError, match=r"columns differ.*'weight'"):
        reader.batch(scores=[0.5], features=table({"age": [2.0], "weight": [1.0]}))


def test_categories_and_gaps_are_ordinary_features(table):
    columns = {"age": [30.0, None, 50.0, 90.0], "plan": ["free", "pro", "free", None]}
    reader = Reader(["cat", "dog"], Config())
    whole = reader.batch(scores=[0.5] * 4, features=table(columns))
    np.testing.assert_array_equal(whole.features[:, 0], [30, np.nan, 50, 90])
    free, pro, again, gap = whole.features[:, 1]
    assert free == again != pro
    assert np.isnan(gap)
    for row in range(4):  # Alone, it is still known as a retry.
        alone = reader.batch(
            scores=[0.5], features=table({k: [v[row]] for k, v in columns.items()})
        )
        assert (alone.layout, alone.digests[0]) == (whole.layout, whole.digests[row])


def test_pandas_own_types_are_features():
    frame = pd.DataFrame(
        {"a": pd.array([1, None, 3], "Int64"), "b": pd.Categorical(["x", None, "x"])}
    )
    read = Reader([0, 1], Config()).batch(scores=[0.5] * 3, features=frame).features
    np.testing.assert_array_equal(read, [[1, read[2, 1]], [np.nan, np.nan], [3, read[0, 1]]])
    assert np.isfinite(read[0, 1])


def test_sliced_chunked_and_fixed_size_lists():
    rows = [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]
    for column in (
        pa.array(rows)[1:],
        pa.array(rows, pa.list_(pa.float32(), 2))[1:],
        pa.chunked_array([rows[1:2], rows[2:]]),
        pl.Series(rows, dtype=pl.Array(pl.Float32, 2))[1:],
    ):
        assert READER.batch(scores=[0, 1], features=column).features.tolist() == rows[1:]


def test_labels_from_categories_and_indicator_tables(table):
    for labels in (
        pd.Series(["dog", "cat"], index=[5, 0], dtype="category"),
        pl.Series(["dog", "cat"], dtype=pl.Categorical),
        pa.array(["dog", "cat"]).dictionary_encode(),
    ):
        assert READER.truths(labels, 2).tolist() == [1, 0]
    multilabel = Reader(["cat", "dog"], Config(multilabel=True))
    assert multilabel.truths(table({"dog": [1], "cat": [0]}), 1).tolist() == [[False, True]]


def test_no_table_library_is_imported():
    code = (
        "import sys; from streamcoco import Config; from streamcoco.inputs import Reader;"
        "Reader([0, 1], Config()).batch(scores=(0.5,), features=[{'a': 1}]);"
        "sys.exit(bool({'pandas', 'polars', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_rows_whose_indexes_disagree_are_refused():
    scores, features = pd.Series([0.1, 0.9], index=["a", "b"]), pd.Series([1, 2], index=["b", "a"])
    with pytest.raises(InputError, match="features has the rows of scores in another order"):
        READER.batch(scores=scores, features=features)
    assert len(READER.batch(scores=pd.Series([0.1, 0.9]), features=features.set_axis([1, 0]))) == 2
