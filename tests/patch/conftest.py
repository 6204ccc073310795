"""The patch, for the length of one test."""

import pytest

import gpusvm


@pytest.fixture
def patched():
    gpusvm.patch_sklearn()
    yield
    gpusvm.unpatch_sklearn()
