"""A size that all the samples of a route shared may change later: with the next sentence, say.

Turns then fork off the route. It is given up, and some of its samples, the *elders*, join new
ones for a route with one more free size. A recurrence's turns may also make other calls from some
place on, and then the route is made to end there.
"""

from __future__ import annotations

from collections import Counter, deque
from typing import TYPE_CHECKING

from ..paths.families import MOST_FREE, Family
from ..paths.trie import Place
from .lines import Sizes

if TYPE_CHECKING:
    from .route import Route

IN_A_ROW = 3  # turns that fork at one place, as one alone may be a short last batch
BRANCHING = 8  # turns of a recurrence that go another way at one place, as when they take a guess
ELDERS = 2  # of each route that is given up


def choices_of_samples(family: Family) -> list[list[Place]]:
    """Its latest members with all its elders, and then with fewer."""
    starts = range(0, len(family.elders) or 1, ELDERS)
    return [[*family.elders[start:], *family.ends] for start in starts]


class Forks:
    is_reached = False  # whether a turn has come to the first gate since the last `note_member`

    def __init__(self, route: Route) -> None:
        self.route, self.places = route, deque[Place | None](maxlen=IN_A_ROW)
        self.left = Counter[Place]()

    def is_branch(self, place: Place, sizes: Sizes) -> bool:
        """Count a turn that has ended there, and say whether that has now become usual."""
        if place is self.route.end or place is not place.last_call():
            return False
        self.left[place] += len(sizes) == len(self.route.sizes[0])
        return self.left[place] == BRANCHING and self.route.family.route is self.route

    def note(self, place: Place | None) -> None:
        """A turn has had other sizes at this place, or before the first gate."""
        family = self.route.family
        self.places.append(place)
        has_room = len(family.elders) < ELDERS * (MOST_FREE - 1)
        if self.places.count(place) == IN_A_ROW and family.route is self.route and has_room:
            family.elders += family.ends[-ELDERS:]
            self.route.give_way()

    def note_member(self) -> None:
        """A new one of the family has gone through the trie."""
        if self.is_reached:
            self.places.clear()
        self.is_reached = False
        self.note(None)
