import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import auc, average_precision_score, f1_score, precision_recall_curve

from xai_metrics.data import load_rationales
from xai_metrics.eraser import rationale_agreement, score_files


def with_sklearn(scores, marked):
    top = scores >= np.sort(scores)[-marked.sum()]
    precision, recall, _ = precision_recall_curve(marked, scores)
    return [f1_score(marked, top), average_precision_score(marked, scores), auc(recall, precision)]


def ours(scores, marked):
    found = rationale_agreement([scores], [marked])
    return [found[name].value for name in ("token_f1", "average_precision", "auprc")]


@given(st.integers(0, 999), st.integers(2, 30))
def test_without_ties_the_scores_are_scikit_learns(seed, n):
    rng = np.random.default_rng(seed)
    scores, marked = rng.normal(size=n), rng.permutation(n) < rng.integers(1, n)
    assert ours(scores, marked) == pytest.approx(with_sklearn(scores, marked))


@pytest.mark.parametrize("scores", [[0, 0, 0, 0], [1, 1, 0, 0], [0, 2, 1, 1]])
def test_ties_score_the_mean_over_all_their_orders(scores):
    scores, marked = np.array(scores), np.array([True, False, True, False])
    orders = [scores + np.array(order) / 10 for order in itertools.permutations(range(4))]
    wanted = np.mean([with_sklearn(order, marked) for order in orders], axis=0)
    assert ours(scores, marked) == pytest.approx(wanted)


def test_selections_spans_and_padding():
    marked, chosen = [[1, 1, 1, 0, 0, 0, 1, 0]], np.array([[1, 1, 0, 0, 1, 0, 0, 0]], bool)
    scores = rationale_agreement(chosen, marked)
    assert (scores["token_f1"].value, scores["iou_f1"].value) == pytest.approx((4 / 7, 0.5))
    assert rationale_agreement(chosen, marked, iou_threshold=0.7)["iou_f1"].value == 0
    as_integers = rationale_agreement(chosen.astype(int), marked)
    pd.testing.assert_frame_equal(as_integers.to_frame(), scores.to_frame())
    wide = [np.pad(rows, ((0, 0), (2, 0))) for rows in (chosen, marked, np.ones((1, 8)))]
    padded = rationale_agreement(*wide[:2], mask=wide[2])
    pd.testing.assert_frame_equal(padded.to_frame(), scores.to_frame())
    for options in ({"k": 2}, {"fraction": 0.25}):
        top = rationale_agreement([-np.arange(8, 0, -1)], marked, ranking="absolute", **options)
        assert top["token_f1"].value == pytest.approx(2 / 3)


def spans(*pairs, **more):
    return [{"start_token": start, "end_token": end, **more} for start, end in pairs]


def result(name="a", **fields):
    own = {key: fields.pop(key) for key in list(fields) if key.endswith("_predictions")}
    return {"annotation_id": name, "rationales": [{"docid": "d", **own}], **fields}


def label(name, **fields):
    return result(
        name,
        **{"classification": "yes", "classification_scores": {"yes": 0.75, "no": 0.25}} | fields,
    )


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def folder(tmp_path):
    """Ten tokens in two sentences. Annotation a marks the first four, b the last, c none."""
    marks = {
        "a": spans((0, 4), docid="d", start_sentence=0, end_sentence=1),
        "b": spans((9, 10), docid="d", start_sentence=1, end_sentence=2),
        "c": [],
    }
    annotations = [
        {"annotation_id": name, "classification": "yes", "docids": ["d"], "evidences": [found]}
        for name, found in marks.items()
    ]
    (tmp_path / "test.jsonl").write_text(lines(annotations))
    document = {"docid": "d", "document": "0 1 2 3 4\n5 6 s\u2028x 8 é"}
    (tmp_path / "docs.jsonl").write_text(lines([document]), encoding="utf-8")
    return tmp_path


def score(folder, *results, **options):
    with pytest.warns(UserWarning) as caught:
        scores = score_files(folder, "test", list(results), **options)
    assert f"results lack {3 - len(results)} of 3" in str(caught[0].message)
    return scores


