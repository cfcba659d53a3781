# SPDX-License-Identifier: GPL-2.0
"""Fixtures that the tests of XRC share with others."""

from device.conftest import scripted, version
from verbs.conftest import wire

__all__ = ["scripted", "version", "wire"]
