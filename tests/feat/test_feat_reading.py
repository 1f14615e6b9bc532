"""One table, saved in the ways that people save tables."""

# ruff: noqa: RUF001
import csv
import gzip
import io
import sys
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from xai_metrics.data import load_model, load_rationales, read_table
from xai_metrics.feat import audit

rng = np.random.default_rng(0)
CLEAN = pd.DataFrame(
    {
        "région": rng.choice(["Zürich", "Genève", "Bern, Stadt"], 60),
        "income": rng.normal(3000, 900, 60).round(2),
        "age": rng.integers(18, 80, 60),
        "rate": np.where(np.arange(60) == 7, np.nan, rng.random(60).round(3)),
        "repaid": rng.integers(2, size=60),
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")


def workbook(**sheets):
    book, file = Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.merge_cells(row) if isinstance(row, str) else sheet.append(row)
    book.save(file)
    return file.getvalue()


ROWS = [list(CLEAN), *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()]
SILENT = {
    "comma": TEXT,
    "semicolon, decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    **{f"separator {s!r}": CLEAN.to_csv(index=False, sep=s) for s in "\t|:"},
    "spaces between fields": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "hint": "sep=;\n" + GERMAN,
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    **{e: TEXT.encode(e) for e in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "title": "Loans, March\nExported 2024-03-01\n\n" + TEXT,
    "padded title": "Loans;;;;\nYear;2024;;;\n;;;;\n" + GERMAN,
    "empty rows": GERMAN.replace("\n", "\n;;;;\n\n"),
    "spaces": GERMAN.replace(";", " ; "),
    "margins": "".join(f";{line};\n" for line in GERMAN.splitlines()),
    "letter case": TEXT.replace("région", " RÉGION ").replace("repaid", "Repaid"),
    "decomposed accents": TEXT.replace("ü", "u\u0308"),
    "full-width digits": TEXT.replace("3", "\uff13"),
    "missing marker": CLEAN.to_csv(index=False, na_rep="n/a"),
    "thousands": CLEAN.assign(income=CLEAN["income"].map("${:,.2f}".format)).to_csv(index=False),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "parquet": CLEAN.to_parquet(),
    "xlsx": workbook(data=ROWS),
    "xlsx with a cover": workbook(about=[["Read me"]], data=[["Loans"], "A1:E1", [], *ROWS]),
    "xlsx of text": workbook(data=list(csv.reader(GERMAN.splitlines(), delimiter=";"))),
}
NOTED = {
    "read as cp1252": TEXT.encode("cp1252"),
    "read as cp1252, which": GERMAN.encode("cp1252"),
    "line 3 was taken as the header": "Loans, March, 2024, by region, all\n\n" + TEXT,
    "line 2 was taken as the header": "# loans, March, v2, by region, all\n" + TEXT,
    "row numbers": CLEAN.to_csv(),
    "left out: .62": TEXT + "Total,180000,,,31\n",
    "left out: .63": TEXT + "\nSource: the bank\n",
    "dashes": TEXT.replace("\n", "\n,-,-,-,-\n", 1),
    "left out: .63]": f"```csv\n{TEXT}```\n",
    "repeated names": TEXT + TEXT.splitlines()[0],
}


@pytest.fixture
def read(tmp_path):
    def read(contents, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        with warnings.catch_warnings():
            if not options.pop("warns", False):
                warnings.simplefilter("error", UserWarning)
            return read_table(path, **options)

    return read


def audited(table):
    def model(rows):
        return rows["income"] + 500 * (rows["région"] == "Zürich") > 3000

    options = {"attr": "région", "metric": "fpr", "method": "diff", "threshold": 0.1}
    return audit(model, table, table["repaid"], **options).to_frame()


def check(table):
    pd.testing.assert_frame_equal(table, CLEAN, check_exact=True)
    pd.testing.assert_frame_equal(audited(table), audited(CLEAN), check_exact=True)


@pytest.mark.parametrize("form", SILENT)
def test_a_copy_gives_the_clean_table_and_audit(read, form):
    check(read(SILENT[form], columns=["région", "repaid"]))


@pytest.mark.parametrize("note", NOTED)
def test_a_guess_is_right_and_reported(read, note):
    with pytest.warns(UserWarning, match=note):
        check(read(NOTED[note], warns=True))


@pytest.mark.parametrize(
    ("contents", "options", "expected"),
    [
        ("a;b\n1.234;x\n", {"decimal": ","}, {"a": [1234], "b": ["x"]}),
        ("a,b\n1.234,x\n", {}, {"a": [1.234], "b": ["x"]}),
        ('a,b\n"1,234",0.5\n', {}, {"a": [1234], "b": [0.5]}),
        ("a;b\n1 234,5;(7)\n\u22123;8-\n", {}, {"a": [1234.5, -3], "b": [-7, -8]}),
        ("zip,ok\n01234,TRUE\n99999,false\n", {}, {"zip": ["01234", "99999"], "ok": [True, False]}),
        ("id,n\n9007199254740993,1\n", {}, {"id": [9007199254740993], "n": [1]}),
        ("name,2019,2020\nx,1,2\n", {"header_row": 1}, {"name": ["x"], "2019": [1], "2020": [2]}),
        ('a,b\n"x\ny" ,"say ""hi"" , ok"\n', {}, {"a": ["x\ny"], "b": ['say "hi" , ok']}),
        ("A, b\nC, d\nx;y\nF;1,5\nM;2,5\n", {}, {"x": ["F", "M"], "y": [1.5, 2.5]}),
        ("a,b\nTotal,1\nTotal,3\n", {}, {"a": ["Total"] * 2, "b": [1, 3]}),
        ("a,b\n1,2\n", {"text": ["A"]}, {"a": ["1"], "b": [2]}),
        ("city\nNew York\nRome\n", {}, {"city": ["New York", "Rome"]}),
        ("a,b\nx,y;z\nu,v;w\n", {}, {"a": ["x", "u"], "b": ["y;z", "v;w"]}),
        ("39, x\n50, y\n", {"names": ["a", "b"]}, {"a": [39, 50], "b": ["x", "y"]}),
        ("a,a\n1,2\n", {"names": ["a", "b"], "header_row": 1}, {"a": [1], "b": [2]}),
        (",X1\nID,SEX\n7,2\n", {"header_row": 2}, {"ID": [7], "SEX": [2]}),
        ("a,b\nЖ,0\nМ,1\n", {}, {"a": ["Ж", "М"], "b": [0, 1]}),
        ("a,b\nЖ,0\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Ж"], "b": [0]}),
        ("a,b\n1,2\n".encode("utf-16-be"), {"encoding": "utf-16-be"}, {"a": [1], "b": [2]}),
        ("a,b\n+5,0x1F\n-07,0xA\n", {}, {"a": [5, -7], "b": ["0x1F", "0xA"]}),
        (workbook(s=[["a"], [1.234], ["2,5"]]), {}, {"a": [1.234, 2.5]}),
        ("a,b\nŁódź,1\n".encode("cp1250"), {"encoding": "cp1250"}, {"a": ["Łódź"], "b": [1]}),
        (
            workbook(s=[["a", "b"], ["x", 1], [None, 2], "A2:A3"]),
            {},
            {"a": ["x", "x"], "b": [1, 2]},
        ),
        (workbook(s=ROWS, t=[["a", "b"], [1, 2]]), {"sheet": "T"}, {"a": [1], "b": [2]}),
    ],
    ids=lambda value: "",
)
def test_values(read, contents, options, expected):
    assert read(contents, **options).to_dict("list") == expected


@pytest.mark.parametrize(
    ("contents", "note", "expected"),
    [
        ("a,b\nNA,1\nEU,2\n", "kept as text", ["NA", "EU"]),
        ("a,b\nMale,1\nMale.,2\n", "different values", ["Male", "Male."]),
        ("a,b\n07,1\n120,2\n", "text because of", ["07", "120"]),
        ("a,b\nMale,1\nmale,2\n", "different values", ["Male", "male"]),
        ("a,b\n1,1\n2,1\nthree,2\n", "'three' on line 4", ["1", "2", "three"]),
        ("a,b\nженщина,1\nмужчина,2\n".encode("cp1251"), "cp1251", ["женщина", "мужчина"]),
        ("a,b\na,c\nd,b\n", "looks like a row of data.*names", ["a", "d"]),
        ("a,b,a\n3,0,3\n7,2,7\n", "'a' is there twice", [3, 7]),
        ("a;b;c;;,,\n1;2,6;13,6;;\n2;2;13,3;;,\n;;;;,,\n", "commas that pad", [1, 2]),
    ],
)
def test_doubts_are_reported(read, contents, note, expected):
    with pytest.warns(UserWarning, match=note):
        assert read(contents, warns=True)["a"].tolist() == expected


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        ("a;b\n1.234;x\n", {}, "'1.234' on line 2 could have decimals or thousands"),
        ('a,b\n"1,234",x\n', {}, "decimals or thousands"),
        ("a;b\n1,5;x\n2.5;y\n", {}, "decimal mark"),
        ("a;b\n1,5;x\n", {"decimal": "."}, "'1,5' on line 2"),
        (TEXT + "Bern,12O0,30,0.5,1\n", {}, "'12O0' on line 62"),
        (TEXT + "Bern,1200,30\n", {}, "line 62 has 3 fields"),
        (TEXT + "Bern,1200,5,30,0.5,1\n", {}, "line 62 has 6 fields"),
        (TEXT + '"Bern,1200,30,0.5,1\n', {}, "line 62 .* quotation mark"),
        (TEXT.split("\n", 1)[1], {}, "where the column names should be"),
        (CLEAN.to_csv(index=False, sep=" "), {}, "line 9 has 4 fields"),
        ("a,b\n1,#DIV/0!\n2,3\n", {"header_row": 1}, "spreadsheet error"),
        ("a,a\n1,2\n", {}, "two columns .* pass names"),
        ("Sex,SEX\n1,2\n", {"columns": ["sex"]}, "could be any"),
        ("a,b\n$1,2\n€1,2\n", {}, "mixes the units"),
        (TEXT, {"columns": ["sex"]}, "no column 'sex'.*income"),
        (TEXT, {"encoding": "klingon"}, "encoding"),
        (TEXT.encode() + "Zürich,1,1,1,1".encode("cp1252"), {}, "line 62 is not valid"),
        (b"\xef\xbb\xbfa,b\nx,1\nK\xf6ln,2\n", {}, "line 3 is not valid utf-8"),
        (TEXT.encode() + b"Z\xfcrich,1,1,1,1", {"encoding": "utf-8"}, "line 62 is not valid"),
        ("39, State-gov\n50, Private\n", {}, "Pass names"),
        ("39,x\n50,y\n", {"names": ["a"]}, "line 1 has 2 fields, but names has 1"),
        ("39,x\n", {"names": ["a", "a"]}, "names must be distinct"),
        (",X1,Y\nID,SEX,ok\n" + "1,2,0\n" * 30, {}, "pass header_row=2"),
        ('a,b\n1,"x\n2,y\n', {}, "line 2 .* quotation mark"),
        ("", {}, "empty"),
        ("a,b\n", {}, "no rows"),
        (bytes(range(256)), {}, "binary"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), {}, "old xls"),
        ('[{"a": 1, "b": 2}]', {}, "JSON"),
        (SILENT["xlsx"][:2000], {}, "damaged"),
        (SILENT["parquet"][:500], {}, "Parquet"),
        (workbook(one=ROWS, two=ROWS), {}, "pass sheet"),
        (workbook(s=[["a", "b"], [1, "=A2*2"]]), {}, "B2 is a formula"),
        (TEXT, {"max_bytes": 100}, "limit of 100 bytes"),
        (gzip.compress(b"a,b\n" * 10**5), {"max_bytes": 10**4}, "unpacked"),
        (SILENT["xlsx"], {"max_bytes": len(SILENT["xlsx"])}, "unpacked"),
        (pd.DataFrame({"a": np.zeros(10**6)}).to_parquet(), {"max_bytes": 10**5}, "unpacked"),
    ],
    ids=lambda value: "",
)
def test_refusals_name_the_cause(read, contents, options, message):
    with pytest.raises(ValueError, match=message):
        read(contents, **options)


