"""Chooses which of the queued frames a component gets next. Every method needs the pipeline's lock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Generic, Literal, Protocol, TypeAlias, TypeVar

from yarpgpu.flow.engine.ring import Queue, Ticket

Join: TypeAlias = Literal["sequence", "timestamp", "nearest", "latest"]
BY_TIME = ("timestamp", "nearest")


class _Inlet(Queue, Protocol):
    capacity: int
    ended: bool


_Link = TypeVar("_Link", bound=_Inlet)


class Matching(Generic[_Link]):
    """One frame from each input, with equal keys. A frame that can have no partner is dropped."""

    def __init__(self, links: Sequence[_Link], key: Callable[[Ticket], float], tolerance: float) -> None:
        self._links = links
        self._key = key
        self._tolerance = tolerance

    def take(self) -> list[Ticket] | None:
        links = self._links
        if len(links) == 1:
            return [links[0].get()] if links[0].frames else None
        while all(link.frames for link in links):
            keys = [self._key(link.frames[0]) for link in links]
            if max(keys) - min(keys) <= self._tolerance:
                return [link.get() for link in links]
            behind = links[keys.index(min(keys))]
            behind.drop(behind.frames[0])
        return None

    def missing(self) -> list[_Link]:
        """The inputs that have no frame yet."""
        return [link for link in self._links if not link.frames]

    def used_up(self) -> Sequence[_Link]:
        """The inputs whose frames serve only one call."""
        return self._links

    def close(self) -> None:
        pass


class Nearest(Matching[_Link]):
    """Like Matching, but an earlier frame gives way if the one after it is nearer to the others."""

    def take(self) -> list[Ticket] | None:
        while not self.missing():
            if not (passed := next(filter(self._is_passed, self._links), None)):
                return [link.get() for link in self._links]
            passed.drop(passed.frames[0])
        return None

    def missing(self) -> list[_Link]:
        """The inputs that have no frame yet, or else those whose next frame may still be nearer."""
        if (empty := super().missing()) or any(map(self._is_passed, self._links)):
            return empty
        waiting = (link for link in self._links if len(link.frames) == 1 < link.capacity and not link.ended)
        return [link for link in waiting if self._distance(link.frames[0])]

    def _distance(self, frame: Ticket) -> float:
        return abs(max(self._key(link.frames[0]) for link in self._links) - self._key(frame))

    def _is_passed(self, link: _Link) -> bool:
        distance = self._distance(link.frames[0])
        is_beaten = len(link.frames) > 1 and self._distance(link.frames[1]) < distance
        return is_beaten or distance > self._tolerance


class Latest(Generic[_Link]):
    """Each frame of the first input, with the newest of every other, which may serve many times."""

    def __init__(self, links: Sequence[_Link]) -> None:
        self._first, *self._others = links
        self._newest: dict[_Link, Ticket] = {}

    def take(self) -> list[Ticket] | None:
        for link in self._others:
            while len(link.frames) > 1:
                link.drop(link.frames[0])
            if link.frames:
                if link in self._newest:
                    self._newest[link].release()
                self._newest[link] = link.get()
        if self.missing():
            return None
        return [self._first.get(), *(self._newest[link].share() for link in self._others)]

    def missing(self) -> list[_Link]:
        never_seen = [link for link in self._others if link not in self._newest and not link.frames]
        return never_seen + [self._first] * (not self._first.frames)

    def used_up(self) -> Sequence[_Link]:
        return (self._first,)

    def close(self) -> None:
        while self._newest:
            self._newest.popitem()[1].release()


def make_join(join: Join, links: Sequence[_Link], tolerance: float) -> Matching[_Link] | Latest[_Link]:
    if join == "latest" and len(links) > 1:
        return Latest(links)
    return (Nearest if join == "nearest" else Matching)(links, key_of(join), tolerance)


def key_of(join: Join) -> Callable[[Ticket], float]:
    return attrgetter("timestamp" if join in BY_TIME else "sequence")
