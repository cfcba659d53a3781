# SPDX-License-Identifier: GPL-2.0
"""The benchmark: this driver, the C driver, siw and TCP, in turns in one boot."""
