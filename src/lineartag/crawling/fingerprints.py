"""MinHash signatures and locality-sensitive hashing, which find near-duplicate texts without comparing all pairs."""

import hashlib
import re
import zlib

import numpy as np

SHINGLE_WORDS = 3
HASH_COUNT = 128
# Two texts with a Jaccard similarity of 0.8 match in at least one of 21 bands of 6 hashes with probability 0.998.
BAND_COUNT = 21
NEAR_DUPLICATE_SIMILARITY = 0.8
# Shorter texts are often similar by chance.
MIN_WORDS = 40
SHINGLES_PER_CHUNK = 4_096

# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
# Stored signatures depend on these values, so they come from a hash function: a random generator's output may change.
_FACTORS, _OFFSETS = np.frombuffer(hashlib.shake_128(b"lineartag").digest(16 * HASH_COUNT), "<u8").reshape(2, -1, 1)


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def compute_signature(text: str) -> bytes:
    """Return HASH_COUNT little-endian uint32 values, or b"" if `text` has fewer than MIN_WORDS words."""
    words = split_words(text)
    if len(words) < MIN_WORDS:
        return b""
    shingles = zip(*(words[start:] for start in range(SHINGLE_WORDS)), strict=False)
    codes = np.fromiter((zlib.crc32(" ".join(shingle).encode()) for shingle in shingles), np.uint64)
    chunks = np.array_split(codes, len(codes) // SHINGLES_PER_CHUNK + 1)
    minima = np.min([((_FACTORS * chunk + _OFFSETS) >> np.uint64(32)).min(axis=1) for chunk in chunks], axis=0)
    return bytes(minima.astype("<u4").tobytes())


def estimate_similarity(first: bytes, second: bytes) -> float:
    """Estimate the Jaccard similarity of two texts' shingles from their signatures. Return 0 if either is empty."""
    return float(np.mean(np.frombuffer(first, "<u4") == np.frombuffer(second, "<u4"))) if first and second else 0.0


def compute_band_keys(signature: bytes) -> list[int]:
    """Return one index key for each band. Near-duplicates share at least one key with high probability."""
    size = 4 * (HASH_COUNT // BAND_COUNT)
    return [band << 32 | zlib.crc32(signature[band * size :][:size]) for band in range(BAND_COUNT if signature else 0)]
