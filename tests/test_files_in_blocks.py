"""However a file's rows and columns are cut into blocks, it gives the same table and the same result."""

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import in_blocks, one_factor, plain_alpha, refusal

import fastrel as fr
from fastrel._read import delimited

TABLE = pd.DataFrame(one_factor(900, 3, missing=0.1).round(3), columns=["a", "b", "ü"]).assign(
    site=["north", "süd", "west"] * 300
)


def tiny_blocks(size=200):
    return in_blocks(n_cells=size, n_bytes=size)


def outcome(data, **options):
    """Return the notes and the figures, or else the refusal."""
    try:
        result = fr.alpha(data, **options)
    except fr.InputError as error:
        return str(error)
    each = result.groups if "by" in options else {None: result}
    return result.notes, {
        label: (one.n_people, list(one.items), round(one.estimate, 9)) for label, one in each.items()
    }


# Each column is one thing in its first rows, and may be another in its last.
LABELS = [
    ["1", "2"],
    ["1.0", "2.0"],
    ["1.1", "1.10"],
    ["01", "x"],
    ["NA", "EU"],
    ["TRUE", "false"],
    ["", "1E1", "10"],
]
ODD_ANSWERS = ["3", "", "NA", "2.5", "2,5", "1,234", " 4 ", "03", "oops", "Never", "99"]
ODD_ROWS = ["", "note", "\t\t\t\t\t", "group\tq1\tq2\tq3\tlate\tremark", "Total\t1\t2\t3\t4\t", "1\t2"]
REMARKS = ["", "fine", "é", '"one\ntwo"', '"said ""no""\t"', "5' 11\"", "7"]


@settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])
@given(
    labels=st.tuples(*[st.sampled_from(LABELS)] * 2),
    answers=st.lists(st.tuples(st.integers(0, 299), st.sampled_from(ODD_ANSWERS)), max_size=2),
    odd_rows=st.lists(st.tuples(st.sampled_from([120, 200, 300]), st.sampled_from(ODD_ROWS)), max_size=2),
    remarks=st.lists(st.sampled_from(REMARKS), min_size=1, max_size=3),
    options=st.sampled_from(
        [{}, {"by": "group"}, {"where": {"group": [1, "1.10", "NA"]}}, {"na": [99, "oops"]}]
    ),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
    n_bytes=st.integers(100, 900),
)
def test_the_blocks_leave_no_trace(
    tmp_path_factory, labels, answers, odd_rows, remarks, options, encoding, n_bytes
):
    cells = one_factor(300, 4, likert=True).astype(int).astype(str).astype(object)
    cells[:150, 3] = ""
    for row, answer in answers:
        cells[row, 1 + row % 3] = answer
    lines = []
    for at, row in enumerate(cells):
        own = labels[at >= 200]
        lines.append("\t".join([own[at % len(own)], *row, remarks[at % len(remarks)] * (at > 150)]))
    for at, line in odd_rows:
        lines.insert(at, line)
    path = tmp_path_factory.getbasetemp() / "awkward.txt"
    path.write_text("\n".join(["A title", ODD_ROWS[3], *lines]), encoding)
    options = options if {"by", "where"} & set(options) else options | {"items": "q1:late"}
    expected = outcome(path, **options)
    table = None if "Cannot read" in expected else fr.read(path)
    with tiny_blocks(n_bytes):
        assert outcome(path, **options) == expected
        if table is not None:
            pd.testing.assert_frame_equal(fr.read(path), table)


def saved_as(kind, folder):
    path = folder / f"data.{kind}"
    if kind == "dask":
        return dd.from_pandas(TABLE, npartitions=4)
    if kind == "parquet":
        TABLE.astype({"site": "category"}).to_parquet(path, row_group_size=70)
    elif kind == "txt":
        text = TABLE.to_csv(index=False, sep=";", decimal=",").replace("west\n", "west\n;;;\n")
        path.write_text(f"A title\n{text}", encoding="utf-16")
    elif kind.startswith("csv"):
        TABLE.to_csv(path, index=False)
    else:
        for number, part in enumerate([TABLE[:20], TABLE[20:20], TABLE[20:500], TABLE[500:]], 8):
            if kind == "parquet parts":
                part.to_parquet(folder / f"part{number}.parquet")
            else:
                part.rename(columns=str.upper if number == 11 else str).to_csv(
                    folder / f"{number}.csv", index=False
                )
        return folder
    return path


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "txt", "parquet", "text parts", "parquet parts", "dask"])
def test_every_kind_of_source_is_read_in_blocks(kind, tmp_path):
    with tiny_blocks(2000):
        result = fr.alpha(saved_as(kind, tmp_path), where={"site": "süd"}, missing="pairwise")
    assert result.estimate == pytest.approx(plain_alpha(TABLE.iloc[1::3, :3]))


