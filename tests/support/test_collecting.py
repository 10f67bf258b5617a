import gc

import pytest

from cenote.support.collecting import SELDOM, seldom_collecting


@pytest.mark.parametrize(("threshold", "inside"), [(500, SELDOM), (0, 0), (10**6, 10**6)])
def test_the_users_threshold_comes_back(threshold, inside):
    usual = gc.get_threshold()
    gc.set_threshold(threshold, 7, 9)
    try:
        with pytest.raises(KeyError), seldom_collecting():  # noqa: PT012
            with seldom_collecting():
                pass
            assert gc.get_threshold() == (inside, 7, 9)
            raise KeyError
        assert gc.get_threshold() == (threshold, 7, 9)
    finally:
        gc.set_threshold(*usual)
