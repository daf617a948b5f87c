"""WebDataset shards: tar files whose samples are blocks of packed rows.

Every sample has the same size, so a reader can seek to any of them. A sample's key ends in a CRC
of its bytes, so a reader can check what it reads without reading the rest.
"""

import io
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

BLOCK_ROWS = 8


class Shard(BaseModel):
    """What a reader must know of one tar file."""

    name: str
    blocks: int
    size: int  # bytes in the file
    stride: int  # bytes from one sample to the next
    salt: int  # starts each CRC, so that a shard from other data cannot pass for this one

    def key(self, block: int, content: bytes) -> str:
        """Return the WebDataset key of the sample that holds a block."""
        return f"{self.name.removesuffix('.tar')}-{block:06d}-{zlib.crc32(content, self.salt):08x}"


def token_dtype(vocab_size: int) -> np.dtype:
    """Return the smallest type that holds every token id."""
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


def write_shard(path: Path, rows: np.ndarray) -> Shard:
    """Write packed rows, whose number is a multiple of `BLOCK_ROWS`, as a tar file."""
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


def decode_blocks(
    shard: Shard, blocks: Sequence[int], samples: Sequence[bytes], dtype: np.dtype
) -> np.ndarray | None:
    """Return the tokens in the bytes of some of a shard's samples, or None if any is damaged."""
    from webdataset.tariterators import group_by_keys, tar_file_expander  # these import torch

    source = {"url": shard.name, "stream": io.BytesIO(b"".join(samples))}
    found = list(group_by_keys(tar_file_expander([source], handler=lambda error: False)))
    contents = [sample.get("npy", b"") for sample in found]
    if len(found) != len(blocks) or any(
        sample["__key__"] != shard.key(block, content)
        for sample, block, content in zip(found, blocks, contents, strict=True)
    ):
        return None
    header = contents[0].index(b"\n", 10) + 1  # an .npy header ends in a newline
    return np.frombuffer(b"".join(content[header:] for content in contents), dtype)
