"""Score real DiCE output for a pipeline on Adult. Runs in DiCE's environment."""

import json
import warnings
from importlib.metadata import version

import dice_ml
import numpy as np
from bench_counterfactual import adult

from xai_metrics import counterfactual
from xai_metrics.core.state import isolated_rng

warnings.simplefilter("ignore")
table, pipeline, refused = adult()
numbers = table.x.select_dtypes("number").columns.tolist()
data = dice_ml.Data(
    dataframe=table.x.assign(income=table.y), continuous_features=numbers, outcome_name="income"
)
mutable = [name for name in table.x if name not in table.immutable]
options = {"reference": table.x, "immutable": table.immutable, "target": 1}
report = {"version": version("dice-ml"), "runs": {}}

for method, n in {"random": 20, "genetic": 2, "kdtree": 2}.items():
    factuals = refused[:n]
    explainer = dice_ml.Dice(data, dice_ml.Model(pipeline, backend="sklearn"), method=method)
    free = {"features_to_vary": mutable} if method != "kdtree" else {}
    with isolated_rng(0):
        output = explainer.generate_counterfactuals(
            factuals, total_CFs=4, desired_class=1, posthoc_sparsity_algorithm="binary", **free
        )
    scores = counterfactual.evaluate(pipeline, factuals, output, **options)
    # The same by hand, from the frames that DiCE displays.
    returned = agreed = 0
    for i, example in enumerate(output.cf_examples_list):
        shown = example.final_cfs_df_sparse
        rows = (example.final_cfs_df if shown is None else shown)[table.x.columns]
        valid = pipeline.predict(rows) == 1
        l0 = (rows[valid].astype(table.x.dtypes) != factuals.iloc[i]).sum(axis=1).mean()
        ours = [scores["validity"].samples[i], scores["l0"].samples[i]]
        agreed += bool(np.allclose(ours, [valid.mean(), l0], equal_nan=True))
        returned += len(rows)
    means = {name: score.value for name, score in scores.items()}
    report["runs"][method] = {"factuals": n, "returned": returned, "agreed": agreed, **means}

rules = {**options, "increasing": "education-num", "ranges": {"hours-per-week": (10, 60)}}
found = counterfactual.generate(pipeline, refused[:10], method="dice", count=2, **rules)
again = counterfactual.generate(pipeline, refused[:10], method="dice", count=2, **rules)
assert found.frame.equals(again.frame), "the same seed must give the same rows"
scores = counterfactual.evaluate(pipeline, refused[:10], found, **rules)
report["generate"] = {name: score.value for name, score in scores.items()}
print(json.dumps(report))
