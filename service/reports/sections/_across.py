"""How methods rank over several datasets."""

from collections.abc import Iterator
from functools import partial

from gpq.service.reports._document import (
    Answer,
    Block,
    Figure,
    Note,
    Table,
    counted,
    number,
    p_value,
)
from gpq.service.reports.figures._ranks import draw_critical_difference
from gpq.service.reports.statistics._across import Across


def across_blocks(across: Across, is_pooled: bool = False) -> Iterator[Block]:
    names, n_datasets = list(across.mean_ranks), len(across.datasets)
    text = f"{names[0]} has the best mean rank over {counted(n_datasets, 'dataset')}."
    if across.mean_ranks[names[0]] == across.mean_ranks[names[1]]:
        text = f"No method has the best mean rank alone, over {counted(n_datasets, 'dataset')}."
    if across.friedman_p is not None:
        text += (
            f" Friedman's test that all rank alike: p {p_value(across.friedman_p, relation=True)}."
        )
    if n_datasets < across.datasets_needed:
        text += (
            " Too few datasets for any pair to differ significantly: that takes at least "
            f"{across.datasets_needed}."
        )
    elif not any(across.differ(a, b) for a, b in across.pairs):
        text += " No two methods are shown to differ across them."
    yield Answer(text)
    score = f"{'pooled or median' if is_pooled else 'median'} test {across.score}"
    yield Note(f"On each dataset, all methods are ranked by their {score}.")
    rows = [
        [
            name,
            number(across.mean_ranks[name], 2),
            ", ".join(other for other in names[place + 1 :] if across.differ(name, other)) or "-",
        ]
        for place, name in enumerate(names)
    ]
    yield Table(["method", "mean rank", "differs from (signed-rank test)"], rows, "<><")
    caption = f"Mean rank by {score}; a bar joins methods not shown to differ"
    yield Figure(f"ranks {across.score}", caption, partial(draw_critical_difference, across))
