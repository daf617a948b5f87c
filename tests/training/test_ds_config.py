from pathlib import Path

import pytest
from engines import HUGGING_FACE, command_for
from helpers import (
    bgnmt,
)

from bgnmt.runs.run import Run
from bgnmt.training.ds_config import choose_precision, read_config


def test_a_scheduler_without_a_type_is_the_cosine(data):
    bgnmt(*command_for(data, {"scheduler": {"params": {"warmup_type": "log"}}}), "--stop-after", 1)
    scheduler = Run(Path("run")).record().deepspeed_config["scheduler"]
    assert (scheduler["type"], scheduler["params"]["warmup_type"]) == ("WarmupCosineLR", "log")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (HUGGING_FACE, ["bf16", "fp16", "fp32"]),
        ({}, ["bf16", "fp32", "fp32"]),
        ({"fp16": {"enabled": True}}, ["fp16"] * 3),
        ({"fp16": {"enabled": "auto"}, "bf16": {"enabled": "false"}}, ["fp16", "fp16", "fp32"]),
    ],
)
def test_precision_follows_the_device(config, expected):
    devices = [("bf16", "fp16", "fp32"), ("fp16", "fp32"), ("fp32",)]
    assert [choose_precision(config, fast) for fast in devices] == expected
    on_cpu_with_bf16 = choose_precision(config, ("bf16", "fp32"))
    assert on_cpu_with_bf16 == (expected[0] if expected[0] == "bf16" else expected[2])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding):
    text = '{\r\n  // for a T4\r\n  "bfloat16": {"enabled": false,},\r\n}'
    Path("ds.json").write_bytes(text.encode(encoding))
    assert read_config("ds.json") == {"bf16": {"enabled": False}}
