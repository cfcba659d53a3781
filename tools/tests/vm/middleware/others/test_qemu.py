# SPDX-License-Identifier: GPL-2.0
"""QEMU's migration over RDMA, of a machine that has only memory."""

import contextlib
import json
import platform
import socket

import pytest
from harness import programs
from harness.verbs import pattern

from middleware.traffic import over_rdma

pytestmark = pytest.mark.slow

MIB = 1 << 20


class Machine(contextlib.ExitStack):
    """A QEMU whose memory is a file, and its monitor."""

    def __init__(self, host, folder, memory, *options):
        super().__init__()
        self.memory, monitor = folder / f"{host}.ram", folder / f"{host}.qmp"
        self.memory.write_bytes(memory)
        self.process = host.start(
            *(f"qemu-system-{platform.machine()}", "-nodefaults", "-display", "none"),
            *("-machine", "none,memory-backend=ram", "-qmp", f"unix:{monitor},server=on,wait=off"),
            "-object",
            f"memory-backend-file,id=ram,size={len(memory)},mem-path={self.memory},share=on",
            *options,
        )
        self.callback(self.process.kill)
        connection = self.enter_context(socket.socket(socket.AF_UNIX))
        self.process.wait_for(lambda: connection.connect_ex(str(monitor)) == 0, "its monitor", 60)
        self._monitor = self.enter_context(connection.makefile("rw"))
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor)
        self._monitor.flush()
        for reply in map(json.loads, self._monitor):
            assert "error" not in reply, f"{reply} from {self.process}"
            if "return" in reply:
                return reply["return"]
        pytest.fail(f"no answer to {command} from {self.process}")

    def finish_migration(self):
        def has_ended():
            return self.ask("query-migrate").get("status") in ("completed", "failed")

        self.process.wait_for(has_ended, "the migration to end", 90)
        result = self.ask("query-migrate")
        assert result["status"] == "completed", f"{result} from {self.process}"


@pytest.mark.parametrize("pin_all", [False, True], ids=["pinned_by_chunk", "pinned_at_once"])
def test_qemu_migration(pair, tmp_path, pin_all):
    # Unless all is pinned, a chunk of zeroes is announced and not written.
    memory = pattern(12 * MIB, 1) + bytes(4 * MIB) + pattern(12 * MIB, 2)
    uri = f"rdma:{pair.b.ipv4}:{programs.new_port()}"
    with (
        Machine(pair.a, tmp_path, memory) as source,
        Machine(pair.b, tmp_path, pattern(len(memory), 3), "-incoming", "defer") as destination,
        over_rdma(pair, 24 * MIB // 1024),
    ):
        for machine in (source, destination):
            capability = {"capability": "rdma-pin-all", "state": pin_all}
            machine.ask("migrate-set-capabilities", capabilities=[capability])
        destination.ask("migrate-incoming", uri=uri)
        source.ask("migrate", uri=uri)
        source.finish_migration()
        destination.finish_migration()
        assert destination.ask("query-status")["running"]
    intact = destination.memory.read_bytes() == memory
    assert intact
