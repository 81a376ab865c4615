"""The loop that sorts photons by their path length in each layer."""

from typing import Any

import numba
import numpy as np

from hsqtool.numerics.compiled import make_ready


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def add_photons(
    counts: Any, moves: Any, scales: Any, cells: Any, shares: Any, seen_by: Any, chances: Any, rows: Any, near: Any
) -> None:
    """Add each photon's chance of being collected to the four cells of `counts` around its path lengths.

    Parameters
    ----------
    counts : (top length, bottom length, fibre)
    moves : (4, photon)
        Displacements in x and y in the top layer, then in the bottom one, in free paths.
    scales : (2,)
        Each layer's free path, in rows of `chances`.
    cells, shares : (photon, 2), (photon, 4)
        The first of its cells along each axis, and its weight in each cell.
    seen_by, chances : (distance, rank)
        The fibres that can collect a photon, the likeliest first. The last row is beyond them all.
    rows, near : (photon,)
        Working space.
    """
    top, bottom, beyond = scales[0], scales[1], np.float32(len(chances) - 1)
    x1, y1, x2, y2 = moves[0], moves[1], moves[2], moves[3]
    for i in range(len(rows)):
        x, y = x1[i] * top + x2[i] * bottom, y1[i] * top + y2[i] * bottom
        rows[i] = np.int32(min(np.sqrt(x * x + y * y), beyond))
    found = np.uint64(0)
    for i in range(len(rows)):
        near[found] = i
        found += np.uint64(chances[rows[i], 0] > 0)
    for i in range(np.int64(found)):
        photon = near[np.uint64(i)]
        row, j, k = rows[photon], cells[photon, 0], cells[photon, 1]
        next_j, next_k = np.uint32(j + 1), np.uint32(k + 1)
        for rank in range(chances.shape[1]):
            fibre, chance = seen_by[row, rank], chances[row, rank]
            counts[j, k, fibre] += chance * shares[photon, 0]
            counts[j, next_k, fibre] += chance * shares[photon, 1]
            counts[next_j, k, fibre] += chance * shares[photon, 2]
            counts[next_j, next_k, fibre] += chance * shares[photon, 3]


def make_binning_ready() -> None:
    """Load or compile `add_photons` for the types that it is given."""
    floats, bytes_, space = np.zeros((4, 0), np.float32), np.zeros((0, 0), np.uint8), np.zeros(0, np.uint32)
    arguments = np.zeros((0, 0, 0)), floats, np.ones(2, np.float32), bytes_, floats, bytes_, floats, space, space
    make_ready(add_photons, lambda: add_photons(*arguments), "the binning of paths")
