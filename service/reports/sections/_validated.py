"""What the validation of a method says about its final model."""

from collections.abc import Mapping

from gpq.service.reports._document import Block, Note, Section, Table
from gpq.service.reports.sections._estimates import interval_text, pooled_labels
from gpq.service.reports.statistics._estimates import Estimate

_TITLE = "Validated scores"
_REPEATED = (
    "They are of the method, with every step repeated on each split, and estimate how this model "
    "does on new rows."
)
_BASES = {
    "mean": f"These are mean test scores. {_REPEATED}",
    "corrected": f"These scores are corrected for optimism by the bootstrap. {_REPEATED}",
    "out-of-bag": f"These are out-of-bag scores, which are a little pessimistic. {_REPEATED}",
    "pooled": f"These scores are pooled over the groups that were left out. {_REPEATED}",
    "out-of-fold": f"These are test scores. {_REPEATED}",
    "external": "These are the scores of this very model on the external cohort.",
}


def not_validated(reason: str) -> Section:
    return Section(_TITLE, [Note(f"There are none: {reason} The training scores flatter.")])


def validated(estimates: Mapping[str, Estimate], report: str, warning: str) -> Section:
    """`report` is the command that prints it."""
    rows = [[own.metric.label, interval_text(own.metric, own)] for own in estimates.values()]
    basis = _BASES[next(iter(estimates.values())).basis]
    if pooled := pooled_labels(estimates):
        basis += f" The folds' predictions are pooled for {pooled}."
    blocks: list[Block] = [
        Table(["metric", "estimate [95% interval]"], rows, "<<"),
        Note(f"{basis} Quote them in place of the training scores. For the details: {report}"),
    ]
    return Section(_TITLE, blocks + [Note(f"Warning: {warning}")] * bool(warning))
