import itertools
import time

import pytest

from hsqtool.cube.parallel import ordered_map


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order(threads):
    def slow_first(n):
        time.sleep(0.02 if n == 0 else 0)
        return n * n

    assert list(ordered_map(slow_first, range(20), threads=threads)) == [n * n for n in range(20)]


def test_items_are_drawn_only_just_ahead():
    items = itertools.count()
    assert list(itertools.islice(ordered_map(abs, items, threads=2), 3)) == [0, 1, 2]
    assert next(items) <= 6


def test_a_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda n: 1 / n, [2, 1, 0, 3], threads=2))
