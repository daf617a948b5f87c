"""A run's numbers over time: `metrics.jsonl`, and the same for TensorBoard."""

import json
import math
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import torch
from torch.utils.tensorboard import SummaryWriter

from bgnmt import storage
from bgnmt.model.linear import product
from bgnmt.runs.run import Run

Record = dict[str, Any]

# Dense bf16 FLOP/s, by part of the device's name, from NVIDIA's data sheets.
PEAK_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}
TRAIN_TAGS = ("loss", "lr", "gradient_norm", "tokens_per_second", "mfu", "skipped")


def read_metrics(path: Path) -> list[Record]:
    """Return the records, without any that a kill or a crash has damaged."""
    records = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            records.append(json.loads(line.decode()))
    return records


class Metrics:
    def __init__(self, run: Run, step: int) -> None:
        """Forget what came after `step`, since the run will now repeat it."""
        self.path = run.metrics
        kept = [record for record in read_metrics(self.path) if record["step"] <= step]
        with storage.whole_file(self.path) as draft:
            draft.write_text("".join(map(_line, kept)), encoding="utf-8")
        shutil.rmtree(run.folder / "tensorboard", ignore_errors=True)
        self.board = SummaryWriter(str(run.folder / "tensorboard"), max_queue=1000, flush_secs=10)
        for record in kept:
            self._show(record)

    def write(self, record: Record) -> None:
        finite = {k: v for k, v in record.items() if not isinstance(v, float) or math.isfinite(v)}
        record = finite | {"time": round(time.time(), 3)}
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_line(record))
        self._show(record)

    def _show(self, record: Record) -> None:
        when = record["step"], record["time"]
        for name, value in record.items():
            if name in TRAIN_TAGS:
                self.board.add_scalar(f"train/{name}", value, *when)
            elif name == "valid_samples":
                self.board.add_text("valid/samples", _as_markdown(value), *when)
            elif name.startswith("valid_"):
                self.board.add_scalar(name.replace("_", "/", 1), value, *when)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.board.close()


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"


def _as_markdown(samples: list[list[str]]) -> str:
    """Indent every line: a code block shows users' text as it is, whatever marks it holds."""
    labels = ("source", "reference", "model")
    return "\n".join(
        "".join(
            f"    {label:<11}{' '.join(text.split())}\n"
            for label, text in zip(labels, sample, strict=True)
        )
        for sample in samples
    )


def peak_flops(device: torch.device, bf16: bool) -> float:
    """Return the rate that MFU is a share of: the data sheet's, or that of a large product."""
    on_gpu = device.type == "cuda"
    if on_gpu and bf16:
        for name, flops in PEAK_FLOPS.items():
            if name in torch.cuda.get_device_name(device):
                return flops
    size, times = 4096 if on_gpu else 768, []
    x = torch.ones(size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    for _ in range(4):
        start = time.perf_counter()
        product(x, x)[0, 0].item()
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)