def test_iou_recall_cannot_exceed_one(folder):
    found = score(folder, result(hard_rationale_predictions=spans((0, 2), (2, 4))))["iou_scores"][0]
    assert found["micro"] == found["macro"] == {"p": 1, "r": 1, "f1": 1}


@pytest.mark.parametrize("first", [result(), result(hard_rationale_predictions=[])])
def test_hard_metrics_stay_when_the_first_result_has_no_span(folder, first):
    found = score(folder, first, result("b", hard_rationale_predictions=spans((9, 10))))
    assert found["token_prf"]["instance_micro"] == pytest.approx({"p": 1, "r": 0.2, "f1": 1 / 3})
    assert found["token_prf"]["instance_macro"]["p"] == 0.5  # counts the unit without a prediction
    assert found["iou_scores"][0]["macro"]["p"] == 1  # skips it


def test_no_span_at_all_scores_zero(folder):
    found = score(folder, result(hard_rationale_predictions=[]))
    assert found["rationale_prf"]["instance_micro"] == {"p": 0, "r": 0, "f1": 0}


def test_soft_scores_keep_their_official_definitions(folder):
    soft = {"soft_rationale_predictions": [1] * 10, "soft_sentence_predictions": [0.1, 0.9]}
    found = score(folder, result("b", **soft))
    wanted = {"auprc": 0.55, "average_precision": 0.1, "roc_auc_score": 0.5}
    assert found["token_soft_metrics"] == pytest.approx(wanted)
    assert set(found["sentence_soft_metrics"].values()) == {1}
    unmarked = score(folder, result("c", **soft))["token_soft_metrics"]
    assert unmarked["auprc"] == 0.5 and math.isnan(unmarked["average_precision"])


def test_a_label_that_no_annotation_has_is_wrong_and_flips_are_reported(folder):
    results = label("a", tokens_to_flip=1), label("b", classification="no", tokens_to_flip=4)
    found = score(folder, *results)["classification_scores"]
    assert (found["accuracy"], found["tokens_to_flip"]) == (0.5, 0.25)
    assert found["prf"]["no"]["support"] == 0 and found["comprehensiveness_aopc"] is None


@pytest.mark.filterwarnings("ignore:results lack")
@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([], "empty"),
        ([result()], "no rationale predictions"),
        ([label("z")], "'z' is not in test.jsonl"),
        ([label("a"), label("a")], "repeats"),
        ([label("a"), result("b")], r"results\[1\]: lacks \['classification'"),
        ([label("a", classification_scores={"yes": 75, "no": 25})], "sum to 1"),
        ([label("a", classification="maybe")], "'maybe' is not among"),
        ([label("a", sufficiency_classification_scores={"yes": 1})], "must have the labels"),
        ([result(soft_rationale_predictions=[1] * 9)], "9 numbers for the 10 tokens"),
        ([result(soft_rationale_predictions=[math.nan] * 10)], "finite"),
        ([result(soft_rationale_predictions=["1"] * 10)], "numbers"),
        ([result(hard_rationale_predictions=spans((8, 11)))], "not within"),
        ([result(hard_rationale_predictions=spans((3, 2)))], "not within"),
        ([result(hard_rationale_predictions=spans((0.5, 2)))], "whole numbers"),
        ([result(hard_rationale_predictions=spans((0, 3), (2, 4)))], "overlap"),
        ([{"annotation_id": "a", "rationales": [{"docid": "e"}]}], "'e' is not in data_dir"),
    ],
)
def test_bad_results_are_refused(folder, results, message):
    with pytest.raises(ValueError, match=message):
        score_files(folder, "test", results)


