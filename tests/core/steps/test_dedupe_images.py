"""The perceptual hash, and the search for near hashes against brute force."""

import io

import numpy as np
import pytest
from PIL import Image

from tfrebuild.core.steps.dedupe.near_images import best_matches, block_masks
from tfrebuild.core.steps.dedupe.perceptual import likeness_of

Y, X = np.mgrid[:96, :128]
PATTERN = np.uint8(np.stack([X * X // 37 + Y * 3, X * Y // 29 + X, Y * Y // 11 + 2 * X], axis=2) % 256)


def encoded(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(stored := io.BytesIO(), kind, **options)
    return stored.getvalue()


def distance(a, b):
    return (likeness_of(a).bits ^ likeness_of(b).bits).bit_count()


def test_the_hash_is_pinned():
    images = [encoded(PATTERN), encoded(PATTERN[::-1, :, 1]), encoded(PATTERN * 0)]
    assert [f"{likeness_of(image).bits:016x}" for image in images] == [
        "6f3292a9d3016c27",
        "6e5da05030e0833b",
        "ae0a454f61ccecd7",
    ]


def test_what_looks_the_same_hashes_the_same():
    exif = Image.Exif()
    exif[0x0112] = 6
    hidden = np.dstack([PATTERN, np.where(X < 30, 0, 255)]).astype(np.uint8)
    grey = PATTERN[..., 0]
    for kind in ("JPEG", "TIFF", "WEBP", "PNG"):
        assert distance(encoded(PATTERN), encoded(np.rot90(PATTERN), kind, exif=exif)) <= 3, kind
    assert distance(encoded(hidden), encoded(np.where(X[..., None] < 30, np.uint8(255), PATTERN))) == 0
    assert distance(encoded(grey), encoded(grey.astype(np.uint16) * 200)) <= 1
    assert distance(encoded(PATTERN), encoded(PATTERN[:, ::-1])) > 16


def test_flat_images_are_known_by_their_pixels():
    blank = np.full((96, 128), 255, np.uint8)
    mark = np.where((abs(X - 40) < 5) & (abs(Y - 30) < 5), 0, 255).astype(np.uint8)
    flat = [blank, blank - 1, blank[:50], mark, mark // 2, X.astype(np.uint8), np.uint8(Y > 40) * 200]
    found = [likeness_of(encoded(pixels)) for pixels in flat]
    assert all(each.is_flat for each in found)
    assert len({each.bits for each in found}) == len(flat)
    assert likeness_of(encoded(mark, "BMP")).bits == found[3].bits


@pytest.mark.parametrize("most", [0, 1, 5, 16])
def test_near_hashes_share_a_key(most):
    random = np.random.default_rng(most)
    for _ in range(300):
        differing = np.uint64(sum(1 << int(bit) for bit in random.choice(64, most, replace=False)))
        assert not (block_masks(most) & differing).all()


@pytest.mark.parametrize("seed", range(4))
def test_best_matches_against_brute_force(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 5, 200)
    bits = random.integers(0, 128, 200).astype(np.uint64) << np.uint64(19 * seed)
    ranks = random.permutation(200)
    may_win = random.random(200) < (1, 0.5, 0.1, 0)[seed]
    expected = []
    for row in range(200):
        is_near = np.array([int(each ^ bits[row]).bit_count() <= 2 for each in bits])
        rivals = np.flatnonzero((codes == codes[row]) & (ranks < ranks[row]) & may_win & is_near)
        expected.append(rivals[ranks[rivals].argmin()] if len(rivals) else -1)
    assert best_matches(codes, bits, ranks, may_win, 2).tolist() == expected
