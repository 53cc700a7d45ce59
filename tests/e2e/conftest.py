"""End-to-end tests drive build/nibble through nibble_server.py."""

import os

import pytest


@pytest.fixture(params=os.environ.get("NIBBLE_TEST_DEVICES", "cpu,sim").split(","))
def device(request):
    """Repeats a test on each device. NIBBLE_TEST_DEVICES=gpu picks the real driver."""
    return request.param
