"""The replication on a user's own file and model, through the command line."""

import subprocess
import sys

import numpy as np
import pandas as pd

import xai_metrics as xm
from xai_metrics.cli.main import main

MODEL = """
def lender(x, y):
    return lambda rows: (rows["Income"] > 3000) & (rows["sex"] == "männlich")
"""


def test_own_table_and_model(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Sex": rng.choice(["männlich", "weiblich"], 400),
            "Income": rng.normal(3000, 500, 400).round(2),
            "Repaid": rng.choice(["ja", "nein"], 400),
        }
    )
    text = "Kredite\n\n" + table.to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "loans.csv").write_bytes(text.encode("cp1252"))
    (tmp_path / "bank.py").write_text(MODEL, encoding="utf-8")
    parameters = {"data": "loans.csv", "target": "repaid", "attr": "sex", "model": "bank:lender"}
    parameters |= {"positive": "ja", "test_share": "1"}
    command = [sys.executable, "-c", "from xai_metrics.cli.main import main; main()"]
    command += ["replicate", "feat", "--out", "out"]
    command += [word for pair in parameters.items() for word in ("-p", *pair)]
    subprocess.run(command, cwd=tmp_path, check=True)

    results = xm.load(tmp_path / "out" / "feat" / "results.json")
    found = results["repaid, pr, bank:lender"]
    rich = (table["Income"] > 3000).groupby(table["Sex"]).mean()
    assert found.verdict == results._headline().verdict == "fail"
    np.testing.assert_allclose(found.to_frame()["flip_share"], rich)
    np.testing.assert_allclose(found.to_frame()["observed"], [rich["männlich"], 0])
    assert any("cp1252" in line for line in results.summary())


def test_an_identifier_is_refused_until_it_is_ignored(tmp_path, capsys):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(2, size=100) for name in ("sex", "owner", "repaid")}
    pd.DataFrame({"loan_id": range(100), **columns}).to_csv(tmp_path / "t.csv", index=False)
    command = ["replicate", "feat", "--out", str(tmp_path), "-p", "data", str(tmp_path / "t.csv")]
    command += ["-p", "target", "repaid", "-p", "attr", "sex"]
    assert main(command) == 1
    assert "add -p ignore loan_id" in capsys.readouterr().err
    assert main([*command, "-p", "ignore", "loan_id"]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8").partition("</table>")[0]
    assert "Fails are expected" in page and 'class="verdict' not in page
