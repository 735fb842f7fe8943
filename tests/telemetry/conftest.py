from contextlib import ExitStack

import pytest

from tests.support.parts import eventually
from tests.support.servers import HOSTS
from tests.telemetry import day
from tests.telemetry.fleet import Fleet


@pytest.fixture(scope="package", params=HOSTS)
def fleet(request, tmp_path_factory):
    with ExitStack() as stack:
        made = Fleet(stack, tmp_path_factory.mktemp("fleet"), request.param)
        made.day = day.live(made)
        eventually(lambda: made.total("deliveries_total", to="webhook", result="sent") >= 3)
        yield made
