# SPDX-License-Identifier: GPL-2.0
"""A second interface on each host of a pair, called `upper`, and traffic to try it with."""

from harness.verbs import connect, transfer

UPPER = ("198.51.100.1", "198.51.100.2")
UPPER_IPV6 = ("2001:db8:1::1", "2001:db8:1::2")
KINDS = {
    "vlan": ["link add upper link eth0 type vlan id 7"],
    "macvlan": ["link add upper link eth0 type macvlan mode bridge"],
    "bridge": ["link add upper type bridge", "link set eth0 master upper"],
}


def add_upper(pair, *creation, version=4):
    for host, address in zip(pair, upper_addresses(version), strict=True):
        prefix = 24 if version == 4 else 64
        host.ip(*creation, "link set upper up", f"address add {address}/{prefix} dev upper")


def upper_addresses(version):
    return UPPER if version == 4 else UPPER_IPV6


def exchange(a, b, **route):
    connect(a, b, **route)
    for operation in ("write", "read", "send"):
        transfer(a, b, operation, 20000)
