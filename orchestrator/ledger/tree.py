"""RFC 9162's roots and proofs, from the stored hashes of complete subtrees."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from orchestrator.protocol.merkle import EMPTY_ROOT, node_hash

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


def consistency_proof(nodes: Nodes, old_size: int, size: int) -> list[bytes]:
    """Section 2.1.4.1. It is empty if the old tree is, or if the two are one."""
    if not 0 < old_size < size:
        return []
    path, start, end = [], 0, size
    while old_size < end:
        middle = _split(start, end)
        if old_size <= middle:
            path.append(_subtree(nodes, middle, end))
            end = middle
        else:
            path.append(_subtree(nodes, start, middle))
            start = middle
    if start:
        path.append(_subtree(nodes, start, end))
    return path[::-1]


def is_consistent(
    old_size: int, old_root: bytes, size: int, new_root: bytes, proof: Sequence[bytes]
) -> bool:
    """Section 2.1.4.2."""
    if not 0 < old_size < size:
        return (
            not proof
            and 0 <= old_size <= size
            and old_root == (new_root if old_size == size else EMPTY_ROOT)
        )
    if not proof:
        return False
    path = [old_root, *proof] if old_size.bit_count() == 1 else proof
    position, last = old_size - 1, size - 1
    while position & 1:
        position, last = position >> 1, last >> 1
    old = new = path[0]
    for sibling in path[1:]:
        if last == 0:
            return False
        if position & 1 or position == last:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
            while position and not position & 1:
                position, last = position >> 1, last >> 1
        else:
            new = node_hash(new, sibling)
        position, last = position >> 1, last >> 1
    return (old, new, last) == (old_root, new_root, 0)


def extends(nodes: Nodes, size: int, old_size: int, old_root: bytes) -> bool:
    proof = consistency_proof(nodes, old_size, size)
    return is_consistent(old_size, old_root, size, root(nodes, size), proof)


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _subtree(nodes: Nodes, start: int, end: int) -> bytes:
    if (width := end - start).bit_count() == 1:
        return nodes(width.bit_length() - 1, start // width)
    middle = _split(start, end)
    return node_hash(_subtree(nodes, start, middle), _subtree(nodes, middle, end))
