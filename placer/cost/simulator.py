"""Discrete-event simulation of combine: store and forward, first come first served per directed link."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.compiled import int64, kernel, step
from .batches import Batches
from .prices import Prices
from .traffic import find_senders, meeting_nodes

_FREE = -1
_GOLDEN = 0.618034


class _Events(NamedTuple):
    """Pending events, in one ring buffer per delay.

    Events with the same delay fall due in the order in which they were made, so no heap is needed.
    Queue 0 holds arrivals after the hop latency; each other holds ends of transfers at one bandwidth.
    """

    delay_us: Floats  # [queues]
    due_us: Floats  # [queues, capacity], where capacity is a power of two
    message: Ints  # [queues, capacity]
    front: Ints  # [queues]
    back: Ints  # [queues]


class _Links(NamedTuple):
    next_link: Ints  # [destination nodes, vertices]
    head: Ints  # [links]
    queue: Ints  # [links], the event queue of the link's bandwidth
    last_in_line: Ints  # [links], a message, or _FREE


class _Messages(NamedTuple):
    token: Ints  # [capacity]
    vertex: Ints  # [capacity], where it is, or will be after its current link
    link: Ints  # [capacity], the link that it is crossing or waiting for
    behind: Ints  # [capacity], the next message in line for that link
    awaited: Ints  # [batch, vertices], partial results that a vertex needs before it passes a token on


def simulate_us(holds: Bools, leaders: Ints, batches: Batches, prices: Prices) -> Floats:
    """Dispatch plus combine, [batches]. Dispatch is priced as combine's mirror image."""
    meeting = meeting_nodes(leaders, batches, prices)
    combine = last_arrival_us(holds, batches.experts, meeting, prices, prices.combine_us)
    if prices.dispatch_us == prices.combine_us:
        return 2 * combine
    return combine + last_arrival_us(holds, batches.experts, meeting, prices, prices.dispatch_us)


def last_arrival_us(holds: Bools, experts: Ints, meeting: Ints, prices: Prices, message_us: float) -> Floats:
    """When each batch's last partial result reaches its token's meeting node, [batches].

    `holds` is [experts, nodes], `experts` [batches, batch, top_k] and `meeting` [batches, batch].
    """
    network, (_, batch, top_k) = prices.network, experts.shape
    most_messages = batch * min(network.num_nodes, top_k * int(holds.sum(axis=1).max()))
    capacity = 1 << most_messages.bit_length()
    slowdowns, speed_class = np.unique(network.slowdown, return_inverse=True)
    delays = np.append(prices.latency_us, slowdowns * message_us)
    ring, ends = (len(delays), capacity), np.zeros((2, len(delays)), np.int64)
    merge = prices.reduction == "tree"
    awaited = np.zeros((batch if merge else 0, network.next_link.shape[1]), np.int16)
    token, vertex, link, behind = np.empty((4, capacity), np.int32)
    finish_us = np.zeros(len(meeting))
    if merge:
        # A batch lists its tokens home by home. Sent in that order, they would use a few links at a time.
        scattered = np.argsort(np.arange(batch) * _GOLDEN % 1)
        experts, meeting = experts.take(scattered, axis=1), meeting.take(scattered, axis=1)
    _simulate(
        holds, experts, meeting, merge, np.zeros((batch, network.num_nodes), bool),
        _Events(delays, np.empty(ring), np.empty(ring, np.int32), ends[0], ends[1]),
        _Links(network.next_link, network.head, speed_class + 1, np.full(network.num_links, _FREE)),
        _Messages(token, vertex, link, behind, awaited), finish_us,
    )  # fmt: skip
    return finish_us


@step
def _schedule(events: _Events, queue: int, message: int, now_us: float) -> None:
    slot = events.back[queue] & (events.message.shape[1] - 1)
    events.due_us[queue, slot] = now_us + events.delay_us[queue]
    events.message[queue, slot] = message
    events.back[queue] += 1


@step
def _start_messages(
    holds: Bools, experts: Ints, meeting: Ints, merge: bool, sends: Bools,
    events: _Events, links: _Links, messages: _Messages,
) -> None:  # fmt: skip
    """Let one batch's partial results arrive at their own nodes at time 0. `sends` is [batch, nodes]."""
    size, num_nodes = sends.shape
    for token in range(size):
        find_senders(holds, experts[token], sends[token])
    count = 0
    for turn in range(size):
        for node in range(num_nodes):
            # As in any all-to-all, each node starts at its own tokens, so that they do not all send to one
            # node at once. Results that are added on the way must keep step instead.
            token = turn if merge else (turn + node * size // num_nodes) % size
            goal = meeting[token]
            if sends[token, node] and node != goal:
                messages.token[count], messages.vertex[count] = token, node
                _schedule(events, int64(0), count, -events.delay_us[0])
                count += 1
                here = node
                while merge and here != goal:
                    messages.awaited[token, here] += 1
                    if messages.awaited[token, here] > 1:
                        break
                    here = links.head[links.next_link[goal, here]]


@kernel
def _simulate(
    holds: Bools, experts: Ints, meeting: Ints, merge: bool, sends: Bools,
    events: _Events, links: _Links, messages: _Messages, finish_us: Floats,
) -> None:  # fmt: skip
    wrap = events.message.shape[1] - 1
    for batch in range(len(meeting)):
        _start_messages(holds, experts[batch], meeting[batch], merge, sends, events, links, messages)
        while True:
            queue, now_us = -1, np.inf
            for candidate in range(len(events.front)):
                front = events.front[candidate]
                if front < events.back[candidate] and events.due_us[candidate, front & wrap] < now_us:
                    queue, now_us = candidate, events.due_us[candidate, front & wrap]
            if queue < 0:
                break
            finish_us[batch] = now_us
            message = int64(events.message[queue, events.front[queue] & wrap])
            events.front[queue] += 1

            if queue > 0:
                link = messages.link[message]
                if links.last_in_line[link] == message:
                    links.last_in_line[link] = _FREE
                else:
                    _schedule(events, queue, int64(messages.behind[message]), now_us)
                if events.delay_us[0] > 0:
                    _schedule(events, int64(0), message, now_us)
                    continue

            token, here = messages.token[message], messages.vertex[message]
            goal = meeting[batch, token]
            if here == goal:
                continue
            if merge:
                messages.awaited[token, here] -= 1
                if messages.awaited[token, here] > 0:
                    continue
            link = links.next_link[goal, here]
            messages.link[message], messages.vertex[message] = link, links.head[link]
            if links.last_in_line[link] == _FREE:
                _schedule(events, links.queue[link], message, now_us)
            else:
                messages.behind[links.last_in_line[link]] = message
            links.last_in_line[link] = message
