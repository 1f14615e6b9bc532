"""Defects of CARLA and DiCE, each with the right answer."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import xai_metrics as xm
from xai_metrics.counterfactual import evaluate
from xai_metrics.data import load_table

PEOPLE = pd.DataFrame(
    {
        "age": [17, 39, 50, 90, 30, 45],
        "income": [10.0, 20.0, 30.0, 110.0, 70.0, 60.0],
        "job": ["cook", "cook", "nurse", "pilot", "pilot", "nurse"],
        "owner": [False, False, True, True, False, True],
    }
)
POOR = PEOPLE[:3]
RICH = POOR.assign(income=60.0)


def lender(frame):
    return frame["income"] >= 50


def score(counterfactuals, factuals=POOR, model=lender, **options):
    scores = evaluate(model, factuals, counterfactuals, **{"reference": PEOPLE, "k": 1} | options)
    return {name: value.samples for name, value in scores.items()}


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_an_unchanged_row_is_no_success():  # CARLA; DiCE #12 and #294
    scores = score(POOR)
    same(scores["success_rate"], [0, 0, 0])
    same(scores["validity"], [0, 0, 0])
    assert np.isnan(scores["l1"]).all()


def test_rows_keep_their_place_after_a_failure():
    same(score(POOR.assign(income=[np.nan, 60, 60]))["l1"], [np.nan, 0.4, 0.3])


def test_a_repeated_index_drops_nothing():
    proposed = POOR.assign(income=[np.nan, 60, 60]).set_axis([0, 0, 1])
    same(score(proposed, POOR.set_axis([0, 0, 1]))["l1"], [np.nan, 0.4, 0.3])


def test_the_index_never_pairs_rows():
    proposed = POOR.assign(income=[50.0, 70.0, 90.0]).set_axis([2, 1, 0])
    same(score(proposed)["l1"], [0.4, 0.5, 0.6])


def test_columns_match_by_name():
    proposed = RICH.assign(age=[17, 40, 51], job="nurse")
    scores = score(proposed.iloc[:, ::-1], reference=PEOPLE.iloc[:, [2, 0, 3, 1]])
    same(scores["redundancy"], [1, 2, 1])
    same(scores["l0"], [2, 3, 2])


def test_swapped_tables_score_no_success():
    assert not (score(POOR, RICH, target=True)["success_rate"] == 1).any()


@pytest.mark.parametrize("scaling", ["minmax", "standard", "mad", None])
@pytest.mark.parametrize("value", [0.1, 6.7204780735, 123456.789, 1e-7, 2.0**24 + 1])
def test_float32_is_no_change(scaling, value):  # CARLA #163; DiCE #260 and #441
    factuals = POOR.assign(frozen=value)
    proposed = RICH.assign(frozen=np.float32(value))
    reference = PEOPLE.assign(frozen=np.linspace(0, 2 * value, 6))
    scores = score(proposed, factuals, reference=reference, immutable="frozen", scaling=scaling)
    same(scores["l0"], 1)
    same(scores["redundancy"], 0)
    same(scores["constraint_violation"], 0)


def test_a_float32_copy_of_adult_changes_nothing(shared):
    numbers = load_table("adult", data_dir=shared / "data").x.select_dtypes("number")[:2000]
    scaled = ((numbers - numbers.min()) / (numbers.max() - numbers.min())).assign(income=0.0)
    proposed = scaled.astype("float32").assign(income=60.0)
    assert (proposed != scaled).sum(axis=1).mean() > 3
    scores = score(proposed, scaled, reference=scaled, scaling=None, immutable=numbers.columns)
    same(scores["l0"], 1)
    same(scores["redundancy"] + scores["constraint_violation"], 0)


def test_an_age_that_was_scaled_and_unscaled_is_not_cut():  # CARLA #145
    seen = []

    def model(frame):
        seen.extend(frame["age"])
        return lender(frame)

    scores = score(RICH.assign(age=[17, 38.99999999999999, 50]), model=model, immutable="age")
    same(scores["constraint_violation"], 0)
    same(scores["l0"], 1)
    assert 38 not in seen


@pytest.mark.parametrize("dtype", [bool, float, "category"])
def test_dust_in_a_two_level_column_is_the_first_level(dtype):
    people = PEOPLE.assign(owner=PEOPLE["owner"].astype(int).astype(dtype))
    scores = score(RICH.assign(owner=1e-9), people[:3], reference=people, immutable="owner")
    same(scores["constraint_violation"], [0, 0, 1])


def test_ynn_is_a_share_with_three_classes():
    def model(frame):
        return np.digitize(frame["income"], [50, 100])

    scores = score(POOR.assign(income=[105.0, 60.0, 105.0]), model=model, k=6)
    same(scores["ynn"], [1 / 6, 2 / 6, 1 / 6])


def test_a_category_is_one_change_and_is_undone_whole():
    def model(frame):
        assert frame["job"].isin(PEOPLE["job"]).all()
        return frame["job"] == "pilot"

    scores = score(POOR.assign(job="pilot"), model=model)
    for name in ("l0", "l1", "l2_squared", "linf"):
        same(scores[name], 1)
    same(scores["redundancy"], 0)


def test_violations_are_measured_not_assumed():  # CARLA #155
    proposed = RICH.assign(age=[17, 40, 51], job=["cook", "cook", "pilot"])
    same(score(proposed, immutable=["age", "job"])["constraint_violation"], [0, 1, 2])


def test_what_the_docs_name_can_be_imported():  # CARLA #193
    assert all(callable(getattr(xm.counterfactual, name)) for name in xm.counterfactual.__all__)


def test_one_factual_with_four_counterfactuals():  # DiCE #170
    proposed = POOR.iloc[[0] * 4].assign(income=[50.0, 60.0, 90.0, 20.0])
    proposed["job"] = ["cook", "cook", "pilot", "cook"]
    scores = score(proposed, POOR[:1], factual_index=[0] * 4)
    same(scores["validity"], 0.75)
    same(scores["l0"], 4 / 3)
    same(scores["l1"], (0.4 + 0.5 + 1.8) / 3)
    same(scores["diversity"], (0.1 + 1.4 + 1.3) / 3)
    same(scores["count_diversity"], (1 + 2 + 2) / 4 / 3)


def as_dice(frames, factuals=POOR):
    """The attributes that DiCE 0.12 returns. The benchmark runs the real thing."""
    examples = [
        SimpleNamespace(
            test_instance_df=factuals.iloc[[i]].astype({"income": "float32"}).assign(label=0),
            final_cfs_df=None if frame is None else frame.assign(income=999.0),
            final_cfs_df_sparse=frame,
            posthoc_sparsity_param=0.1,
        )
        for i, frame in enumerate(frames)
    ]
    return SimpleNamespace(cf_examples_list=examples)


def test_dice_output_is_taken_as_it_comes():
    two = RICH.iloc[[2, 2]].assign(income=[60, 80], label=1, owner="True").astype(object)
    scores = score(as_dice([None, RICH[:0], two.iloc[:, ::-1]]))
    same(scores["success_rate"], [0, 0, 1])
    same(scores["l1"], [np.nan, np.nan, 0.4])
    same(scores["diversity"], [np.nan, np.nan, 0.2])


def test_dice_output_for_other_rows_is_refused():
    with pytest.raises(ValueError, match="other rows than factuals"):
        score(as_dice([None] * 3), POOR[::-1])
    with pytest.raises(ValueError, match="made for 3 factuals"):
        score(as_dice([None] * 3), POOR[:2])
