import pytest
import torch
import torch.nn.functional as F

from bgnmt.model import loss


@pytest.mark.parametrize("objective", [(0, 0, 1), (0.1, 0, 1), (0.1, 2, 2)])
def test_the_chunked_loss_equals_torchs(objective, monkeypatch):
    monkeypatch.setattr(loss, "CPU_CHUNK_LOGITS", 1)
    smoothing, r_drop, passes = objective
    torch.manual_seed(0)
    hidden, output = (
        torch.randn(passes, 600, 8, requires_grad=True),
        torch.randn(30, 8, requires_grad=True),
    )
    labels, weights = torch.randint(30, (600,)), torch.rand(600)
    bias = torch.randn(30, requires_grad=True)

    logits = hidden @ output.T + bias
    each = torch.stack(
        [F.cross_entropy(z, labels, reduction="none", label_smoothing=smoothing) for z in logits]
    )
    log_p = logits.log_softmax(-1)
    divergence = F.kl_div(log_p.flip(0), log_p, reduction="none", log_target=True).sum(-1)
    expected = ((each + r_drop * divergence).mean(0) * weights).sum()
    actual, _ = loss.output_loss(hidden, output, bias, labels, weights, loss.Objective(*objective))

    torch.testing.assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(value / 7, [hidden, output, bias]) for value in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_sampled_outputs_keep_the_labels_and_the_softmaxs_denominator():
    torch.manual_seed(0)
    output, bias, state = torch.randn(2000, 4), 2 * torch.randn(2000), 0.3 * torch.randn(4)
    labels, logits = torch.tensor([7, 1999, 7, 0]), output @ state + bias
    denominators, text = [], bias.argmin()[None]
    for _ in range(300):
        some, their_bias, places = loss.sample_outputs(output, bias, labels, text, 100)
        assert len(some) == 128 and (some == output[text]).all(-1).any()
        torch.testing.assert_close((some @ state + their_bias)[places], logits[labels])
        denominators.append((some @ state + their_bias).exp().sum())
    assert torch.stack(denominators).mean().log() == pytest.approx(
        float(logits.logsumexp(0)), abs=0.02
    )
    assert loss.sample_outputs(output, bias, labels, text, 2000)[0] is output
