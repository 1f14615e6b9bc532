import pandas as pd
import pytest

from xai_metrics.data import load_table
from xai_metrics.data.tables import _ENTRIES

# Rows, features, rows labelled 1, categorical columns, immutables.
FACTS = {
    "adult": (48_832, 13, 11_687, 7, {"age", "sex"}),
    "compas": (6_172, 7, 5_028, 3, {"age", "race", "sex"}),
    "give_me_some_credit": (115_527, 10, 107_686, 0, {"age"}),
    "heloc": (9_871, 21, 4_735, 0, set()),
    "irish": (500, 5, 222, 3, {"Sex"}),
    "saheart": (462, 9, 160, 1, {"Age", "Famhist"}),
    "titanic": (2_099, 8, 681, 4, {"gender", "age"}),
    "wine": (4_898, 11, 3_258, 0, set()),
}


@pytest.mark.parametrize("name", FACTS)
def test_the_eight_tables(shared, name):
    table = load_table(name, data_dir=shared / "data")
    facts = (*table.x.shape, table.y.sum(), len(table.categorical), set(table.immutable))
    assert facts == FACTS[name]
    assert set(table.x.select_dtypes(exclude="number")) == set(table.categorical)
    assert table.x.index.equals(table.y.index) and not table.x.isna().any(axis=None)
    assert table.wanted == (name != "saheart")
    if name == "titanic":  # the copy that the tests read was saved again after its download
        assert "108 of 2207 rows" in table.notes[-1]
    else:
        assert table.sha256 == _ENTRIES[name].source.sha256


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"Age": [1], "target": [1]}, "lacks the columns"),
        ({"Age": [None], "Famhist": [1], "target": [1]}, "gaps"),
        ({"Age": ["old"], "Famhist": [1], "target": [1]}, "only numbers"),
        ({"Age": [1], "Famhist": [1], "target": [2]}, "only 0 and 1"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, rows, message):
    pd.DataFrame(rows).to_csv(tmp_path / "saheart.tsv.gz", sep="\t", index=False)
    with pytest.raises(ValueError, match=message):
        load_table("saheart", data_dir=tmp_path)


def test_a_damaged_file_and_an_unknown_name_are_refused(tmp_path):
    (tmp_path / "irish.tsv.gz").write_text("not gzip")
    with pytest.raises(ValueError, match="cannot be read"):
        load_table("irish", data_dir=tmp_path)
    with pytest.raises(ValueError, match="name must be one of"):
        load_table("iris")