def test_the_wanted_names_tell_the_header_from_a_title(read):
    with pytest.warns(UserWarning, match="line 2 was taken"):
        table = read("Loans, by region\nsex,ok\nF,yes\n", columns=["Sex"], warns=True)
    assert table.to_dict("list") == {"Sex": ["F"], "ok": ["yes"]}


def test_a_far_cell_in_a_workbook_is_one_more_column(read):
    with pytest.warns(UserWarning, match="column 16384 has no name"):
        table = read(workbook(s=[["a", "b"], [1, 2], {"A": 3, "B": 4, "XFD": "x"}]), warns=True)
    assert table.fillna("").to_dict("list") == {"a": [1, 3], "b": [2, 4], "column 16384": ["", "x"]}


@pytest.mark.parametrize("title", ["", "Loans\n"], ids=["regular", "irregular"])
def test_a_late_cell_decides_the_type_and_is_found_by_its_line(read, title):
    rows = title + "a,b\n\n" + "12,0.5\n" * 3000
    assert read(rows + "07,1\n")["a"].tolist() == ["12"] * 3000 + ["07"]
    with pytest.raises(ValueError, match=f"'l' on line {3003 + bool(title)}"):
        read(rows + "1,l\n")


def test_the_default_limit_and_other_archives(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="limit of 1,073,741,824"):
        read_table(tmp_path / "big.csv")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", TEXT)
    with pytest.raises(ValueError, match="not an xlsx"):
        read_table(tmp_path / "t.zip")


