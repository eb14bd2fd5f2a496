"""Moves messages along one link many at a time, for events so small that a frame's usual path is the cost.

Counts, order, stamps and waiting are as if each had been sent alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice, repeat
from time import perf_counter, time
from typing import Any

from yarpgpu.base.meter import active_meter
from yarpgpu.flow.engine.frame import Frame, ticket_of
from yarpgpu.flow.engine.graph import Link, Node, Outlet
from yarpgpu.flow.engine.ring import Ticket
from yarpgpu.flow.engine.waiting import Aborted
from yarpgpu.flow.parts.ports import Item

_LONGEST = 1024
"""A longer burst saves nothing more."""


def pour(outlet: Outlet, items: Iterator[Any], *, is_list: bool) -> bool:
    """Send a source's messages until it must end. If its links do not suit, only return False."""
    node, link = outlet.node, _plain_link(outlet)
    if link is None or link.receiver.is_guest:
        return False
    if not is_list:  # The next message may be long in coming.
        _pour_each(link, items)
    while is_list and node.ending_since is None and (burst := list(islice(items, link.capacity))):
        if any(issubclass(kind, Item) for kind in set(map(type, burst))):
            _pour_each(link, burst)
        else:
            _pour_all(link, burst)
    return True


def _pour_all(link: Link, burst: Sequence[Any]) -> None:
    node, outlet, none = link.sender, link.outlet, repeat(None)
    with node.lock:
        node.check_running()
        while link.frames:
            node.sleep(link)
        stamps = count(outlet.count), repeat(time()), none, repeat(now := perf_counter())
        first, *rest = map(Ticket, repeat(link.receiver), none, burst, *stamps)
        link.put(first)
        link.frames += rest
        link.sent += len(rest)
        if link.closed:
            link.close()
    outlet.count += len(burst)
    node.tally.count_many(len(burst), now, now, now)


def _pour_each(link: Link, items: Iterable[Any]) -> None:
    node, outlet = link.sender, link.outlet
    receiver, frames, lock, tally = link.receiver, link.frames, node.lock, node.tally
    for item in items:
        if not tally.frames or isinstance(item, Item):
            data, timestamp, meta = item if isinstance(item, Item) else Item(item)
            outlet.send(data, timestamp, meta, None)
        else:
            ticket = Ticket(receiver, None, item, outlet.count, time(), None, now := perf_counter())
            outlet.count += 1
            with lock:
                if frames and len(frames) < link.capacity and receiver.waiting is None:
                    frames.append(ticket)
                    link.sent += 1
                else:
                    _put(link, ticket)
            tally.frames += 1
            tally.last = now
        if node.ending_since is not None:
            break


def gather(node: Node, first: Frame) -> list[Ticket]:
    """A message that a node has been given, and all that wait behind it. The tickets are the caller's."""
    tickets, control = [ticket_of(first).share()], node.control
    if not (control.faults.drops or control.trace):
        with node.lock:
            link = node.links[0]
            if more := len(link.frames):
                tickets += link.frames
                link.frames.clear()
                link.delivered += more
                if link.sender.waiting is link:
                    link.sender.wake()
        if more:
            node.cause = tickets[-1]
            node.tally.count_many(more, tickets[1].born, tickets[-1].born, perf_counter())
    return tickets


def ask_for(node: Node, messages: int) -> None:
    """Let so many messages wait for the next `gather`, unless the user has chosen the link's capacity."""
    if (link := node.links[0]).is_tight:
        with node.lock:
            link.capacity = link.limit = max(link.sender.settings.slots, min(messages, _LONGEST))


def scatter(outlet: Outlet, tickets: Sequence[Ticket]) -> None:
    """Send tickets from `gather`, whose data the caller has replaced."""
    link = _plain_link(outlet)
    if link is None or (link.receiver.is_guest and link.receiver.outlets):
        for ticket in tickets:
            outlet.send(ticket.data, None, None, Frame(ticket))
    elif link.receiver.is_guest:
        outlet.count += len(tickets)
        _run_sink(link, tickets)
    else:
        with outlet.node.lock:
            for ticket in tickets:
                outlet.count += 1
                ticket.owner, outlet.node.cause = link.receiver, ticket
                _put(link, ticket)


def _run_sink(link: Link, tickets: Sequence[Ticket]) -> None:
    sink, done = link.receiver, 0
    with sink.lock:
        link.sender.check_running()
        sink.waiting = None
    process, outer = sink.component.process, active_meter.set(sink.meter)
    try:
        for ticket in tickets:
            if sink.ending_since is not None:
                break
            sink.cause = ticket
            done += 1
            process(Frame(ticket))
            if not ticket.held:
                ticket.released, ticket.data = True, None
    except BaseException as error:
        sink.control.fail(error, sink)
        raise Aborted from None
    finally:
        active_meter.reset(outer)
        with sink.lock:
            sink.waiting = None if sink.done else sink
            link.sent += len(tickets)
            link.delivered += done
            link.dropped += len(tickets) - done
    if done:
        sink.tally.count_many(done, tickets[0].born, tickets[done - 1].born, perf_counter())
    sink.catch_up()


def _plain_link(outlet: Outlet) -> Link | None:
    return outlet.only_link if outlet.carries_messages and not outlet.node.control.trace else None


def _put(link: Link, ticket: Ticket) -> None:
    link.sender.check_running()
    while len(link.frames) >= link.limit:
        link.sender.sleep(link)
    link.put(ticket)
