import pytest

from tests.console.fleet import POLICY, TRACE_URL
from tests.support.servers import serving


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("console"), "--trace-url", TRACE_URL, policy=POLICY) as running:
        yield running