@pytest.mark.parametrize("name", ["adult.csv", "compas.csv", "heloc.csv", "titanic.tsv.gz"])
def test_real_tables_read_as_pandas_reads_them(shared, name):
    path = shared / "data" / "tables" / name
    expected = pd.read_csv(path, sep="\t" if "tsv" in name else ",")
    pd.testing.assert_frame_equal(read_table(path), expected, rtol=1e-14, atol=0)


@settings(max_examples=100, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.text('xyé ,;|"\t\n', max_size=6).map(lambda inner: f"a{inner}z"),
            st.floats(-1e9, 1e9),
            st.integers(-(10**12), 10**12),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
@pytest.mark.filterwarnings("ignore:.*count as different")
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, separator, decimal):
    table = pd.DataFrame([*rows, ("b", 0.5, 1)], columns=["name", "x", "n"])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table.to_csv(path, index=False, sep=separator, decimal=decimal)
    pd.testing.assert_frame_equal(read_table(path), table, check_exact=True)


def test_load_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank_models").mkdir()
    (tmp_path / "bank_models" / "broken.py").write_text("import bank_models_helper")
    (tmp_path / "bank_models" / "risk.py").write_text(
        "def train(x, y):\n    total = x.pop() + y[0]\n    return lambda rows: total\n"
        "def nothing(x, y): pass\ndef bare(): pass\n"
    )
    x, search_path = [1], list(sys.path)
    for source in ("bank_models.risk", "bank_models/risk.py"):
        assert load_model(f"{source}:train", x, [2])(None) == 3
    for reference, error, message in [
        ("bank_models.risk", ValueError, "must look like"),
        ("bank_models.absent:train", ValueError, "neither installed"),
        ("absent.py:train", ValueError, "does not exist"),
        ("bank_models.risk:absent", ValueError, "does not have"),
        ("bank_models.risk:nothing", TypeError, "got NoneType"),
        ("bank_models.risk:bare", TypeError, "two arguments"),
        ("bank_models.broken:train", ModuleNotFoundError, "bank_models_helper"),
    ]:
        with pytest.raises(error, match=message):
            load_model(reference, x, [2])
    assert x == [1] and sys.path == search_path


def test_percentages_without_a_sign_and_codes_like_exponents_are_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,r\nx,5%\ny,5\n")
    with pytest.raises(ValueError, match="'5' on line 3 has no sign"):
        read_table(path)
    path.write_text("a,code\nx,12E3\ny,45E1\n")
    with pytest.warns(UserWarning, match="'12E3' on line 2 was read as a number"):
        read_table(path)


def test_labels_of_rationales_that_look_alike_are_reported(tmp_path):
    header = "text_id,sentence,original_label,label,rationale_binary\n"
    (path := tmp_path / "t.csv").write_text(header + "a,fun,good,good,[1]\nb,nice,GOOD,good,[1]\n")
    with pytest.warns(UserWarning, match="text_id b: the labels 'good' and 'GOOD' look alike"):
        assert load_rationales(path)["label"].tolist() == ["good", "GOOD"]
