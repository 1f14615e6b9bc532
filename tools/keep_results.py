"""Copy a replication's results to results/FAMILY.json, from which the site is built.

Figures may show data whose terms forbid copies, so by default only those of curves are kept.
"""

import argparse
from pathlib import Path

import xai_metrics as xm
from xai_metrics.core.collection import Picture

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="DIR/FAMILY of a run of xai-metrics replicate")
parser.add_argument("--pictures", action="store_true", help="keep all figures, not only curves")
parser.add_argument("--commit", required=True, help="the commit of the code that ran")
arguments = parser.parse_args()

results = xm.load(arguments.folder / "results.json")
kept = {
    title: result
    for title, result in results.items()
    if arguments.pictures or not isinstance(result, Picture) or title.endswith(": curves")
}
target = Path(__file__).parent.parent / "results" / f"{arguments.folder.name}.json"
print(xm.Collection(kept, record=results.record | {"commit": arguments.commit}).save(target))
