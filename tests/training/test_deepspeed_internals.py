"""Each of these fails if DeepSpeed moves a private part that we rely on."""

import pytest
import torch
from engines import start_engine

from bgnmt.training.ranks import import_deepspeed


def test_no_op_is_built_on_a_cpu():
    import_deepspeed(torch.device("cpu"))
    from deepspeed.comm.torch import build_shm_op

    assert build_shm_op() is None


@pytest.mark.parametrize("stage", range(4))
def test_the_partitions_hold_the_models_weights(data, stage):
    config = {"zero_optimization": {"stage": stage}}
    engine, _ = start_engine(data, config, **{"model.attention": "prefix"})  # starts at random
    torch.manual_seed(engine.plan.recipe.train.seed)
    fresh = type(engine.model)(engine.plan.recipe, engine.plan.vocab_size)
    torch.testing.assert_close(engine.gather("weights", torch.device("cpu")), fresh.state_dict())


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_zero_takes_our_norm_and_not_its_own(data, stage):
    engine, part = start_engine(data, {"zero_optimization": {"stage": stage}})
    zero = engine.deepspeed.optimizer
    assert zero.get_grad_norm_direct
    zero.get_grad_norm_direct = zero.has_overflow_partitioned_grads_serial = None
    assert engine.update(0, part).gradient_norm > 0


@pytest.mark.parametrize("stage", range(4))
def test_the_loss_scale_changes_no_gradient(data, stage):
    fp16 = {"enabled": True, "initial_scale_power": 4, "loss_scale_window": 1}
    config = {"zero_optimization": {"stage": stage}}
    settings = {"model.dropout": 0, "train.clip_norm": 0}
    exact, part = start_engine(data, config, **settings)
    exact.update(0, part), exact.update(1, part)
    expected = exact.gather("momentum", torch.device("cpu"))
    exact.close()
    half, _ = start_engine(data, config | {"fp16": fp16}, **settings)
    half.update(0, part), half.update(1, part)
    assert half.scaler.state()["cur_scale"] > 16
    for name, momentum in half.gather("momentum", torch.device("cpu")).items():
        assert (momentum - expected[name]).norm() < 0.02 * momentum.norm()


def test_a_trial_changes_nothing_and_monitors_get_only_our_events(data, tmp_path):
    monitor = {"enabled": True, "output_path": "csv", "job_name": "job"}
    engine, part = start_engine(data, {"zero_optimization": {"stage": 2}, "csv_monitor": monitor})
    assert all(engine._try_update(part).gradients for _ in range(3))
    assert not engine.gather("momentum", torch.device("cpu"))["embedding"].any()
    assert engine.update(0, part).rate == 0
    engine.monitor([("train/loss", 1.0, 1)])
    assert [path.name for path in tmp_path.glob("csv/job/*")] == ["train_loss.csv"]
