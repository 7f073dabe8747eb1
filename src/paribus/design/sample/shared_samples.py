"""The samples of several models. Those that have the same rows are built once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from paribus.data.sources.source import Source
from paribus.data.sources.table import LoadedTable
from paribus.design.sample.input_table import InputTable, select_columns
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_filter import INVALID_VALUE_REASONS, iter_input_columns
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample, build_sample
from paribus.design.sample.shared_passes import capture_error, map_sharing_passes
from paribus.design.sample.specification import Specification, is_stateful
from paribus.errors import ParibusError
from paribus.formula.expansion import Effect, Formula
from paribus.formula.node import Node

# The outcome of a formula that only defines a sample.
NO_OUTCOME = Node("number", 0)

# Formulas that define a common sample, each with the requirements that it adds to those before it.
type _Cover = dict[str, set[Hashable]]


@dataclass(frozen=True, eq=False, slots=True)
class SampleGroup:
    """Models with the same rows and absorbed effects.

    Attributes
    ----------
    union : Sample or ParibusError
        It reads the variables of all the models. If it is an error, that of each model too, `samples` holds it.
    samples : dict
        The sample of each model, by its index.
    """

    union: Sample | ParibusError
    samples: dict[int, Sample | ParibusError]


class SampleBuilder:
    """Builds the samples of `specifications`, which differ in their formulas alone, from one open table."""

    def __init__(self, specifications: Sequence[Specification], source: Source, table: InputTable) -> None:
        self._specifications, self._source, self._table = specifications, source, table
        self._is_streamed = not isinstance(table.table, LoadedTable)

    def build_own_samples(self) -> list[SampleGroup]:
        """Give each model the rows that it has when it is fitted alone."""
        return self._map_groups(self._build_for_effects, self._group_by_effects())

    def build_common_sample(self) -> list[SampleGroup]:
        """Give each model the rows that are complete in all, and a singleton in none."""
        union = self._build_union(range(len(self._specifications)))
        cover = _find_covering_formulas(self._specifications)
        return [self._share_sample(union, indices, cover) for indices in self._group_by_effects()]

    def _group_by_effects(self) -> list[list[int]]:
        return self._group_by(range(len(self._specifications)), lambda specification: specification.formula.effects)

    def _group_by(self, indices: Iterable[int], get_key: Callable[[Specification], Hashable]) -> list[list[int]]:
        groups: dict[Hashable, list[int]] = {}
        for index in indices:
            groups.setdefault(get_key(self._specifications[index]), []).append(index)
        return list(groups.values())

    def _map_groups(
        self, build: Callable[[list[int]], list[SampleGroup]], groups: list[list[int]]
    ) -> list[SampleGroup]:
        return list(chain.from_iterable(map_sharing_passes(build, groups, self._is_streamed)))

    def _build_for_effects(self, indices: list[int]) -> list[SampleGroup]:
        """Models have the same rows if they have the same effects, and the same variables among the incomplete ones."""
        union = self._build_union(indices)
        if len(indices) == 1:
            return [SampleGroup(union, {indices[0]: union})]
        if isinstance(union, ParibusError):
            return self._map_groups(self._build_for_effects, [[index] for index in indices])
        incomplete = frozenset(
            node
            for node in union.specification.required_variables
            if any(label in union.statistics.missing for _, label in iter_input_columns(node))
        )

        def build_group(members: list[int]) -> list[SampleGroup]:
            if incomplete.issubset(self._specifications[members[0]].required_variables):
                return [self._share_sample(union, members)]
            return self._build_for_effects(members)

        groups = self._group_by(indices, lambda specification: incomplete & set(specification.required_variables))
        return self._map_groups(build_group, groups)

    def _build_union(self, indices: Sequence[int]) -> Sample | ParibusError:
        specification = _merge_specifications([self._specifications[index] for index in indices])
        return capture_error(build_sample, specification, self._source, self._table)

    def _share_sample(
        self, union: Sample | ParibusError, indices: list[int], cover: _Cover | None = None
    ) -> SampleGroup:
        """`cover` is given for a common sample."""
        samples = (capture_error(self._derive_sample, union, self._specifications[i], cover) for i in indices)
        return SampleGroup(union, dict(zip(indices, samples)))

    def _derive_sample(self, union: Sample, specification: Specification, cover: _Cover | None) -> Sample:
        outcome, statistics = specification.formula.outcome, union.statistics
        if outcome not in statistics.initial_values and not is_stateful(outcome):
            return build_sample(specification, self._source, self._table)  # The outcome is text, which is an error.
        if cover is not None:
            own = _get_requirements(specification)
            others = (node for node in union.specification.required_variables if node not in own and node != NO_OUTCOME)
            has_drops = any(statistics.dropped[reason] for reason in (*INVALID_VALUE_REASONS, "singleton"))
            formulas = (text for text, requirements in cover.items() if has_drops and requirements - own)
            specification = replace(specification, common_variables=tuple(others), common_formulas=tuple(formulas))
        sampled = statistics.sampled_integer_values
        integers = {node: sampled[node] for node in specification.formula.variables[1:] if node in sampled}
        sample = replace(
            union, specification=specification, statistics=replace(statistics, sampled_integer_values=integers)
        )
        return _remove_unused_columns(sample) if cover is None else sample


def _get_requirements(specification: Specification) -> set[Hashable]:
    """Return the variables that must be valid on a row, and the keys in which it must not be a singleton."""
    return {*specification.required_variables, *(effect.key for effect in specification.formula.effects)}


def _find_covering_formulas(specifications: Sequence[Specification]) -> _Cover:
    """Return a few formulas that together have every requirement."""
    requirements = {item.formula.text: _get_requirements(item) for item in specifications}
    cover: _Cover = {}
    covered: set[Hashable] = set()
    for text in sorted(requirements, key=lambda text: -len(requirements[text])):
        if added := requirements[text] - covered:
            cover[text] = added
            covered |= added
    return cover


def _merge_specifications(specifications: Sequence[Specification]) -> Specification:
    """Return a specification whose formula has every variable as a term, and every effect."""
    if len(specifications) == 1:
        return specifications[0]
    formulas = [specification.formula for specification in specifications]
    terms = tuple(dict.fromkeys((variable,) for formula in formulas for variable in formula.variables))
    effects: tuple[Effect, ...] = tuple(dict.fromkeys(effect for formula in formulas for effect in formula.effects))
    offsets = dict.fromkeys(formula.offset for formula in formulas if formula.offset)
    return replace(
        specifications[0],
        formula=Formula("", NO_OUTCOME, terms, not effects, effects),
        auxiliary_variables=(*specifications[0].auxiliary_variables, *offsets),
    )


def _remove_unused_columns(sample: Sample) -> Sample:
    """Keep the values of other models' columns out of a fit, which may be pickled."""
    if not isinstance(row_source := sample.row_source, InMemoryRows):
        return sample
    specification, rows = sample.specification, row_source.rows
    columns = tuple(dict.fromkeys(specification.list_columns(sample.source)))
    chunk = select_columns(rows.chunk, columns, specification)

    def is_used(key: Iterable[Node]) -> bool:
        return all(name in chunk.columns for node in key for name, _ in iter_input_columns(node))

    groupings = {key: value for key, value in rows.groupings.items() if is_used(key)}
    return replace(
        sample,
        columns=columns,
        row_source=InMemoryRows(RowView(chunk, rows.row_index, groupings), row_source.dropped),
        cell_tables={k: replace(cells, groupings=groupings) for k, cells in sample.cell_tables.items() if is_used(k)},
        time_steps={node: sample.time_steps[node] for node in specification.lag_terms},
        fingerprint={name: checksum for name, checksum in (sample.fingerprint or {}).items() if name in columns},
    )
