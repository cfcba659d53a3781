# SPDX-License-Identifier: GPL-2.0
"""Stock RDMA programs, run as server and client. Several exit with 0 after failing, so their
output is checked too."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness.network import Host
from harness.process import Failure, Process, run

# A new port for every run: the last one may still be in TIME_WAIT.
_ports = itertools.cycle(range(20000, 30000))

# What perftest prints if nobody listens, on RoCE and on iWARP, and if it cannot time its clock.
_OWN_FAULT = re.compile(r"RDMA_CM_EVENT_REJECTED; error: (8|-111)\.|Correlation coefficient")


def new_port() -> int:
    return next(_ports)


def listens_on_tcp(host: Host | None, port: int) -> bool:
    with host.entered() if host else contextlib.nullcontext():
        tables = "".join(path.read_text() for path in Path("/proc/thread-self/net").glob("tcp*"))
    return re.search(rf":{port:04X} 0+:0000 0A ", tables) is not None


def listens_on_cm(host: Host | None, port: int) -> bool:
    ids = (host.run if host else run)("rdma", "resource", "show", "cm_id").output
    return re.search(rf"state LISTEN .*:{port}\b", ids) is not None


def start_both(
    client: Host,
    client_argv: Sequence[object],
    server: Host,
    server_argv: Sequence[object],
    port: int,
    listens: Callable[[Host, int], bool] = listens_on_tcp,
    env: Mapping[str, str] | None = None,
) -> tuple[Process, Process]:
    """Starts a server, and its client once it listens. Returns the client and the server."""
    serving = server.start(*server_argv, env=env)
    serving.wait_for(lambda: listens(server, port), f"a listener on port {port}")
    return client.start(*client_argv, env=env), serving


def finish_both(processes: tuple[Process, Process], timeout: float = 60) -> tuple[str, str]:
    """Waits for a client and its server to succeed, and returns their outputs."""
    client, server = processes
    with client, server:
        try:
            client.wait(timeout)
        except Failure as failure:
            raise Failure(f"{failure}\nand the server, {server}") from None
        return client.output, server.wait(timeout).output


def _expect(condition: bool, outputs: Sequence[str]) -> None:
    if not condition:
        raise Failure("unexpected output:\n" + "\n".join(outputs))


def pingpong(
    client: Host,
    server: Host,
    *options: object,
    program: str = "ibv_rc_pingpong",
    version: int = 4,
    size: int = 5000,
    count: int = 20,
) -> tuple[str, str]:
    """One of the ibv_*_pingpong programs, with its data check on. Returns the outputs."""
    port = new_port()

    def argv(host: Host) -> list[object]:
        where = ["-d", host.device, "-g", host.gid_index(version), "-p", port]
        return [program, *where, "-s", size, "-n", count, "-c", *options]

    started = start_both(client, [*argv(client), server.ipv4], server, argv(server), port)
    outputs = finish_both(started)
    _expect(all(f"{count} iters in" in o and "invalid data" not in o for o in outputs), outputs)
    return outputs


def start_rping(
    client: Host, server: Host, address: str, *options: object, prefix: Sequence[object] = ()
) -> tuple[Process, Process]:
    port = new_port()
    common = ["-a", address, "-p", port, "-V", *options]
    return start_both(
        client,
        [*prefix, "rping", "-c", "-v", *common],
        server,
        [*prefix, "rping", "-s", *common],
        port,
        listens_on_cm,
    )


def rping(
    client: Host,
    server: Host,
    address: str | None = None,
    version: int = 4,
    size: int = 3000,
    count: int = 5,
    prefix: Sequence[object] = (),
) -> None:
    """rping, which sends, reads and writes, and compares the data."""
    address = address or server.address(version)
    outputs = finish_both(
        start_rping(client, server, address, "-S", size, "-C", count, prefix=prefix)
    )
    _expect(outputs[0].count("ping data: rdma-ping-") == count, outputs)
    _expect("mismatch" not in outputs[0], outputs)


def cm_example(client: Host, server: Host, program: str, version: int = 4) -> None:
    """ucmatose, or udaddy, whose port is fixed."""
    port = 7174 if program == "udaddy" else new_port()
    common = [program, "-C", 5, "-S", 500, *([] if program == "udaddy" else ["-p", port])]
    address = server.address(version)
    started = start_both(
        client, [*common, "-s", address], server, [*common, "-b", address], port, listens_on_cm
    )
    outputs = finish_both(started)
    _expect(all("data transfers complete" in o and "status 0" in o for o in outputs), outputs)


def again_if_perftest_trips[**P, T](action: Callable[P, T]) -> Callable[P, T]:
    """Repeats an action once if it fails by perftest's own fault.

    With -R, the server listens for a second connection only as the client makes it. A client that
    comes first is refused by the kernel's connection manager, and crashes as it tries again.
    And if the virtual CPU is preempted while perftest calibrates its clock, it reports a rate of 0.
    """

    @functools.wraps(action)
    def repeating(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return action(*arguments, **keywords)
        except Failure as failure:
            if not _OWN_FAULT.search(str(failure)):
                raise
        return action(*arguments, **keywords)

    return repeating


def start_perftest(
    client: Host,
    server: Host,
    program: str,
    *options: object,
    version: int = 4,
    cm: bool = False,
    prefix: Sequence[object] = (),
) -> tuple[Process, Process]:
    port = new_port()

    def argv(host: Host) -> list[object]:
        words = [*prefix, program, "-d", host.device, "-p", port, "-F", *options]
        if not cm:
            return [*words, "-x", host.gid_index(version)]
        if host.driver == "siw":
            # Its devices would all try to listen on one wildcard TCP port.
            words += ["--bind_source_ip", host.address(version)]
        return [*words, "-R", *(["--ipv6-addr"] if version == 6 else [])]

    address = server.address(version if cm else 4)
    listens = listens_on_cm if cm else listens_on_tcp
    return start_both(client, [*argv(client), address], server, argv(server), port, listens)


def perftest_row(output: str) -> list[float]:
    """The last line of figures that a perftest program printed."""
    rows = re.findall(r"^ *\d+ +\d+(?:[ \t]+[\d.]+){3,}\s*$", output, re.MULTILINE)
    _expect(bool(rows), [output])
    return [float(figure) for figure in rows[-1].split()]


@again_if_perftest_trips
def perftest(
    client: Host,
    server: Host,
    program: str,
    *options: object,
    version: int = 4,
    cm: bool = False,
    timeout: float = 60,
    prefix: Sequence[object] = (),
) -> list[float]:
    """Runs a perftest program and returns the client's figures: size, iterations, and so on."""
    started = start_perftest(
        client, server, program, *options, version=version, cm=cm, prefix=prefix
    )
    return perftest_row(finish_both(started, timeout)[0])
