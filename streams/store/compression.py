"""Compresses states, steps and summaries. A row that an earlier release stored uncompressed is read as it is."""

import sys
from pathlib import Path

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAGIC = b"\x28\xb5\x2f\xfd"  # starts a Zstandard frame, and no row of MessagePack or JSON
DamagedFrame = zstd.ZstdError
# The rows of one made-up session, which supply the field names that every row repeats. Stored rows need it unchanged.
_DICTIONARY = zstd.ZstdDict(Path(__file__).with_name("dictionary.bin").read_bytes(), is_raw=True)
# Most of what is left is hashes, so higher levels take twice as long to save 5%.
_OPTIONS: dict[int, int] = {zstd.CompressionParameter.compression_level: -1, zstd.CompressionParameter.checksum_flag: 1}
_compressor = zstd.ZstdCompressor(options=_OPTIONS, zstd_dict=_DICTIONARY.as_digested_dict)


def compressed(row: bytes) -> bytes:
    return _compressor.compress(row, _compressor.FLUSH_FRAME)


def decompressed(row: bytes) -> bytes:
    return zstd.decompress(row, _DICTIONARY) if type(row) is bytes and row.startswith(MAGIC) else row
