# SPDX-License-Identifier: GPL-2.0
"""`make run`, `make demo` and `make shell`, as an ordinary user with sudo."""

import os
import re
import shlex

import pytest

pytestmark = pytest.mark.timeout(900)


def owners(folder):
    return {path.lstat().st_uid for path in folder.rglob("*")}


def test_run_shares_a_folder_and_reports_the_exit_status(users_checkout, module):
    shared = users_checkout.path / "a 'b' \"c\" $(shell touch ran) $(touch ran), d=e"
    shared.mkdir()
    (shared / "input").write_text("from the host\n")
    for path in (shared, shared / "input"):
        os.chown(path, 4242, 4242)
    text = 'it\'s "quoted" $HOME $(shell touch ran) `id` \\ # ;'
    command = f"cat input; ls /sys/class/infiniband; echo {shlex.quote(text)} >output; exit 7"

    result = users_checkout.make("run", CMD=command, DIR=shared, PACKAGES="kmod", MODULE=module)

    assert result.stdout.split("\n") == ["from the host", "rxe0", "rxe1", ""], result.stderr
    # make itself can only exit with 2, and names the status; scripts/run exits with it.
    assert result.returncode == 2 and "] Error 7" in result.stderr
    assert (shared / "output").read_text() == text + "\n"
    assert not list(users_checkout.path.rglob("ran"))
    assert owners(users_checkout.path) == {4242}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({}, "name a command"),
        ({"CMD": "true", "DIR": "no such $folder"}, "DIR is not a folder: no such $folder"),
        ({"CMD": "true", "PACKAGES": "kmod;touch ran"}, "'kmod;touch' is not the name of a"),
        ({"CMD": "true", "PACKAGES": "--purge"}, "'--purge' is not the name of a"),
    ],
)
def test_run_refuses(users_checkout, variables, message):
    result = users_checkout.make("run", **variables)
    assert result.returncode != 0 and message in result.stderr


def test_set_up_says_why_it_cannot_run_before_it_downloads(checkout, tmp_path):
    cache = f"RUST_RXE_CACHE={tmp_path}/cache"
    unprivileged = ("setpriv", "--bounding-set", "-sys_admin")
    assert "may not mount" in checkout.run(*unprivileged, "env", cache, "make", "demo").stderr
    assert (
        "x86_64 or arm64 host"
        in checkout.run("setarch", "i686", "env", cache, "make", "demo").stderr
    )
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
def test_demo_builds_and_moves_data(users_checkout):
    result = users_checkout.make("demo")
    assert result.returncode == 0, result.stderr
    assert "PORT_ACTIVE" in result.stdout and "ping data: rdma-ping-2" in result.stdout
    assert re.search(r"^ *65536 +2000 ", result.stdout, re.MULTILINE)
    assert owners(users_checkout.path) == {4242}


@pytest.mark.slow
def test_shell_has_both_devices(users_checkout, module):
    # What is typed before the prompt is lost, so the line is typed until the machine is gone.
    typist = "while echo 'echo devices: $(ls /sys/class/infiniband); exit'; do sleep 2; done"
    shell = f"script -qec {shlex.quote(f'make shell MODULE={module}')} /dev/null"
    assert "devices: rxe0 rxe1" in users_checkout.run("sh", "-c", f"{typist} | {shell}").stdout
