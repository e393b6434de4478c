"""A point in the search: a batch size and the strength of each lever in use."""

from __future__ import annotations

from dataclasses import dataclass

OFF = -1


@dataclass(frozen=True)
class Plan:
    batch: int
    grades: frozenset[tuple[str, int]] = frozenset()  # lever, index into its options

    @property
    def levers(self) -> frozenset[str]:
        return frozenset(lever for lever, _ in self.grades)

    def grade(self, lever: str) -> int:
        return dict(self.grades).get(lever, OFF)

    def using(self, lever: str, grade: int) -> Plan:
        others = self.without(lever)
        return others if grade == OFF else Plan(self.batch, others.grades | {(lever, grade)})

    def without(self, *levers: str) -> Plan:
        return Plan(self.batch, frozenset(pair for pair in self.grades if pair[0] not in levers))

    def at(self, batch: int) -> Plan:
        return Plan(batch, self.grades)

    def is_milder_than(self, other: Plan) -> bool:
        """Whether `other` does all that this plan does, and more."""
        within = all(grade <= other.grade(lever) for lever, grade in self.grades)
        return within and self.batch >= other.batch and self != other
