from types import SimpleNamespace

import pytest

from xai_metrics import roar
from xai_metrics.attribution import paper_explainers


def test_the_published_table_is_the_one_in_the_notes(shared):
    lines = (shared / "families" / "roar.md").read_text().splitlines()
    for title, name in (
        ("ImageNet", "imagenet"),
        ("Birdsnap", "birdsnap"),
        ("Food-101", "food101"),
    ):
        rows = [line.strip("| ").split(" | ") for line in lines if line.startswith(f"| {title} |")]
        expected = {row[1].replace("Random", "random"): row[2:] for row in rows if len(row) == 12}
        assert set(expected) == {"random", *paper_explainers()}
        kept, removed = (
            roar.published(name, keep=k).query("0 < fraction < 1") for k in (True, False)
        )
        for method, cells in expected.items():
            ours = [
                a for part in (kept, removed) for a in part[part["method"] == method]["accuracy"]
            ]
            assert ours == pytest.approx([float(cell) / 100 for cell in cells])


def test_the_paper_agrees_with_itself():
    runs = roar.published("imagenet").assign(repeat=0)
    table = roar.beside_published(roar.Curves("ROAR", runs, 50_000, 0.001, [0] * 14), "imagenet")
    winners = "SG-SQ-GRAD, SG-SQ-IG, SG-SQ-GB, VAR-GRAD, VAR-IG, VAR-GB"
    assert f"in the paper: {winners}; here: {winners}." in table.notes[1]
    assert table.notes[2].endswith("1.00.")


@pytest.mark.parametrize(
    ("name", "n", "batch", "lr", "steps"),
    [
        ("imagenet", 1_281_167, 4096, 1.6, 32_000),
        ("birdsnap", 47_386, 256, 1, 20_000),
        ("food101", 75_750, 256, 0.7, 20_000),
    ],
)
def test_the_resnet_recipe_has_the_papers_settings(name, n, batch, lr, steps):
    recipe = roar.resnet50_recipe(SimpleNamespace(train=range(n), classes=range(9)), name)
    assert (recipe.batch_size, recipe.lr, recipe.max_steps) == (batch, pytest.approx(lr), steps)
    assert recipe.epochs * n / batch >= steps
    rates = [recipe.schedule(epoch) for epoch in (2.5, 10, 31, 61, 81)]
    assert rates == pytest.approx([0.5, 1, 0.1, 0.01, 0.001])
