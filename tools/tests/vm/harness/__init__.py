# SPDX-License-Identifier: GPL-2.0
"""What the in-VM tests and the benchmark share: hosts, devices, programs and packets."""
