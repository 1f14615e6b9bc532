"""Entries for the site's search, so that the word a reader arrives with finds its page first."""

import json
import re
from pathlib import Path

import api

from xai_metrics.core.glossary import GLOSSARY

# A page, what it offers, and the words that should find it.
ARRIVALS = [
    (
        "guides/credit_model.html",
        "Walkthrough: test a boosted model's SHAP values, then its fairness and recourse.",
        "SHAP, SHAP values, Shapley values, TreeSHAP, LIME, feature importance, LightGBM, XGBoost, "
        "credit model, reason codes, tabular",
    ),
    (
        "guides/heat_maps.html",
        "Walkthrough: from a ResNet's Grad-CAM maps to a table for a paper.",
        "Grad-CAM, GradCAM, heat map, heatmap, saliency map, integrated gradients, Captum, ResNet",
    ),
    (
        "guides/language_model.html",
        "Walkthrough: which source caused a language model's answer?",
        "language model, LLM, RAG, context attribution, ContextCite, citation",
    ),
    (
        "guides/wrong_labels.html",
        "Walkthrough: find the wrong labels in a training set.",
        "wrong labels, label noise, noisy labels, mislabeled, self-influence, data cleaning",
    ),
    (
        "feat/index.html",
        "`feat.disparity` tests decisions against groups, and `feat.audit` tests a model.",
        "four-fifths, four fifths, 80% rule, disparate impact, fairness, fairness csv, bias, "
        "demographic parity, equalised odds, equalized odds, equal opportunity, fairlearn",
    ),
    (
        "guides/sign_off.html",
        "`xai-metrics validate` takes a table and a model to a report and an exit code.",
        "sign-off, validate, model validation, model risk",
    ),
    (
        "eraser/index.html",
        "`eraser.faithfulness` removes the top features, and watches the prediction.",
        "ERASER, comprehensiveness, sufficiency, AOPC, rationales",
    ),
    (
        "attribution/removal.html",
        "Remove features in order.",
        "deletion, insertion, pixel flipping",
    ),
    ("attribution/sanity.html", "Does a map depend on the model?", "sanity checks, MPRT"),
    ("roar/index.html", "Remove features, then retrain.", "ROAR, ROAD, KAR, remove and retrain"),
    (
        "tda/index.html",
        "Which training rows caused a prediction?",
        "training data attribution, influence functions, data attribution",
    ),
    ("tda/valuation.html", "One value for each training row.", "data valuation, data Shapley"),
    (
        "counterfactual/index.html",
        "`counterfactual.evaluate` gives CARLA's scores.",
        "counterfactual, counterfactuals, recourse, DiCE, validity, proximity, sparsity",
    ),
    ("attribution/peers.html", "Each difference from Quantus.", "Quantus"),
    ("eraser/peers.html", "Each difference from PyHealth.", "PyHealth"),
    ("tda/peers.html", "Each difference from quanda and dattri.", "quanda, dattri"),
    ("counterfactual/peers.html", "Each difference from CARLA.", "CARLA"),
    ("feat/peers.html", "Each difference from VerifyML.", "VerifyML"),
    ("index.html#install", "Install the package from a checkout.", "install, pip"),
]
# Scores that have no function of their own name.
SCORES = {
    "attribution/overlap.html": """feature_agreement rank_agreement sign_agreement
        signed_rank_agreement rank_correlation pairwise_rank_agreement""",
    "eraser/agreement.html": "token_f1 iou_f1 average_precision auprc",
    "counterfactual/index.html": """success_rate l0 l1 l2_squared linf constraint_violation
        redundancy ynn diversity""",
    "counterfactual/survival.html": "survives_noise survives_retraining",
}


def leads() -> dict[str, tuple[str, str]]:
    """For each word, its page and a sentence. A metric leads to its formula, not the API."""
    found = {}
    for package, name, value in api.entries():
        if api.public.is_ours(value) and name not in found:
            page = f"api/{api.address(package, name)}"
            if name in GLOSSARY and package != "feat":
                page = f"{api.notebook(value)}#def-{name}"
            text = api.public.read_help(value).text.split("\n\n")[0]
            found[name] = re.sub(r"\.(qmd|ipynb)", ".html", page), text
    for page, names in SCORES.items():
        found |= {name: (page, GLOSSARY[name]) for name in names.split()}
    for page, text, words in ARRIVALS:
        for word in words.split(", "):
            found.pop(word.lower(), None)  # the search ignores case, so ROAR would lose to `roar`
        found |= dict.fromkeys(words.split(", "), (page, text))
    return found


def extend(index: Path) -> None:
    """Quarto ranks an entry first if both its title and its section equal the query."""
    entries = json.loads(index.read_bytes())
    for word, (page, text) in leads().items():
        for spelling in dict.fromkeys([word, word.replace("_", " ")]):
            entry = {"title": spelling, "section": spelling, "text": text.replace("`", "")}
            entries.append(entry | {"objectID": f"{page} {spelling}", "href": page})
    index.write_text(json.dumps(entries), encoding="utf-8")
