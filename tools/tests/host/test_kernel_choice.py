# SPDX-License-Identifier: GPL-2.0
"""KERNEL and ARCH, which choose what the virtual machine boots."""

import os
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(1800)

STOCK_RELEASE = Path("/opt/rust_rxe/release")


def as_host(checkout, machine):
    """A PATH on which `uname -m` names that machine."""
    folder = checkout.path / "fake"
    folder.mkdir()
    (folder / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (folder / "uname").chmod(0o755)
    return f"PATH={folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("host", "kernel", "arch", "name"),
    [
        ("x86_64", "", "", "stock"),
        ("x86_64", "7.3", "x86_64", "stock"),
        ("x86_64", "7.3.4+deb13-amd64", "", "stock"),
        ("x86_64", "7.3.4+deb13-cloud-amd64", "", "stock"),
        ("x86_64", "6.18", "", "6.18-amd64"),
        ("x86_64", "7.10", "", "7.10-amd64"),
        ("x86_64", "7.2.9+deb13-amd64", "", "7.2.9+deb13-amd64"),
        ("x86_64", "", "arm64", "7.3-arm64"),
        ("x86_64", "7.2-16k", "aarch64", "7.2-arm64-16k"),
        ("x86_64", "7.3.4+deb13-arm64-16k", "", "7.3.4+deb13-arm64-16k"),
        ("aarch64", "", "", "stock"),
        ("aarch64", "", "arm64", "stock"),
        ("aarch64", "6.18", "", "6.18-arm64"),
        ("aarch64", "7.3-16k", "", "7.3-arm64-16k"),
        ("aarch64", "", "x86_64", "7.3-amd64"),
    ],
)
def test_the_choice_follows_the_host(checkout, host, kernel, arch, name):
    variables = as_host(checkout, host), f"KERNEL={kernel}", f"VM_ARCH={arch}"
    assert checkout.run("env", *variables, "scripts/kernel-name").stdout == f"{name}\n"


@pytest.mark.parametrize(
    ("target", "variables", "message"),
    [
        ("run", {"KERNEL": "6.12"}, "needs Linux 6.18 or later, not 6.12"),
        ("demo", {"KERNEL": "6.9"}, "needs Linux 6.18 or later, not 6.9"),
        ("run", {"KERNEL": "$(touch ran)"}, "not '$(touch ran)'"),
        ("demo", {"KERNEL": "../7.3"}, "KERNEL is a series such as"),
        ("test", {"ARCH": "riscv`touch ran`"}, "ARCH is arm64 or x86_64, not 'riscv`touch ran`'"),
        ("run", {"KERNEL": "7.3-16k", "ARCH": "x86_64"}, "16K pages need ARCH=arm64"),
        ("run", {"KERNEL": "7.3.4+deb13-amd64", "ARCH": "arm64"}, "is not for ARCH=arm64"),
        ("bench", {"KERNEL": "6.18"}, "only on the default kernel"),
        ("test-kernels", {"ONLY": "5.4"}, "ONLY takes some of: "),
        ("test-kernels", {"JOBS": "many"}, "JOBS is a count"),
    ],
)
def test_a_bad_choice_gets_one_sentence(checkout, target, variables, message):
    result = checkout.make(target, CMD="true", **variables)
    errors = [line for line in result.stderr.splitlines() if not line.startswith("make")]
    assert result.returncode != 0 and len(errors) == 1 and message in errors[0], result.stderr
    assert not list(checkout.path.rglob("ran"))


def test_arch_counts_only_on_the_command_line(checkout):
    result = checkout.run("env", "ARCH=riscv", "make", "run", "CMD=true", "KERNEL=6.12")
    assert "not 6.12" in result.stderr


@pytest.mark.parametrize("kernel", ["9.99", "7.3.999+deb13-amd64"])
def test_a_kernel_that_debian_lacks_is_named_and_not_kept(users_checkout, kernel):
    before = STOCK_RELEASE.read_text()
    result = users_checkout.make("run", CMD="true", KERNEL=kernel)
    assert result.returncode != 0 and f"offer no Linux {kernel}" in result.stderr
    assert STOCK_RELEASE.read_text() == before


def test_a_series_that_has_gone_fails_only_test_kernels(users_checkout):
    script = users_checkout.path / "scripts/test-kernels"
    script.write_text(re.sub(r"\b[67]\.\d+-", "9.99-", script.read_text()))
    quick = users_checkout.run("scripts/test-kernels", "--quick")
    whole = users_checkout.make("test-kernels", ONLY="9.99-minimal")
    for result in (quick, whole):
        assert re.search("no longer offers them: .*9.99-minimal", result.stderr), result.stderr
    assert quick.returncode == 0 and whole.returncode != 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"KERNEL": "6.18"}, r"6\.18\.\S+ \w+\n"),
        ({"ARCH": "arm64"}, r"7\.3\.\S+ aarch64\n4096"),
        ({"ARCH": "arm64", "KERNEL": "7.3-16k"}, r"7\.3\.\S+ aarch64\n16384"),
    ],
    ids=["6.18", "arm64", "16k"],
)
def test_run_boots_what_was_chosen(users_checkout, variables, expected):
    command = "uname -rm; getconf PAGESIZE; ls /sys/class/infiniband; jq -n 6*7 >answer"
    result = users_checkout.make("run", CMD=command, DIR=".", PACKAGES="jq", **variables)
    assert re.match(expected, result.stdout) and "rxe0\nrxe1" in result.stdout, result.stderr
    assert (users_checkout.path / "answer").read_text() == "42\n"
