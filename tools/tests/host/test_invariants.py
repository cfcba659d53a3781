# SPDX-License-Identifier: GPL-2.0
"""A broken invariant is loud. Each test plants a bug in a copy of the module, and boots that."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# Two pairs of QPs meet the bug, which only a message of 99 bytes does. A third must still work.
SCRIPT = """
for size in 99 99 100; do
    write="timeout 60 ib_write_bw -x 1 -F -n 9 -t 1 -Q 1 -s $size"
    ip netns exec peer $write -d rxe1 >/dev/null 2>&1 &
    until ip netns exec peer ss -ltn | grep -q :18515; do sleep 0.1; done
    $write -d rxe0 192.0.2.2 >/dev/null 2>&1
    echo "size $size: status $?"
    wait
done
dmesg
"""


@pytest.mark.parametrize(
    ("file", "right", "wrong", "rule"),
    [
        (
            "driver/qp/host.rs",
            "push_within_capacity(cqe).ok()",
            "push_within_capacity(cqe).ok().filter(|()| cqe.length != 99)",
            "a CQE has room",
        ),
        (
            "transport/requester/queue.rs",
            "len.checked_sub(1)",
            "len.checked_sub(1).filter(|_| self.fault.is_some() || entry.request.length != 99)",
            "a request completes once",
        ),
    ],
    ids=["driver", "transport"],
)
def test_it_warns_once_and_fails_only_its_qp(users_checkout, file, right, wrong, rule):
    source = users_checkout.path / "rust_rxe" / file
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))

    result = users_checkout.make("run", CMD=SCRIPT)

    output = result.stdout
    assert output.count("size 99: status 1\n") == 2 and "size 100: status 0" in output, result
    assert output.count("WARNING: ") == 1 and f"rust_rxe: broke the rule that {rule}" in output
    assert output.count(f"failed: a bug in the driver broke the rule that {rule}") == 2
