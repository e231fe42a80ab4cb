from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from gitops.web.layout import layered

EDGES = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30)


@given(EDGES)
def test_no_two_boxes_overlap_even_with_cycles(edges):
    points = sorted(layered(range(12), edges).values())
    assert len(points) == 12
    assert all(a[0] != b[0] or b[1] - a[1] > 0.999 for a, b in pairwise(points))


@given(EDGES)
def test_without_cycles_every_edge_leads_to_a_later_column(edges):
    forward = [(min(edge), max(edge)) for edge in edges if edge[0] != edge[1]]
    points = layered(range(12), forward)
    assert all(points[source][0] < points[target][0] for source, target in forward)