def test_a_late_change_in_a_column_of_labels_changes_no_group(csv_of):
    path = csv_of(TABLE.assign(site=[1, 2, 3] * 299 + ["1", None, "x"]))
    with tiny_blocks():
        result = fr.alpha(path, by="site")
    assert [(label, each.n_people) for label, each in result.groups.items()] == [
        (str(site), TABLE.iloc[site - 1 : 897 + (site == 1) : 3, :3].notna().any(axis=1).sum())
        for site in (1, 2, 3)
    ]


def test_whole_blocks_may_be_blank(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n1,2,\n" + "\n" * 900 + "3,4,\n" + ",,\n" * 300 + "\0" * 900)
    with tiny_blocks():
        assert fr.read(tmp_path / "a.csv").fillna(0).to_numpy().tolist() == [[1, 2, 0], [3, 4, 0]]


def test_a_fault_in_the_last_block_is_named(tmp_path):
    path = saved_as("csv", tmp_path)
    for line, message in [
        ("1,oops,3,north", "'b' has the text 'oops' in row 901"),
        ("1,2", "ragged. Line 903"),
    ]:
        with path.open("a") as file:
            file.write(f"{line}\n")
        with tiny_blocks(), pytest.raises(fr.InputError, match=message):
            fr.alpha(path)


def test_a_wrong_encoding_is_named_past_a_long_plain_start(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_TOP_LENGTH", 1024)
    (tmp_path / "a.csv").write_text("a,b\n" + "1,x\n" * 9000 + "2,ééé\n", "cp1252")
    with pytest.raises(fr.InputError, match="encoding='cp1252'"):
        fr.read(tmp_path / "a.csv")


@pytest.mark.parametrize("cluster", [False, True])
def test_a_step_that_dask_partitions_share_runs_once(cluster, tmp_path):
    log = tmp_path / "reads"

    def part(at):
        with log.open("a") as file:
            file.write(".")
        return TABLE[90 * at : 90 * (at + 1)]

    frame = dd.from_delayed([dask.delayed(part)(at) for at in range(10)], meta=TABLE[:0])
    centred = frame.assign(a=frame["a"] - frame["a"].mean())
    distributed = pytest.importorskip("distributed")
    with (
        distributed.Client(processes=False, n_workers=1, dashboard_address=None) if cluster else tiny_blocks()
    ):
        result = fr.alpha(centred, items="a:ü", by="site", missing="pairwise")
    assert result["north"].estimate == pytest.approx(plain_alpha(TABLE.iloc[::3, :3]))
    assert len(log.read_text()) <= 20  # Dask may read a part for the mean, and again for its own rows


def test_a_dask_frame_keeps_its_named_index():
    frame = dd.from_pandas(TABLE.set_index("site"), npartitions=3)
    result = fr.alpha(frame, by="site", missing="pairwise")
    assert result["west"].estimate == pytest.approx(plain_alpha(TABLE.iloc[2::3, :3]))
    numbered = dd.from_pandas(TABLE.iloc[:, :3].rename_axis("number"), npartitions=3)
    assert list(fr.alpha(numbered).items) == ["a", "b", "ü"]


def test_a_ragged_line_has_its_own_number_below_cells_that_span_lines(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "a,b,c\n" + "1,2,x\n" * 30 + '1,2,"x\ny"\n' * 10 + "1,2,3,4\n" + "1,2,x\n" * 30
    )
    assert "Line 52 has 4 cells" in refusal(fr.read, path).finding
    with tiny_blocks():
        assert "Line 52 has 4 cells" in refusal(fr.read, path).finding
