"""The tree against Certificate Transparency's reference values and RFC 9162's own example."""

import hashlib
from types import SimpleNamespace

import pytest

from orchestrator.ledger import tree
from orchestrator.protocol.attempt import is_included, leaf_hash, node_hash

LEAVES = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]
LEAVES.append("606162636465666768696a6b6c6d6e6f")
ROOTS = [
    "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]
HASHES = [leaf_hash(bytes.fromhex(leaf)) for leaf in LEAVES]
NODES = tree.nodes_over(HASHES)
WRONG = bytes(32)


def test_roots_are_the_reference_ones_whether_built_at_once_or_leaf_by_leaf():
    stored = {}
    for position, leaf in enumerate(HASHES):
        for level, offset, found in tree.new_nodes(lambda *at: stored[at], position, leaf):
            stored[level, offset] = found
    for nodes in (NODES, lambda *at: stored[at]):
        assert [tree.root(nodes, size).hex() for size in range(9)] == ROOTS


def test_proofs_are_the_reference_ones():
    assert [each.hex() for each in tree.inclusion_proof(NODES, 0, 8)] == [
        "96a296d224f285c67bee93c30f8a309157f0daa35dc5b87e410b78630a09cfc7",
        "5f083f0a1a33ca076a95279832580db3e0ef4584bdff1f54c8a360f50de3031e",
        "6b47aaf29ee3c2af9af889bc1fb9254dabd31177f16232dd6aab035ca39bf6e4",
    ]


def test_proofs_are_those_of_the_rfcs_tree_of_seven():
    a, b, c, d, e, f, j = HASHES[:7]
    g, h, i = node_hash(a, b), node_hash(c, d), node_hash(e, f)
    k, el = node_hash(g, h), node_hash(i, j)
    paths = {0: [b, h, el], 3: [c, g, el], 4: [f, j, k], 6: [i, k]}
    assert {m: tree.inclusion_proof(NODES, m, 7) for m in paths} == paths


def spoiled(proof):
    yield [*proof, WRONG]
    for at in range(len(proof)):
        yield [*proof[:at], WRONG, *proof[at + 1 :]]
        yield [*proof[:at], *proof[at + 1 :]]


@pytest.mark.parametrize("size", [*range(1, 18), 31, 32, 33])
def test_every_true_proof_holds_and_no_altered_one_does(size):
    leaves = [hashlib.sha256(bytes([n])).digest() for n in range(size)]
    nodes = tree.nodes_over(leaves)
    root = tree.root(nodes, size)
    for position, leaf in enumerate(leaves):
        path = tree.inclusion_proof(nodes, position, size)
        assert [at for at in range(size + 1) if is_included(leaf, at, size, path, root)] == [
            position
        ]
        assert not is_included(WRONG, position, size, path, root)
        assert not any(is_included(leaf, position, size, each, root) for each in spoiled(path))
    forked = tree.nodes_over([WRONG, *leaves[1:]])
    for old in range(size + 1):
        old_root = tree.root(tree.nodes_over(leaves[:old]), old)
        earlier = SimpleNamespace(size=old, root=old_root.hex())
        assert tree.starts_with(nodes, size, earlier)
        assert tree.starts_with(forked, size, earlier) == (old == 0)
        assert not tree.starts_with(nodes, size, SimpleNamespace(size=old, root=WRONG.hex()))
    assert not tree.starts_with(nodes, size, SimpleNamespace(size=size + 1, root=root.hex()))
