"""RFC 9162's roots and inclusion proofs, from the stored hashes of complete subtrees."""

import hashlib
from collections.abc import Callable, Iterable, Iterator

from orchestrator.protocol.attempt import Checkpoint, node_hash

EMPTY_ROOT = hashlib.sha256().digest()
# The hash of the 2**level leaves that start at offset * 2**level.
Nodes = Callable[[int, int], bytes]


def new_nodes(nodes: Nodes, position: int, leaf: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The subtrees that one more leaf completes, as (level, offset, hash)."""
    level, found = 0, leaf
    yield level, position, found
    while position & 1:
        found = node_hash(nodes(level, position - 1), found)
        level, position = level + 1, position >> 1
        yield level, position, found


def nodes_over(leaves: Iterable[bytes]) -> Nodes:
    levels = [list(leaves)]
    while len(below := levels[-1]) > 1:
        levels.append(list(map(node_hash, below[::2], below[1::2])))
    return lambda level, offset: levels[level][offset]


def root(nodes: Nodes, size: int) -> bytes:
    return _subtree(nodes, 0, size) if size else EMPTY_ROOT


def inclusion_proof(nodes: Nodes, position: int, size: int) -> list[bytes]:
    """Section 2.1.3.1."""
    path, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        if position < middle:
            path.append(_subtree(nodes, middle, end))
            end = middle
        else:
            path.append(_subtree(nodes, start, middle))
            start = middle
    return path[::-1]


def starts_with(nodes: Nodes, size: int, earlier: Checkpoint) -> bool:
    """Whoever asks holds the whole tree, so it needs no consistency proof."""
    return earlier.size <= size and root(nodes, earlier.size).hex() == earlier.root


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _subtree(nodes: Nodes, start: int, end: int) -> bytes:
    if (width := end - start).bit_count() == 1:
        return nodes(width.bit_length() - 1, start // width)
    middle = _split(start, end)
    return node_hash(_subtree(nodes, start, middle), _subtree(nodes, middle, end))
