import pytest

from streamcoco import Config, InputError
from streamcoco.host import Settings, load_settings

FULL = """
[limits]
max_streams = 5

[defaults]
window = 512
max_age_seconds = 60

[streams."eu.orders"]
classes = ["ok", "fraud"]
proportions = { ok = 99, fraud = 1 }
max_age_seconds = false
split = 2
"""


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "streamcoco.toml"
    path.write_bytes(text.encode(encoding))
    return load_settings(path)


def test_streams_inherit_the_defaults(tmp_path):
    settings = load(tmp_path, FULL)
    orders = settings.for_stream("eu.orders")
    assert orders.config == Config(window=512, proportions={"ok": 99, "fraud": 1})
    assert (orders.classes, orders.split) == (("ok", "fraud"), 2)
    assert settings.for_stream("other").config == Config(window=512, max_age_seconds=60)
    assert settings.limits.max_streams == 5


def test_an_empty_file_and_one_from_windows_load(tmp_path):
    assert load(tmp_path, "") == Settings()
    assert load(tmp_path, FULL.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, FULL)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[defaults]\nwindwo = 5", r"'windwo' in \[defaults\]. Did you mean 'window'"),
        ("window = 5", r"'window' .* \[defaults\]"),
        ("[stream.a]", "'stream' .* Did you mean 'streams'"),
        ("[streams]\nwindow = 5", r"\[streams.window\] must be a table"),
        ("[streams.a]\nwindow = 0", r"\[streams.a\] window"),
        ("[streams.a]\nclasses = 'ab'", r"\[streams.a\] classes"),
        ("[streams.a]\nclasses = ['a', 'b']\nproportions = { c = 1 }", "proportions names 'c'"),
        ("[streams.a]\nsplit = 0", "split"),
        ("[defaults]\nsplit = 2", "split"),
        ("[limits]\nmax_streams = true", "max_streams"),
        ("[limits]\nidle_seconds = nan", "idle_seconds"),
        ("[defaults]\nmetric = cosine", "line 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, named):
    with pytest.raises(InputError, match=f"streamcoco.toml: .*{named}"):
        load(tmp_path, text)


def test_an_unreadable_file_is_named(tmp_path):
    with pytest.raises(InputError, match="UTF-8"):
        load(tmp_path, FULL, "utf-16")
    with pytest.raises(InputError, match="No such file"):
        load_settings(tmp_path / "missing.toml")


def test_a_stream_may_state_its_costs_in_another_way_than_the_defaults(tmp_path):
    (path := tmp_path / "config.toml").write_text(
        "[defaults]\nthresholds = {1 = 0.1}\nclasses = [0, 1]\n"
        "[streams.a]\nthresholds = false\nclass_weights = {1 = 3}\n"
    )
    config = load_settings(path).for_stream("a").config
    assert (config.thresholds, config.class_weights) == (None, {"1": 3})


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("thresholds = {frod = 0.1}", "thresholds: 'frod' is not one of"),
        ("class_weights = {ok = 0}", "class_weights"),
        ('shadow = "until"', "until_gain"),
        ('keep_texts = "yes"', "keep_texts"),
        ("encoder = 3", "encoder"),
    ],
)
def test_wrong_costs_and_text_settings_are_named(tmp_path, line, words):
    (path := tmp_path / "config.toml").write_text(f'[streams.a]\nclasses = ["ok", "fraud"]\n{line}')
    with pytest.raises(InputError, match=rf"\[streams.a\].*{words}"):
        load_settings(path)
