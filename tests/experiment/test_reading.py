import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.dumping import to_yaml
from rllib_ntk.experiment.reading import MAX_BYTES, parse_yaml, read_yaml


def parse(text):
    return parse_yaml(text, "a.yaml")[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 1e-4),
        ("1e6", 1_000_000),
        ("100_000", 100_000),
        ("011", 11),
        ("%YAML 1.1\n---\n[011, no]", [11, "no"]),
        (".5", 0.5),
        ("1.0", 1.0),
        ("[on, off, no, yes, y, n]", ["on", "off", "no", "yes", "y", "n"]),
        ("[true, False, null, ~]", [True, False, None, None]),
        ("[2024-01-02, '1', =, -_]", ["2024-01-02", "1", "=", "-_"]),
        ("1:30", "1:30"),
        ("{0: a, true: b, null: c}", {0: "a", "true": "b", "null": "c"}),
        ("---\na: 1  \r\n---\n", {"a": 1}),
        ("a: &x [1]\nb: *x", {"a": [1], "b": [1]}),
        ("- &x {a: 1, b: 2}\n- {b: 3, <<: *x}", [{"a": 1, "b": 2}, {"a": 1, "b": 3}]),
    ],
)
def test_values(text, value):
    assert repr(parse(text)) == repr(value)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"line 3: 'a' is given twice \(first on line 1\)"),
        ("a: !!python/name:os.getcwd", "line 1: YAML tags are not allowed"),
        ("when: ! x", "for negation write `not`"),
        pytest.param(BOMB, "limit of 200,000 values", id="bomb"),
        pytest.param(TOWER, "limit of 32 levels", id="tower"),
        pytest.param("[" * 100_000, "limit of 32 levels", id="brackets"),
        ("&a [*a]", "needs a complete &a"),
        ("a: 1\n---\nb: 2", "line 2: a second document"),
        ("a:\n\tb: 1", "line 2: .*spaces, not tabs"),
        ("a: [1, 2\nb: 3", "line 2: .*from line 1"),
        ("[1]: 2", "key must be a name"),
        ("stop: {env_steps: 100,000}", "'000' has no value.*100_000"),
        ("- {when: max(a, b) > 1}", "quotes around text with a comma"),
        ("stop: {episodes:200}", "space after each colon"),
        ("at: {obs[2]: 0.1}", "comma or brackets"),
        ("a: 1\nb:\xa02\nc: 3", "no-break space"),
        ("```yaml\na: 1", "Remove the ```"),
        ("<<: 3", "alias of a mapping"),
        ("a: \x00", "not valid YAML"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=f"^a.yaml.*{message}"):
        parse(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a: 1\nb: caf\xe9", "line 2: .*UTF-8"), (b"#" * (MAX_BYTES + 1), "larger than the limit")],
    ids=["latin-1", "large"],
)
def test_refused_files(tmp_path, content, message):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml")


TEXT = st.text(max_size=8) | st.text("0123456789_.eE+-xo:", max_size=6)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None)
@given(DATA, st.sampled_from([None, 2, "\t"]), st.sampled_from([None, (",", ":")]))
def test_json_reads_as_the_json_module_reads_it(data, indent, separators):
    assert parse(json.dumps({"key": data}, indent=indent, separators=separators)) == {"key": data}


@settings(derandomize=True, deadline=None)
@given(DATA)
def test_what_is_written_reads_back(data):
    assert parse(to_yaml({"key": data})) == {"key": data}