def test_bad_arguments_are_refused(folder):
    with pytest.raises(ValueError, match="lack 2 of 3"):
        score_files(folder, "test", [label("a")], strict=True)
    with pytest.raises(FileNotFoundError, match=r"split must be one of \['test'\]"):
        score_files(folder, "val", [label("a")])
    (folder / "out.txt").write_text(lines([label("a")]) + "\n{'annotation_id': 'b'}\n")
    with pytest.raises(ValueError, match=r"out\.txt, line 3 is not valid JSON"):
        score_files(folder, "test", folder / "out.txt")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_results_file_may_come_from_windows_or_be_one_list(folder, encoding):
    results = [label(name, hard_rationale_predictions=spans((1, 4))) for name in "abc"]
    for text in (lines(results).replace("\n", "\r\n\r\n"), json.dumps(results, indent=2)):
        (folder / "out.txt").write_bytes(text.encode(encoding))
        assert score_files(folder, "test", folder / "out.txt") == score_files(
            folder, "test", results
        )


def test_a_folder_loads_as_texts(folder):
    texts = load_rationales(folder)
    assert [np.flatnonzero(row).tolist() for row in texts["rationale"]] == [[0, 1, 2, 3], [9], []]
    assert texts["words"][0][7:] == ["s\u2028x", "8", "é"]


def test_the_sst_rationales_are_the_vote_of_those_who_chose_the_label(shared):
    texts = load_rationales(data_dir=shared / "data").set_index("id")
    raw = pd.read_csv(shared / "data/text/sst_rationales.csv").query("label == original_label")
    assert len(texts) == 263
    for name, people in raw.groupby("text_id"):
        votes = np.mean([json.loads(cell) for cell in people["rationale_binary"]], axis=0)
        assert texts.loc[str(name), "rationale"].tolist() == (votes >= 0.5).tolist()
        assert texts.loc[str(name), "words"] == people["sentence"].iloc[0].split()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('1,a film,good,good,"[0, 1, 0]"', "3 marks for 2 words"),
        ('1,a film,good,good,"[0, 2]"', "a list like"),
        ('1,a play,good,good,"[0, 1]"', "one sentence"),
        ('2,a film,good,,"[0, 1]"', "label is empty in data row 2"),
    ],
)
def test_a_bad_table_of_rationales_is_refused(tmp_path, row, message):
    head = 'text_id,sentence,original_label,label,rationale_binary\n1,a film,good,good,"[0, 1]"\n'
    (tmp_path / "marks.csv").write_text(head + row)
    with pytest.raises(ValueError, match=message):
        load_rationales(tmp_path / "marks.csv")


def test_a_vote_counts_however_its_label_and_the_header_were_typed(tmp_path):
    (tmp_path / "marks.csv").write_text(
        "TEXT_ID;Sentence;Original_Label;Label;SST2_SPLIT;Rationale_Binary\n"
        "1;a film;good;Good.;Train;[0, 1]\n1;a film;good;bad;Train;[1, 0]\n"
    )
    (row,) = load_rationales(tmp_path / "marks.csv").itertuples()
    assert (row.rationale.tolist(), row.split) == ([False, True], "train")


def test_gold_labels_that_look_alike_are_reported(folder):
    path = folder / "test.jsonl"
    path.write_text(path.read_text().replace('"yes"', '"Yes "', 1))
    with pytest.warns(UserWarning, match="line 2: the labels 'Yes ' and 'yes' look alike"):
        score_files(folder, "test", [label(name) for name in "abc"])


def test_a_misspelt_field_is_named(folder):
    records = [label(name, clasification_scores={}) | {"rationale": []} for name in "abc"]
    for record in records:
        del record["rationales"]
    with pytest.warns(UserWarning, match="'rationale' is not read; is it 'rationales'"):
        score_files(folder, "test", records)


def test_invisible_tokens_keep_their_place_and_code_pages_are_refused(tmp_path):
    evidence = {"docid": "d", "start_token": 2, "end_token": 3}
    annotation = {"annotation_id": "a", "classification": "yes", "evidences": [[evidence]]}
    (tmp_path / "test.jsonl").write_text(json.dumps(annotation))
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "d").write_bytes("\u200b \ufeff café".encode("utf-8-sig"))
    assert load_rationales(tmp_path)["rationale"][0].tolist() == [False, False, True]
    (tmp_path / "docs" / "d").write_bytes("a good\ncafé".encode("cp1252"))
    with pytest.raises(ValueError, match="d, line 2 is not valid utf-8: save it as UTF-8"):
        load_rationales(tmp_path)
