# SPDX-License-Identifier: GPL-2.0
"""Measures between two hosts, over SSH.

Each host must let this user in as root without a password, and have the module installed, with
perftest and iperf3. The traffic goes between the two addresses that SSH reached.
"""

import argparse
import ipaddress
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from harness import kernel, programs
from harness.process import Failure, Process, wait_until

from bench.model import BANDWIDTH, MEDIAN, RATE, TAIL, TCP, US, C, Case, Results, Sample, Target
from bench.report import report
from bench.rounds import run_rounds, watched

DEVICE = "rxe_bench"
DRIVERS = {US: kernel.RUST, C: kernel.C}
# perftest leaves out the first and the last second.
DURATION = ("-D", 5, "-f", 1)
TIMEOUT = 120


class Host:
    """A machine at the other end of SSH."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self.address = ipaddress.ip_address(self.ask("printenv", "SSH_CONNECTION").split()[2])
        if self.ask("id", "-u").strip() != "0":
            raise Failure(f"{destination} must log in as root, to add RDMA links")
        for program in ("rdma", "ss", "ib_write_bw", "iperf3"):
            if not self.ask("sh", "-c", 'command -v "$0"', program, check=False):
                raise Failure(f"{destination} lacks {program}")
        interfaces = json.loads(self.ask("ip", "-json", "address", "show", "to", self.address))
        self.netdev = interfaces[0]["ifname"]

    def _ssh(self, *argv: object) -> list[str]:
        """The command ends by itself, since the end of `ssh` does not end it."""
        command = shlex.join(map(str, ("timeout", TIMEOUT, *argv)))
        return ["ssh", "-o", "BatchMode=yes", "--", self.destination, command]

    def start(self, *argv: object) -> Process:
        return Process(*self._ssh(*argv))

    def ask(self, *argv: object, check: bool = True) -> str:
        """The standard output alone, since a login may print warnings."""
        done = subprocess.run(
            self._ssh(*argv), stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if check and done.returncode != 0:
            raise Failure(f"`{argv[0]}` failed on {self.destination}: {done.stderr.strip()}")
        return done.stdout

    def _gid_index(self) -> str:
        mapped = f"::ffff:{self.address}" if self.address.version == 4 else self.address
        gid = ipaddress.IPv6Address(mapped).packed.hex(":", 2)
        table = f"/sys/class/infiniband/{DEVICE}/ports/1/gids"
        return Path(self.ask("grep", "-rlsx", gid, table, check=False).partition("\n")[0]).name

    @contextmanager
    def device(self, driver: str) -> Iterator[list[object]]:
        """Adds an RDMA link, and gives the options that make perftest use it."""
        with ExitStack() as undo:
            self.ask("rdma", "link", "add", DEVICE, "type", driver, "netdev", self.netdev)
            if driver == kernel.C:
                # Before Linux 7.1 it holds the UDP port for as long as it is loaded.
                undo.callback(self.ask, "rmmod", "rdma_rxe")
            undo.callback(self.ask, "rdma", "link", "delete", DEVICE)
            index = wait_until(self._gid_index, f"a GID for {self.address} on {self.destination}")
            yield [
                "-d",
                DEVICE,
                "-x",
                index,
                *(["--ipv6-addr"] if self.address.version == 6 else []),
            ]


class HostLog:
    """What a host's kernel has reported since `clear`, which leaves the log itself alone."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._known: set[str] = set()

    def clear(self) -> None:
        self._known.update(self.reports())

    def reports(self) -> list[str]:
        lines = kernel.reports_in(self._host.ask("dmesg"))
        return [line for line in lines if line not in self._known]


def _run_both(
    client: Host, client_argv: Sequence[object], server: Host, server_argv: Sequence[object]
) -> str:
    port = programs.new_port()
    serving = server.start(*server_argv, "-p", port)
    serving.wait_for(lambda: server.ask("ss", "-Hltn", f"sport = :{port}"), "a listener")
    calling = client.start(*client_argv, server.address, "-p", port)
    return programs.finish_both((calling, serving), TIMEOUT)[0]


def _perftest(client: Host, server: Host, contender: str, *argv: object) -> list[float]:
    with client.device(DRIVERS[contender]) as here, server.device(DRIVERS[contender]) as there:
        output = _run_both(client, [*argv, "-F", *here], server, [*argv, "-F", *there])
    return programs.perftest_row(output)


def _bandwidth(client: Host, server: Host, verb: str, size: int, contender: str) -> Sample:
    if contender == TCP:
        output = _run_both(client, ["iperf3", "-Jt3", "-l", size, "-c"], server, ["iperf3", "-s1"])
        totals = json.loads(output[output.index("{") :])["end"]
        return {BANDWIDTH: totals["sum_received"]["bits_per_second"] / (8 << 20)}
    options = ("-s", size, "--noPeak", *DURATION)
    *_, bandwidth, millions = _perftest(client, server, contender, f"ib_{verb}_bw", *options)
    return {RATE: millions * 1e6} if size <= 64 else {BANDWIDTH: bandwidth}


def _latency(client: Host, server: Host, verb: str, contender: str) -> Sample:
    row = _perftest(client, server, contender, f"ib_{verb}_lat", "-s", 64, "-n", 2000)
    return {MEDIAN: row[4], TAIL: row[7]}


def cases(client: Host, server: Host) -> list[Case]:
    bandwidth, latency = partial(_bandwidth, client, server), partial(_latency, client, server)
    faster = (Target(BANDWIDTH, 1.5),)
    return [
        Case("64 KiB write", partial(bandwidth, "write", 1 << 16), (US, C, TCP), faster),
        Case("64 KiB read", partial(bandwidth, "read", 1 << 16)),
        Case("64 B writes", partial(bandwidth, "write", 64)),
        Case("64 B send latency", partial(latency, "send")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.hosts", description=__doc__)
    parser.add_argument("client", help="as ssh takes it, such as root@a")
    parser.add_argument("server")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--output", type=Path, default=Path("results/bench/hosts"), help="gets .json and .md"
    )
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("there must be at least one round")
    try:
        client, server = Host(arguments.client), Host(arguments.server)
    except Failure as failure:
        sys.exit(f"error: {failure}")
    if client.address == server.address:
        sys.exit(f"error: both names lead to {client.address}")

    chosen = [watched(case, HostLog(client), HostLog(server)) for case in cases(client, server)]
    results = Results(
        {host.destination: host.ask("uname", "-rm").strip() for host in (client, server)}
    )
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    run_rounds(chosen, arguments.rounds, results, arguments.output.with_suffix(".json"))
    heading = f"## From {client.destination} to {server.destination}: {arguments.rounds} rounds"
    text = f"{heading}\n\n{report(results, chosen)}"
    arguments.output.with_suffix(".md").write_text(text)
    sys.stdout.write(f"\n{text}")
    if any(run.failure for run in results.runs):
        sys.exit("error: some runs failed")


if __name__ == "__main__":
    main()
