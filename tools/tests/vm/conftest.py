# SPDX-License-Identifier: GPL-2.0
"""Fixtures of the in-VM tests, and the check of the kernel's log after each."""

from pathlib import Path

import pytest
from harness import kernel, provider
from harness.kernel import RUST, C, KernelLog, Module
from harness.network import Network
from harness.process import Process
from harness.verbs import Endpoint

PAIRINGS = ("us-us", "us-c", "c-us")
_LOG = pytest.StashKey[KernelLog]()


def pytest_addoption(parser):
    parser.addoption("--driver", choices=(RUST, C), default=RUST, help="the driver under test")
    parser.addoption("--module", type=Path, default=Path("results/stock/rust_rxe.ko").resolve())
    parser.addoption("--strict-mode", action="store_true", help="load the module with strict=1")
    parser.addoption("--provider", choices=(provider.STOCK, provider.OURS), default=provider.STOCK)


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests that are for the other provider."""
    other = "provider" if config.option.provider == provider.STOCK else "stock_provider"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def pytest_sessionstart(session):
    provider.choose(session.config.option.provider)
    if not session.config.option.collectonly:
        kernel.require_virtual_machine()
        session.config.stash[_LOG] = KernelLog()


def _counters_in_use():
    devices = {end.device.name: end.device for end in Endpoint.open if end.device.exists()}
    return "\n".join(
        f"{name}: { {key: count for key, count in device.counters().items() if count} }"
        for name, device in devices.items()
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Fails the phase of a test in which the kernel complained, and shows any failure's log."""
    report = yield
    log = item.config.stash[_LOG]
    complaints = log.reports()
    if complaints and not report.failed:
        report.outcome, report.longrepr = "failed", "the kernel reported: " + complaints[0]
    if report.failed:
        report.sections.append(("kernel log", "\n".join(log.lines()[-300:])))
        report.sections.append(("counters", _counters_in_use()))
    if complaints or call.when == "teardown":
        log.clear()
    return report


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """Says at once why a test failed: if a later one crashes the guest, there is no summary."""
    if report.failed:
        counters = dict(report.sections).get("counters", "").splitlines()
        print("", *report.longreprtext.splitlines()[-12:], *counters, sep="\n    ", flush=True)


def _is_plain(key):
    """The three pairings over plain veth, between which many tests alternate."""
    return None not in key and key[2:] == (1500, False)


class Lab:
    """The module, and the networks that tests share.

    The RDMA core copies each device's sysfs tree, with its thousands of GID files, into every
    namespace. The cost of a new host so grows with all that exist, and few are kept.
    """

    def __init__(self, module, driver):
        self.module, self.driver = module, driver
        self._pairs = {}
        self.in_use = set()

    def drivers(self, pairing):
        """The drivers of a pairing such as "us-c". "none" is a host without a device."""
        return [{"us": self.driver, "c": C, "none": None}[side] for side in pairing.split("-")]

    def pair(self, pairing="us-us", mtu=1500, bridged=False):
        """A shared pair. A test may set its offloads and its bridge's faults, and nothing else."""
        key = (*self.drivers(pairing), mtu, bridged)
        self.in_use.add(key)
        if key in self._pairs and not all(host.is_whole() for host in self._pairs[key][0]):
            self._pairs.pop(key)[1].close()
        if key not in self._pairs:
            self.drop_unused(keep=_is_plain if _is_plain(key) else None)
            network = Network(self.module)
            self._pairs[key] = network.pair(*key), network
        return self._pairs[key][0]

    def drop_unused(self, keep=None):
        for key in set(self._pairs) - self.in_use:
            if not (keep and keep(key)):
                self._pairs.pop(key)[1].close()

    def clear(self):
        """Removes the shared networks."""
        self.in_use.clear()
        self.drop_unused()

    def unload(self):
        self.clear()
        self.module.unload()

    def reload(self, **parameters):
        """Loads the module afresh. The defaults come back after the test."""
        self.unload()
        self.module.load(**parameters)


@pytest.fixture(scope="session")
def lab(request):
    options = request.config.option
    # A full GID table makes every new device and namespace several times slower.
    module = Module(options.module, max_gid=32, strict=1 if options.strict_mode else None)
    lab = Lab(module, options.driver)
    finds_leaks = kernel.KMEMLEAK.exists()
    if finds_leaks:
        kernel.KMEMLEAK.write_text("scan=off")
    yield lab
    lab.unload()
    if finds_leaks:
        leaked = kernel.leaks()
        assert not leaked, f"leaked at some time in this run:\n{leaked}"


@pytest.fixture(scope="session")
def driver(lab):
    return lab.driver


def _end_what_was_started(processes, endpoints):
    for process in Process.running - processes:
        process.kill()
    for endpoint in [end for end in Endpoint.open if end not in endpoints]:
        endpoint.abandon()


@pytest.fixture(scope="module", autouse=True)
def _tidy_after_file(lab):
    yield
    lab.in_use.clear()
    lab.drop_unused(keep=lambda key: key == (lab.driver, lab.driver, 1500, False))


@pytest.fixture(autouse=True)
def _tidy(lab):
    """Ends what a test left running. What a fixture of wider scope started is left alone."""
    before = set(Process.running), list(Endpoint.open)
    parameters, in_use = lab.module.parameters, set(lab.in_use)
    yield before
    lab.in_use &= in_use
    _end_what_was_started(*before)
    if lab.module.parameters not in ({}, parameters):
        lab.unload()


@pytest.fixture
def network(lab, _tidy):
    """A network of the test's own, to change or break."""
    lab.drop_unused()
    with Network(lab.module) as network:
        yield network
        _end_what_was_started(*_tidy)


@pytest.fixture
def pair(lab):
    """Two shared hosts with the driver under test."""
    return lab.pair()


@pytest.fixture(params=PAIRINGS)
def pairing(request):
    return request.param


@pytest.fixture
def any_pair(lab, pairing):
    """Two shared hosts, in each of the three pairings."""
    return lab.pair(pairing)


@pytest.fixture
def kernel_log(request):
    """What the kernel has logged during this test."""
    log = request.config.stash[_LOG]
    if {"pair", "any_pair"} & set(request.fixturenames):
        log.outwait_rate_limit()
    return log
