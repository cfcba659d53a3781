# SPDX-License-Identifier: GPL-2.0
"""The variables of `make run`. A boot is dear, so each test tries several."""

import json
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from conftest import CHECKOUT
from scapy.all import IP, Ether, raw, rdpcap
from scapy.contrib.roce import BTH

pytestmark = pytest.mark.timeout(900)

# Usage: ping SERVER'S_HOST ITS_NAME [OPTION...]
PING = """
ping() {
    on-host "$1" rping -s -C 3 "${@:3}" >/dev/null 2>&1 &
    until on-host "$1" rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done
    rping -c -a "$2" -C 3 -V -v "${@:3}" 2>/dev/null | grep -c 'ping data'
    wait
}
"""

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(example C)
        add_compile_options(--coverage)
        add_link_options(--coverage)
        add_library(answer SHARED answer.c)
        add_executable(ask ask.c)
        target_link_libraries(ask answer)
        enable_testing()
        add_test(NAME ask COMMAND ask ${CMAKE_SOURCE_DIR}/ask.c)
    """,
    "answer.c": "int answer(void) { return 42; }\n",
    "ask.c": "#include <unistd.h>\nint answer(void);\n"
    "int main(int count, char **words) { return answer() != 42 || access(words[1], R_OK); }\n",
    "wal.py": "import sqlite3\nfile = sqlite3.connect('data.db')\n"
    "print(*file.execute('pragma journal_mode=wal').fetchone())\n"
    "file.execute('create table answers as select 42')\n",
}


def give_to_user(*paths):
    subprocess.run(["chown", "-R", "4242:4242", *paths], check=True)


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_a_cmake_project_runs_at_its_own_paths_and_as_it_does_outside(users_checkout, module):
    folder = users_checkout.path.parent
    source, build = folder / "src/project", folder / "work/project/build"
    for path in (source, build):
        path.mkdir(parents=True)
    for name, text in PROJECT.items():
        (source / name).write_text(text)
    (folder / "work/link").symlink_to("project/build")
    module = shutil.copy(module, folder)
    give_to_user(folder / "src", folder / "work")
    Path("/work").mkdir(exist_ok=True)
    mount = 'for name in src work; do mount --bind "$0/$name" /$name; done; exec "$@"'
    user = users_checkout.under("unshare", "--mount", "sh", "-ec", mount, folder)
    built = user.run("sh", "-c", "cd /work/project/build && cmake /src/project && make")
    assert built.returncode == 0, built.stderr
    before = names_in(build)
    value = "a 'b' \"c\" $(touch ran)\n`id`"
    command = """
        set -e
        pwd
        ctest --no-tests=error >/dev/null
        python3 /src/project/wal.py
        touch ../beside 2>/dev/null || true
        on-host peer true
        /work/link/ask /work/Makefile && echo old >/work/by-the-old-path
        echo "$SECRET" "$TIMEOUT" "${UNNAMED-dropped}" >variables
        for _ in 1 2; do grep stack /proc/self/maps; done | uniq | wc -l
        nproc
        stat -c %u .
    """
    # Only make's command line counts.
    environment = (f"SECRET={value}", "UNNAMED=1", "TIMEOUT=never", "CPUS=1", "ENV=/etc/profile")

    result = user.run(
        *("env", *environment, "make", "-s", "-C", user.path, "run", f"MODULE={module}"),
        *("DIR=/work/link", "SHARE=/src/project", "ENV=SECRET TIMEOUT PATH", f"CMD={command}"),
    )

    assert result.stdout.split() == ["/work/project/build", "wal", "2", "2", "0"], result.stderr
    assert result.returncode == 0 and not re.search("(?m)^(?!==> Step).", result.stderr)
    assert (build / "variables").read_text() == f"{value} never dropped\n"
    added = {name for name in names_in(build) - before if not re.search("Testing|gcda", name)}
    assert added == {"by-the-old-path", "data.db", "variables"}
    assert names_in(source) == set(PROJECT)
    coverage = user.run("gcov", "-n", "/work/project/build/CMakeFiles/answer.dir/answer.c.gcda")
    assert "Lines executed:100.00%" in coverage.stdout
    assert not list(users_checkout.path.glob("results/run.*"))


def test_the_machine_and_the_network_are_as_asked(users_checkout, module):
    command = f"""{PING}
        nproc
        awk '/MemTotal/ {{ print int($2 / 2^19) }}' /proc/meminfo
        on-host host2 hostname
        cd /sys/module/rust_rxe/parameters && cat max_sge strict card
        ibv_devinfo -d rxe2 | grep -c 'active_mtu.*4096'
        ping vm "$(hostname)"
        getent hosts peer | cut -d' ' -f1
        write='ib_write_bw -x 1 -F -n 20'
        on-host host2 $write -d rxe2 >/dev/null &
        until on-host host2 ss -ltn | grep -q :18515; do sleep 0.1; done
        $write -d rxe0 host2 | grep -c '^ *65536 *20 '
        tc -n switch -j -s qdisc show dev port2
    """

    result = users_checkout.make(
        "run",
        **{"CMD": command, "MODULE": module, "CPUS": 1, "MEMORY": "1G", "HOSTS": 3, "MTU": 9000},
        **{"PARAMS": "max_sge=3", "STRICT": 1, "CARD": "e810", "TIMEOUT": 300},
        NETWORK="loss 10% delay 5ms seed 040",
    )

    *lines, queue = result.stdout.splitlines()
    assert lines == ["1", "1", "host2", "3", "Y", "e810", "1", "3", "192.0.2.2", "1"], result
    (queue,) = json.loads(queue)
    assert queue["options"]["seed"] == 42 and queue["options"]["delay"]["delay"] == 0.005
    # Each write is 16 frames. netem counts a batch as its frames if it passes, and else as one.
    assert queue["packets"] >= 320 and queue["drops"] >= queue["packets"] / 15


def test_a_failure_is_explained_and_its_frames_are_kept(users_checkout, module):
    kept, capture = users_checkout.path / "kept %p, 'here'", users_checkout.path / "new/a.pcap"
    (users_checkout.path / "rules").write_text(
        "# A comment\r\nrxe0: drop rx opcode=write nth=3\r\n"
    )
    command = f"""{PING}
        ping peer peer -S 20000
        ping vm vm -S 20000
        cat /sys/class/infiniband/rxe?/ports/1/hw_counters/sent_pkts
        ibv_rc_pingpong -d rxe0 -g 1 -r 2000000 >/dev/null
        kill -SEGV 0
    """

    result = users_checkout.make(
        "run",
        **{"CMD": command, "MODULE": module, "ARTIFACTS": kept, "PCAP": capture, "TIMEOUT": 300},
        **{"FAULTS": "rxe0: drop rx qp=9999; drop tx qp=9998", "FAULTS_FILE": "rules"},
    )

    first, second, *sent = map(int, result.stdout.split())
    assert (first, second) == (3, 3) and "] Error 139" in result.stderr, result.stderr
    for file, pattern in (
        ("driver.log", r"rust_rxe: rxe0: .*2000000"),
        ("kernel.log", r"rust_rxe: rxe0: .*2000000"),
        ("counters.txt", r"rxe1/1 tx_resent_packets [1-9]"),
        ("faults.txt", r"rxe0: drop rx opcode=write nth=3 +# fired 1 "),
        ("faults.txt", r"rxe1: drop tx qp=9998 +# fired 0 "),
    ):
        assert re.search(pattern, result.stderr), result.stderr
        assert re.search(pattern, (kept / file).read_text())
    assert "rcvd_pkts" not in result.stderr and "rx_malformed" not in result.stderr
    assert next(kept.glob("core.bash.*")).read_bytes().startswith(b"\x7fELF")
    assert {path.stat().st_uid for path in (capture, *kept.iterdir())} == {4242}

    frames = rdpcap(str(capture))
    assert len(frames) == sum(sent) and max(map(len, frames)) <= 1514
    assert [frame.time for frame in frames] == sorted(frame.time for frame in frames)
    for frame in frames:
        copy = Ether(raw(frame))
        copy[BTH].icrc = None
        assert raw(copy) == raw(frame)
    assert Counter(frame[IP].src == frame[IP].dst for frame in frames)[True] > 100
    decoded = subprocess.check_output(["tshark", "-r", capture, "-Y", "infiniband"], text=True)
    assert len(decoded.splitlines()) == len(frames) and "RDMA Write Middle" in decoded


def test_a_hung_command_is_ended_and_its_qps_are_shown(users_checkout, module):
    command = "CMD=trap '' TERM; setsid ibv_rc_pingpong -d rxe0 -g 1 & wait"
    result = users_checkout.run("env", command, f"MODULE={module}", "scripts/run", "--timeout=8")
    assert result.returncode == 124, result.stderr
    for pattern in (r"\d+ Ss .* ibv_rc_pingpong", "type RC state INIT", "waits_for state_rtr"):
        assert re.search(pattern, result.stderr), result.stderr


def test_a_wrong_value_is_named_before_any_set_up(checkout):
    (checkout.path / "scripts/setup").unlink()
    for name, values in {
        "CPUS": ("0", "65", "two", "1+1", "$(touch ran)", "a[`touch ran`]"),
        "MEMORY": ("4", "64M", "999999G", "lots"),
        "HOSTS": ("0", "17", "-1"),
        "MTU": ("351", "65536"),
        "TIMEOUT": ("0", "5m", "1.5"),
        "STRICT": ("2", "maybe"),
        "PROVIDER": ("rxe", "mlx5"),
        "ENV": ("A=1", "$(id)", "IS_NOT_SET"),
        "SHARE": ("absent", "Makefile", "/usr", "/proc/1"),
        "ARTIFACTS": ("Makefile", "Makefile/below"),
        "PCAP": ("scripts", "Makefile/below"),
        "FAULTS_FILE": ("absent", "scripts"),
    }.items():
        for value in values:
            message = checkout.make("run", CMD="true", **{name: value}).stderr.splitlines()[0]
            assert message.startswith(f"error: {name} (--") and f"'{value}'" in message
    assert "no such option: '--cpu'" in checkout.run("scripts/run", "--cpu", "1").stderr
    assert "CPUS (--cpus) needs a value" in checkout.run("scripts/run", "--cpus").stderr
    assert not list(checkout.path.rglob("ran"))


def test_what_the_module_or_netem_would_refuse_is_named_before_a_boot(users_checkout, module):
    (users_checkout.path / "scripts/vm").unlink()
    for name, value, message in (
        ("PARAMS", "max_sge=3 colour=red", "needs the parameter 'colour'"),
        ("PARAMS", "max_sge=33", "max_sge is at most 32, not '33'"),
        ("PARAMS", "max_sge=0x21", "max_sge is at most 32, not '0x21'"),
        ("PARAMS", "max_sge=040 max_sge=0o41", "max_sge is at most 32, not '0o41'"),
        ("PARAMS", "max_qp=0b0", "max_qp is at least 1, not '0b0'"),
        ("PARAMS", "max_gid=1", "max_gid is at least 2, not '1'"),
        ("PARAMS", "max_sge=08", "max_sge is a number, not '08'"),
        ("PARAMS", "max_sge", "max_sge is a number, not ''"),
        ("PARAMS", "ecn=perhaps", "ecn is 1 or 0, not 'perhaps'"),
        ("CARD", "connectx", "e810"),
        ("NETWORK", "lose 1%", "not 'lose 1%'"),
        ("NETWORK", "loss 200%", "not 'loss 200%'"),
        ("NETWORK", "loss 1% seed +1", "not 'loss 1% seed +1'"),
        ("FAULTS", "# a; b\ndrop tx nth=1; explode", "line 2, 'explode'"),
        ("FAULTS", "rxe2: drop tx", "no device 'rxe2'"),
    ):
        result = users_checkout.make("run", CMD="true", MODULE=module, **{name: value})
        assert f"error: {name} (--" in result.stderr and message in result.stderr, result.stderr
    assert not list(users_checkout.path.glob("results/run.*"))


def test_a_failed_set_up_shows_its_step_its_cause_and_its_log(users_checkout):
    result = users_checkout.make("run", CMD="true", PACKAGES="rust-rxe-has-no-such-package")
    step, *_, pointer, _ = result.stderr.splitlines()
    assert re.fullmatch(r"==> Step 1: Installing rust-rxe-has-no-such-package [. ]*\d+ s", step)
    cause = "Unable to locate package"
    assert cause in result.stderr and cause in Path(pointer.split(" is in ")[1]).read_text()


def test_set_up_prints_one_line_for_a_step_however_much_that_says(checkout):
    job = """
        say First; seq 1000; say Second; echo '0 upgraded, 10 newly installed'
        for _ in {1..10}; do printf '%s\\n' Get:1 'Unpacking a' 'Setting up a'; done
    """
    script = f". scripts/lib.sh; . scripts/progress.sh; job() {{ {job} }}; with_progress log job"
    shown = re.sub(r"[ .]+\d+ s\n", "\n", checkout.run("bash", "-c", script).stderr)
    assert shown == "==> Step 1: First\n==> Step 2: Second  20% 40% 60% 80%\n"
    assert "\n1000\n" in (checkout.path / "log").read_text()


def test_the_module_is_built_again_only_if_a_source_has_changed(users_checkout):
    kbuild = 'mkdir -p "$3" && date +%N >"$3/rust_rxe.ko"'
    (users_checkout.path / "scripts/kbuild").write_text(f"#!/bin/sh\n{kbuild}\n")
    source = users_checkout.path / "rust_rxe/wire/icrc.rs"

    def builds():
        result = users_checkout.run("env", "MODULE=", "scripts/vm-module", "stock")
        assert result.returncode == 0, result.stderr
        return "Building" in result.stderr

    assert builds()
    source.touch()
    assert not builds()
    source.write_text("")
    assert builds()
    (users_checkout.path / "results/build/stock/rust_rxe.ko").unlink()
    assert builds()


@pytest.mark.slow
def test_the_strict_mode_shows_the_log_after_a_success_too(users_checkout, module):
    command = "ibv_rc_pingpong -d rxe0 -g 1 -r 2000000 2>/dev/null; true"
    result = users_checkout.make("run", CMD=command, MODULE=module, STRICT=1)
    assert result.returncode == 0 and re.search("rust_rxe: rxe0: .*2000000", result.stderr)


@pytest.mark.slow
def test_sixteen_hosts_reach_each_other_on_a_small_mtu(users_checkout, module):
    command = f"{PING} ls /sys/class/infiniband | wc -l; ping host15 host15 -S 3000"
    result = users_checkout.make("run", CMD=command, MODULE=module, HOSTS=16, MTU=600)
    assert result.stdout.split() == ["16", "3"], result.stderr


@pytest.mark.slow
def test_a_seed_decides_which_frames_are_lost(users_checkout, module):
    command = "busybox ping -c 100 -i 0.02 -W 1 peer | grep -o 'seq=[0-9]*'"
    first, again, other = (
        users_checkout.make("run", CMD=command, MODULE=module, NETWORK=network).stdout.split()
        for network in ("loss 10%", "loss 10%", "loss 10% seed 99")
    )
    assert first == again != other and 60 < len(first) < 100


@pytest.mark.slow
def test_a_crash_leaves_the_console_in_the_artifacts(users_checkout, module):
    crash = "echo c >/proc/sysrq-trigger"
    result = users_checkout.make("run", CMD=crash, MODULE=module, ARTIFACTS="kept")
    assert "] Error 255" in result.stderr
    assert "Kernel panic" in (users_checkout.path / "kept/console.log").read_text()


@pytest.mark.slow
def test_the_machine_ends_with_a_job_that_is_cancelled(users_checkout, module):
    job = f"""
        CMD='touch up; sleep 600' DIR=. MODULE={module} scripts/run --cpus 3 >/dev/null 2>&1 &
        until [ -e up ]; do sleep 0.2; done
        pgrep -f '^/usr/bin/qemu-system.* -smp 3 '
        kill $!
    """
    (emulator,) = users_checkout.run("sh", "-c", job).stdout.split()
    status = Path(f"/proc/{emulator}/cmdline")
    deadline = time.monotonic() + 60
    while status.exists() and status.read_text():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.slow
def test_our_provider_is_used_only_when_the_command_line_asks(users_checkout, module):
    ignored = shutil.ignore_patterns("target", "__pycache__")
    shutil.copytree(
        CHECKOUT / "tools", users_checkout.path / "tools", ignore=ignored, dirs_exist_ok=True
    )
    command = "on-host peer ibv_devinfo -v -d rxe1 | grep -cw XRC"
    with_ours = users_checkout.make("run", CMD=command, MODULE=module, PROVIDER="rust_rxe")
    assert with_ours.stdout == "1\n", with_ours.stderr
    hung = "on-host peer ibv_xsrq_pingpong -d rxe1 -g 1"
    ended = users_checkout.make("run", CMD=hung, MODULE=module, PROVIDER="rust_rxe", TIMEOUT=8)
    assert "type XRC_INI" in ended.stderr and "type XRC_TGT" in ended.stderr, ended.stderr
    inherited = users_checkout.under("env", "PROVIDER=rust_rxe")
    assert inherited.make("run", CMD=command, MODULE=module).stdout == "0\n"


def test_gid_0_works_from_the_start(users_checkout, module):
    command = "on-host peer ip -6 -o address show dev eth0 scope link -tentative | grep -c fe80"
    result = users_checkout.make("run", CMD=command, MODULE=module)
    assert result.stdout == "1\n", result.stderr
