import json
import socket
import sys
from pathlib import Path

import torch
from helpers import bgnmt, finish, free_port, shell, start

from bgnmt.training import doctor
from bgnmt.training.ranks import Ranks

ALONE = Ranks(0, 1, torch.device("cpu"))


def test_under_the_deepspeed_launcher():
    launcher = ["deepspeed", "--num_gpus", 2, "--master_port", free_port(), "--module"]
    out, _ = shell(*launcher, "bgnmt", "doctor", "--json")
    (report,) = (json.loads(line) for line in out.splitlines() if line.startswith("{"))
    checks = {check["check"]: check["detail"] for check in report["checks"]}
    assert report["works"] and len(checks) == 7
    assert "2 x CPU" in checks["devices"] and "right on 2 ranks" in checks["all-reduce"]
    assert "tokens/s" in checks["training"] and not list(Path().iterdir())


def test_a_failure_names_its_remedy_and_sets_the_status():
    result = bgnmt("doctor", "--folder", "missing", "--deepspeed_config", "none.json", fails=True)
    assert "Cannot write to" in result.stdout and "--folder" in result.stdout
    assert "Shipped are zero1" in result.stdout and "will not work" in result.stdout
    if not torch.cuda.is_available():
        report = json.loads(bgnmt("doctor", "--device", "cuda", "--json", fails=True).stdout)
        assert not report["works"] and "nvidia-smi" in report["checks"][0]["detail"]


def test_a_missing_compiler_is_a_warning(monkeypatch):
    assert doctor.check_compiler(ALONE).status == "ok"
    monkeypatch.setenv("CC", "no-such-cc")
    assert doctor.check_compiler(ALONE)[1:3] == (
        "warning",
        f"missing on {socket.gethostname()}: a C compiler",
    )


def test_a_rank_that_never_joins_is_reported():
    program = "from bgnmt.training import doctor; doctor.JOIN_SECONDS = 1; import bgnmt.__main__"
    ranks = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    process = start(
        sys.executable, "-c", program, "doctor", env=ranks | {"MASTER_PORT": str(free_port())}
    )
    out, log = finish(process, status=1)
    assert "no answer in 1 s" in out and "NCCL_SOCKET_IFNAME" in out, log
