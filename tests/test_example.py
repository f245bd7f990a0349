import json
import socket
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "train.py"


def train(project, ranks, out, steps):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    done = project.python(
        *(
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            ranks,
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            port,
        ),
        *(EXAMPLE, "--out", out, "--steps", steps, "--seq-len", 16, "--width", 16),
        GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
        CUDA_VISIBLE_DEVICES="",
        OMP_NUM_THREADS=1,
    )
    assert done.code == 0, done.err
    return [json.loads(line) for line in done.out.splitlines() if line.startswith("{")]


@pytest.mark.slow
def test_a_run_stopped_on_two_ranks_and_resumed_on_one_is_the_unbroken_run(project):
    project.cli("build", "demo", "--no-server", "--workers", 1, "--json").json()
    unbroken = train(project, 1, "unbroken", 8)
    broken = train(project, 2, "broken", 3) + train(project, 1, "broken", 8)
    assert [line["step"] for line in broken] == list(range(1, 9))
    assert [line["sequences"] for line in broken] == [line["sequences"] for line in unbroken]
    assert len({sequence for line in broken for sequence in line["sequences"]}) == 64
    assert [line["loss"] for line in broken] == pytest.approx([line["loss"] for line in unbroken], abs=1e-3)
    assert unbroken[-1]["loss"] < unbroken[0]["loss"]
