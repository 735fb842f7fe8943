import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tripcoil.tuning import TuningError
from tripcoil.tuning.figures import Histogram, Rate
from tripcoil.tuning.labels import RunLabel, read_labels, with_verdicts

CLEAN = {"a-1": RunLabel("stuck"), "b 2": RunLabel("healthy")}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path)

    path = tmp_path_factory.mktemp("labels") / "labels.csv"
    return read


@pytest.mark.parametrize(
    "text",
    [
        "session,label\na-1,stuck\nb 2,healthy",
        "\ufeffSession;Label\r\na-1;STUCK\r\n;\r\n\r\nb 2; Healthy \r\n",
        "Loop review, January\n\nnote\tVerdict\tSession ID\nsee chat\tstuck\ta-1\n\thealthy\tb 2\n",
        'sep=;\r"session";"label";"note"\r"a-1";"stuck";"two\rlines; here"\r"b 2";"healthy";""\r',
        "a-1,stuck\nb 2,healthy\n",
        "session,label\na-1,stuck\nsession,label\nb 2,healthy\na-1,stuck\n",
        "session,label,note\na-1,stuck,déjà vu\nb 2,healthy".encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it(read, text):
    assert read(text) == CLEAN


def test_outcomes_tasks_and_the_consoles_escapes(read):
    assert read("session,outcome,task\n'=x,TRUE,t1\ny,failed,t1\nz,,t2") == {
        "=x": RunLabel("", "success", "t1"),
        "y": RunLabel("", "failure", "t1"),
        "z": RunLabel("", "", "t2"),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("session,label\na,stuck\nb,stuk", "labels.csv:3: a label is stuck, healthy or unclear, not 'stuk'"),
        ("session,label\na,stuck\na,healthy", "labels.csv:3: session a is healthy here and stuck further up"),
        ("session,label\n,stuck", "labels.csv:2: this row has no session"),
        ('session,label,note\na,stuck,"open\nb,healthy,', "not valid CSV"),
        ("id,result\na,1", "needs `session`"),
        ("", "needs `session`"),
        ("session,label\na,stuck".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(TuningError, match=cause):
        read(text)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.text('ab,;"\t|é ', max_size=8).map("s{}s".format), st.sampled_from(["stuck", "healthy"])),
    st.sampled_from(",;\t|"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(read, labels, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("session", "label"), *labels.items()])
    assert read(text.getvalue()) == {session: RunLabel(label) for session, label in labels.items()}


@pytest.mark.parametrize(("hits", "of"), [(0, 10), (1, 190), (81, 263), (5, 5)])
def test_intervals_agree_with_scipy(hits, of):
    from scipy.stats import binomtest

    assert Rate(hits, of).interval == pytest.approx(binomtest(hits, of).proportion_ci(method="wilson"), abs=1e-4)


def test_percentiles_hold_three_digits_in_bounded_memory():
    spread = Histogram()
    for value in range(1, 50_001):
        spread.add(value)
    assert [spread.percentile(each) for each in (50, 95, 99)] == [25_000, 47_500, 49_500]
    assert len(spread.counts) < 2500


def test_a_label_of_true_is_not_taken_for_a_success(tmp_path):
    (file := tmp_path / "labels.csv").write_text("session,label\na,TRUE\n")
    with pytest.raises(TuningError, match="stuck, healthy or unclear"):
        read_labels(file)


def test_a_row_without_a_label_leaves_the_consoles_verdict_standing():
    labels = {"a": RunLabel("", "success", "refund"), "b": RunLabel("healthy"), "c": RunLabel("stuck")}
    merged = with_verdicts(labels, {"a": RunLabel("stuck"), "b": RunLabel("stuck"), "d": RunLabel("healthy")})
    assert merged == labels | {"a": RunLabel("stuck", "success", "refund"), "d": RunLabel("healthy")}
