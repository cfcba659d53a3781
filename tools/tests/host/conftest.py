# SPDX-License-Identifier: GPL-2.0
"""These tests run as root inside the build root, which stands in for a user's machine."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]


def copy_checkout(destination):
    destination.mkdir()
    for name in ("Makefile", "Kbuild"):
        shutil.copy(CHECKOUT / name, destination)
    for name in ("rust_rxe", "scripts", "tools/packaging"):
        shutil.copytree(CHECKOUT / name, destination / name)
    return destination


class Checkout:
    """A copy of the project, and the user who runs `make` in it."""

    def __init__(self, path, prefix=()):
        self.path, self._prefix = path, prefix

    def run(self, *argv, stdin=""):
        return subprocess.run(
            [*self._prefix, *argv], cwd=self.path, input=stdin, capture_output=True, text=True
        )

    def make(self, *targets, **variables):
        return self.run("make", *targets, *(f"{name}={value}" for name, value in variables.items()))


@pytest.fixture(scope="session")
def module():
    """What `make test` has built for the stock kernel."""
    return Path(os.environ.get("MODULE") or CHECKOUT / "results/stock/rust_rxe.ko")


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    subprocess.run([CHECKOUT / "scripts/build-deb", folder], check=True)
    return next(folder.glob("*.deb"))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(copy_checkout(tmp_path / "checkout"))


# In a mount namespace of its own: the user exists and may use sudo, and the cache holds this root.
_AS_USER = """
set -e
folder=$1 && shift
mount --bind / "$folder/cache/root"
mount --bind "$folder/sudoers" /etc/sudoers
mount --bind "$folder/passwd" /etc/passwd
mount --bind "$folder/shadow" /etc/shadow
export RUST_RXE_CACHE="$folder/cache"
exec setpriv --reuid 4242 --regid 4242 --clear-groups "$@"
"""


@pytest.fixture
def users_checkout():
    """An ordinary user's, under a name that a careless script would take for code."""
    folder = Path(subprocess.check_output(["mktemp", "-d"], text=True).strip())
    folder.chmod(0o755)
    (folder / "cache/root").mkdir(parents=True)
    (folder / "sudoers").write_text("Defaults !fqdn\ntester ALL=(ALL) NOPASSWD:SETENV: ALL\n")
    (folder / "passwd").write_text("root:x:0:0::/root:/bin/sh\ntester:x:4242:4242::/:/bin/sh\n")
    (folder / "shadow").write_text("root:*:1::::::\ntester:*:1::::::\n")
    path = copy_checkout(folder / "my 'checkout' \"$HOME\" `id`")
    subprocess.run(["chown", "-R", "4242:4242", path], check=True)
    yield Checkout(path, ("unshare", "--mount", "sh", "-c", _AS_USER, "sh", folder))
    # rmdir cannot follow a mount into the build root.
    (folder / "cache/root").rmdir()
    shutil.rmtree(folder)
