# SPDX-License-Identifier: GPL-2.0
"""XRC, which needs our own provider."""
