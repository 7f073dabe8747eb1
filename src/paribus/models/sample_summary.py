"""What summaries and tables show of a sample."""

from collections.abc import Mapping
from dataclasses import dataclass

from paribus.design.sample.sample import Sample


@dataclass(frozen=True, slots=True)
class SampleSummary:
    """Counts and labels, without rows. The text of an option that was not given is empty.

    Attributes
    ----------
    n, row_count : int
        The number of observations, and of the rows that `counts` repeats.
    dropped, missing : mapping of str to int
        As in `Fit`.
    subgroup : str
        The level of `by`.
    common_formulas : tuple of str
        The other formulas of a common sample.
    variable_labels : mapping
        The data file's label for each name that the model reads.
    """

    n: int
    row_count: int
    dropped: Mapping[str, int]
    missing: Mapping[str, int]
    weights: str
    counts: str
    where: str
    subgroup: str
    common_formulas: tuple[str, ...]
    variable_labels: Mapping[str, str]

    @property
    def condition_text(self) -> str:
        return ", ".join(filter(None, [self.where, self.subgroup]))


def summarize_sample(sample: Sample) -> SampleSummary:
    specification, file_labels = sample.specification, sample.metadata.variable_labels
    names = specification.list_columns(sample.source) if file_labels else ()
    columns = {name: sample.source.find(name) or name for name in names}
    return SampleSummary(
        sample.n,
        sample.statistics.row_count,
        sample.dropped,
        sample.statistics.missing,
        specification.weights.label if specification.weights else "",
        specification.counts.label if specification.counts else "",
        "" if specification.where is None else getattr(specification.where, "text", None) or str(specification.where),
        specification.subgroup.label if specification.subgroup else "",
        specification.common_formulas,
        {name: file_labels[column] for name, column in columns.items() if file_labels.get(column)},
    )
