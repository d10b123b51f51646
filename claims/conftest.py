import re

import pytest

from unifconv_fixtures.plugin import *  # noqa: F403


@pytest.fixture(autouse=True)
def require_control_to_contradict_first_check(request):
    """The rule for the numbered files: a control must contradict the first check."""
    is_built_in = re.match(r"test_\d_", request.path.name) and "verify" in request.fixturenames
    verify = request.getfixturevalue("verify") if is_built_in else None
    yield
    if (
        verify
        and verify.is_finished
        and verify.checks
        and request.config.getoption("claims_controls")
    ):
        first = verify.checks[0]
        assert first["verdict"] == "contradicted", (
            f"the control does not contradict {first['name']}"
        )
