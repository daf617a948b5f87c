"""WebDataset shards: tar files whose samples are blocks of packed rows.

Every sample has the same size, so a reader can seek to any of them. A sample's key ends in a CRC
of its bytes, so a reader can check what it reads without reading the rest.
"""

import io
import os
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from bgnmt.errors import UserError

BLOCK_ROWS = 8


class Shard(BaseModel):
    name: str
    blocks: int
    size: int  # bytes in the file
    stride: int  # bytes from one sample to the next
    salt: int  # starts each CRC, so that a shard from other data cannot pass for this one

    def key(self, block: int, content: bytes) -> str:
        return f"{self.name.removesuffix('.tar')}-{block:06d}-{zlib.crc32(content, self.salt):08x}"


def token_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


def write_shard(path: Path, rows: np.ndarray) -> Shard:
    blocks = rows.reshape(-1, BLOCK_ROWS, rows.shape[1])
    shard = Shard(name=path.name, blocks=len(blocks), size=0, stride=0, salt=zlib.crc32(rows.data))
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, block in enumerate(blocks):
            buffer = io.BytesIO()
            np.save(buffer, block)
            content = buffer.getvalue()
            member = tarfile.TarInfo(f"{shard.key(number, content)}.npy")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        shard.stride = tar.offset // len(blocks)
    shard.size = path.stat().st_size
    return shard


def read_blocks(folder: Path, shard: Shard, blocks: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Return the tokens of the given blocks, one after another."""
    from webdataset.tariterators import group_by_keys, tar_file_expander  # these import torch

    path = folder / shard.name
    with path.open("rb", buffering=0) as file:
        wanted = b"".join(os.pread(file.fileno(), shard.stride, n * shard.stride) for n in blocks)
    source = {"url": shard.name, "stream": io.BytesIO(wanted)}
    samples = list(group_by_keys(tar_file_expander([source], handler=lambda error: False)))
    contents = [sample.get("npy", b"") for sample in samples]
    if len(samples) != len(blocks) or any(
        sample["__key__"] != shard.key(block, content)
        for sample, block, content in zip(samples, blocks, contents, strict=True)
    ):
        raise damaged(path)
    header = contents[0].index(b"\n", 10) + 1  # an .npy header ends in a newline
    return np.frombuffer(b"".join(content[header:] for content in contents), dtype)


def damaged(path: Path) -> UserError:
    return UserError(
        f"The shard {path} is missing, cut short or altered. Copy it again, or run the same "
        "`bgnmt prepare` command to rebuild it."
    )
