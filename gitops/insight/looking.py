"""Looks at every cluster. A source that does not load must not leave anyone blind, so then the records will do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from gitops.engine import Cycle
from gitops.errors import InputError, Problem
from gitops.fleet.run import Fleet
from gitops.insight.picture import Picture, take_picture
from gitops.project import provenance
from gitops.project.books import Books
from gitops.reconcile.desired import Desired
from gitops.reconcile.graph import Graph
from gitops.reconcile.instance import left_behind
from gitops.reconcile.status import Standing

T = TypeVar("T")


@dataclass(frozen=True)
class Album:
    pictures: Sequence[Picture]
    problems: Sequence[Problem] = ()  # Why the source, or some cluster, is not in it.
    unreached: Sequence[Standing] = ()


def survey(fleet: Fleet, look: Callable[[Cycle, Books, Desired], T]) -> tuple[list[T], list[Problem], list[Standing]]:
    def with_source(cycle: Cycle) -> T:
        books = Books(cycle.destination, cycle.project.options.adopt, to_save=False)
        return look(cycle, books, cycle.expand(books, is_applying=False))

    def without(cycle: Cycle) -> T:
        books = Books(cycle.destination, cycle.project.options.adopt, to_save=False)
        origin = provenance.origin_of(cycle.project, cycle.destination.state_file, None)
        instances = [
            replace(left_behind(one, origin), state="suspended", is_removed=False)
            for one in books.records.by_instance.values()
        ]
        return look(cycle, books, Desired(instances, Graph({}, {}), cycle.target.kinds()))

    try:
        seen, problems = fleet.survey(with_source)
    except InputError as error:
        fleet = Fleet(replace(fleet.home, destroying=True), fleet.roster)
        seen, problems = fleet.survey(without)
        problems = [*error.problems, *problems]
    return [one for _, one in seen], problems, [] if fleet.is_alone else fleet.board.unreached


def album_of(fleet: Fleet, with_all_children: bool) -> Album:
    return Album(*survey(fleet, lambda cycle, books, desired: picture_of(cycle, books, desired, with_all_children)))


def picture_of(cycle: Cycle, books: Books, desired: Desired, with_all_children: bool) -> Picture:
    policy = cycle.policy if cycle.is_watching else replace(cycle.policy, waiting={})
    return take_picture(cycle, cycle.plan(desired, books, policy), books.steering, with_all_children)
