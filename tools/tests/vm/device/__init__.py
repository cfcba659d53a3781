# SPDX-License-Identifier: GPL-2.0
"""Tests of the device as a whole: links, the wire, faults, hostile input and teardown."""
