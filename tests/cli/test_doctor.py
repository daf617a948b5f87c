from helpers import refusal

from bgnmt.cli import main


def test_an_unknown_device_is_refused_also_from_the_environment(monkeypatch):
    assert "'tpu' is not one of" in refusal("doctor", "--device", "tpu")
    monkeypatch.setenv("DS_ACCELERATOR", "xpu")
    assert "'xpu' is not one of" in refusal("doctor")


def test_what_the_deepspeed_launcher_adds_is_accepted():
    context = main.commands["doctor"].make_context("doctor", ["--local_rank=1", "--json"])
    assert context.params["as_json"] and "local_rank" not in context.params
