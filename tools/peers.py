"""Running Eole and Sockeye on bgnmt's tokens, for benchmark_training.py."""

import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, harmonic_mean

from bgnmt.errors import UserError
from bgnmt.recipe import Recipe


@dataclass
class Workload:
    recipe: Recipe
    vocab_size: int
    pairs: list[tuple[list[int], list[int]]]
    updates: int
    folder: Path
    on_gpu: bool

    @property
    def warm_up(self) -> int:
        return self.updates // 5

    @property
    def tokens_per_pair(self) -> float:
        return fmean(len(source) + len(target) + 3 for source, target in self.pairs)

    def write(self, name: str, lines: list[list[int]]) -> str:
        (self.folder / name).write_text("".join(" ".join(map(str, line)) + "\n" for line in lines))
        return str(self.folder / name)


def eole_pairs_per_second(program: Path, work: Workload) -> float:
    shape, folder = work.recipe.model, work.folder
    text = work.write("eole.txt", [[*source, 3, *target] for source, target in work.pairs])
    (folder / "eole.vocab").write_text(
        "".join(f"{token}\t1\n" for token in range(4, work.vocab_size))
    )
    config = {
        "data": {"corpus": {"path_src": text}},
        "src_vocab": str(folder / "eole.vocab"),
        "src_vocab_size": work.vocab_size,
        "share_vocab": True,
        "report_every": work.warm_up,
        "model": {
            "architecture": "transformer_lm",
            "layers": shape.layers,
            "hidden_size": shape.width,
            "heads": shape.heads,
            "transformer_ff": shape.feed_forward,
            "mlp_activation_fn": "gelu",
            "share_decoder_embeddings": True,
            "embeddings": {
                "word_vec_size": shape.width,
                "position_encoding_type": "SinusoidalInterleaved",
            },
        },
        "training": {
            "model_path": str(folder / "eole"),
            "train_steps": work.updates,
            "batch_type": "tokens",
            "batch_size": work.recipe.train.batch_tokens,
            "bucket_size": 32768,
            "num_workers": 3 if work.on_gpu else 0,
            "optim": "adamw",
            "learning_rate": 1e-4,
            "dropout": [shape.dropout],
            "attention_dropout": [0.0],
            "self_attn_backend": "pytorch",
            "compute_dtype": "bf16" if work.on_gpu else "fp32",
            "gpu_ranks": [0] if work.on_gpu else [],
        },
    }
    (folder / "eole.yaml").write_text(json.dumps(config))  # JSON is YAML
    reports = _reports(
        [str(program), "train", "-config", str(folder / "eole.yaml")], r"sents: +(\d+)"
    )
    return sum(pairs for _, pairs in reports[1:]) / (reports[-1][0] - reports[0][0])


def sockeye_pairs_per_second(program: Path, work: Workload) -> float:
    """Sockeye has no decoder-only model, so it gets an encoder-decoder with as many layers."""
    shape, words = work.recipe.model, ["<pad>", "<unk>", "<s>", "</s>"]
    words += map(str, range(4, work.vocab_size))
    vocabulary = work.folder / "sockeye.json"
    vocabulary.write_text(json.dumps({word: token for token, word in enumerate(words)}))
    sources, targets = map(list, zip(*work.pairs, strict=True))
    options = {
        "source": work.write("source", sources),
        "target": work.write("target", targets),
        "validation-source": work.write("valid-source", sources[:10]),
        "validation-target": work.write("valid-target", targets[:10]),
        "source-vocab": vocabulary,
        "target-vocab": vocabulary,
        "output": work.folder / "sockeye",
        "num-layers": shape.layers // 2,
        "transformer-model-size": shape.width,
        "transformer-attention-heads": shape.heads,
        "transformer-feed-forward-num-hidden": shape.feed_forward,
        "transformer-dropout-attention": 0,
        "transformer-dropout-act": 0,
        "batch-type": "max-word",
        "batch-size": work.recipe.train.batch_tokens // 2,  # it counts the target alone
        "batch-sentences-multiple-of": 8 if work.on_gpu else 1,
        "max-updates": max(160, work.updates),  # it reports every 50
        "decode-and-evaluate": 0,
    }
    command = [str(program), "--shared-vocab", "--amp" if work.on_gpu else "--use-cpu"]
    command += [f"--{name}={value}" for name, value in options.items()]
    return harmonic_mean(rate for _, rate in _reports(command, r"s/sec=([\d.]+)")[1:])


def _reports(command: list[str], pattern: str) -> list[tuple[float, float]]:
    """Return the time at which each matching log line came, and the number in it."""
    reports, log = [], []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or []:
            log.append(line)
            if match := re.search(pattern, line):
                reports.append((time.perf_counter(), float(match[1])))
    if len(reports) < 2:
        raise UserError(f"{command[0]} did not train:\n{''.join(log[-20:])}")
    return reports
