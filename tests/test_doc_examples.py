"""The examples that the notebook runner leaves out: commands, and the pretrained model."""

import re
import shlex
from pathlib import Path

import pytest
from fastcore.nbio import read_nb

from xai_metrics import data, eraser
from xai_metrics.cli.main import _parser
from xai_metrics.cli.parameters import FAMILIES, resolve

NBS = Path(__file__).parent.parent / "nbs"


def test_every_command_has_known_parameters_of_the_right_types():
    texts = [path.read_text(encoding="utf-8") for path in NBS.glob("guides/*.qmd")]
    for path in NBS.glob("*/*.ipynb"):
        texts += [cell.source for cell in read_nb(path).cells if cell.cell_type == "markdown"]
    commands = re.findall(
        r"xai-metrics (replicate \w[^`\n]*)", "\n".join(texts).replace("\\\n", "")
    )
    assert len(commands) >= 10
    for command in commands:
        given = _parser().parse_args(shlex.split(command))
        resolve(given.families or [*FAMILIES], given.profile, dict(given.overrides))


@pytest.mark.hub
def test_the_pretrained_example_on_a_few_sentences(shared, monkeypatch):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

    cells = [cell.source for cell in read_nb(NBS / "eraser/text.ipynb").cells]
    code = "\n".join(source for source in cells if "#| notest" in source)
    name = re.search(r'name = "(.+)"', code)[1]
    try:
        (
            AutoTokenizer.from_pretrained(name),
            AutoModelForSequenceClassification.from_pretrained(name),
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    few = data.load_rationales("sst", data_dir=shared / "data")[:4]
    monkeypatch.setattr(data, "load_rationales", lambda name: few)
    exec(code, names := {"data": data, "eraser": eraser})
    assert names["faithful"]["comprehensiveness_gain"].value > 0
    assert names["plausible"]["token_f1"].n == 4
    wrapped = pipeline("text-classification", names["model"], tokenizer=name)
    (first,) = eraser.explain_words(wrapped, few["words"][:1])
    assert first == pytest.approx(names["attributions"][0], abs=1e-4)
