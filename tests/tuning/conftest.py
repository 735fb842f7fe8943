import pytest

from tests.tuning.history import History


@pytest.fixture
def history(tmp_path):
    return History(tmp_path)
