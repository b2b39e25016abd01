import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from gate.scoring.forward import _batches
from gate.scoring.tree import blocks, build_tree

prompts = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12)


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(prompts, st.integers(1, 9), st.none() | st.integers(1, 4))
def test_each_leaf_sees_exactly_its_own_prompt(rows, size, window):
    tree = build_tree([np.array(row) for row in rows])
    seen = [block.keys[visible] for block in blocks(tree, size, window) for visible in block.visible]
    assert len(seen) == len({tuple(row[:n]) for row in rows for n in range(1, len(row) + 1)})
    for row, leaf in zip(rows, tree.leaves, strict=True):
        start = -(window or len(row))
        assert tree.tokens[seen[leaf]].tolist() == row[start:]
        assert tree.depths[seen[leaf]].tolist() == list(range(len(row)))[start:]


def test_no_mask_grows_with_the_square_of_a_case():
    tree = build_tree([np.array([group, *range(2000)]) for group in range(13)])
    assert max(len(block.keys) for block in blocks(tree, 128)) <= 2001 + 128


def test_batches_do_not_line_up_with_groups():
    firsts = {tuple(next(_batches([np.full(4000, case + group) for group in range(13)]))) for case in range(20)}
    assert len(firsts) > 10
