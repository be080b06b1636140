"""Generates the voxels of LiDAR-like sweeps: a spinning scanner over uneven ground, among vehicles, walls and trees."""

import numpy as np
import numpy.typing as npt
import torch

GRID = [41, 1504, 1504]  # z, y, x
VOXEL = np.array([0.15, 0.1, 0.1])  # In metres.
_SCANNER_HEIGHT = 2.4  # Above the grid's floor.

_Array = npt.NDArray[np.float64]


def _scan(random: np.random.Generator, beams: int, reach: float) -> _Array:
    """The points of one turn, in the order in which they are measured, from the scanner."""
    turns = 32 * beams
    azimuth = np.linspace(0, 2 * np.pi, turns, endpoint=False)[:, None]
    slope = np.tan(np.radians(np.linspace(-18, 2.4, beams)))[None, :]
    ground = -1.8 + 0.25 * np.sin(3 * azimuth)
    distance = np.where(slope < 0, ground / np.minimum(slope, -1e-6), np.inf)
    for _ in range(80):
        bearing, away = random.uniform(0, 2 * np.pi), random.uniform(0.12, 0.95) * reach
        # Half its width and its height, and how deep a ray may get into it.
        width, height, depth = [(1.5, 1.6, 0.05), (4.0, 5.0, 0.05), (1.2, 5.0, 1.5)][
            random.choice(3, p=[0.5, 0.15, 0.35])
        ]
        turn = (azimuth - bearing + np.pi) % (2 * np.pi) - np.pi
        seen = np.flatnonzero(np.abs(turn) < width * reach / 75 / away)
        face = away / np.cos(turn[seen]) + depth * random.random((len(seen), beams))
        distance[seen] = np.where(
            slope * face < ground[seen] + height, np.minimum(distance[seen], face), distance[seen]
        )
    distance = np.minimum(distance, 2 * reach) + random.normal(0, 0.02, distance.shape)
    return np.stack([slope * distance, np.sin(azimuth) * distance, np.cos(azimuth) * distance], -1).reshape(-1, 3)


def sweep(sites: int, seed: int = 0, cells: int = GRID[1]) -> tuple[torch.Tensor, torch.Tensor]:
    """Features [sites, 4] and int32 coordinates [sites, 4], within `cells` of the grid's corner along y and x."""
    reach, beams = cells * VOXEL[1] / 2, 8
    while True:
        points = _scan(np.random.default_rng(seed), beams, reach)
        voxels = np.floor((points + np.array([_SCANNER_HEIGHT, reach, reach])) / VOXEL).astype(np.int64)
        shape = (GRID[0] - 1, cells, cells)
        inside = np.flatnonzero(((voxels >= 0) & (voxels < shape)).all(1))
        firsts = inside[np.unique(np.ravel_multi_index(tuple(voxels[inside].T), shape), return_index=True)[1]]
        if len(firsts) >= sites:
            break
        if beams > 512:
            raise ValueError(f"a sweep over {cells} x {cells} cells has fewer than {sites} sites")
        beams = int(beams * min(2, 1.02 * (sites / len(firsts)) ** 0.5)) + 1
    random = np.random.default_rng(seed)
    kept = np.sort(random.choice(firsts, sites, replace=False))
    features = np.column_stack([points[kept] / [2, reach, reach], random.random(sites)])
    coordinates = np.column_stack([np.zeros(sites), voxels[kept]])
    return torch.tensor(features, dtype=torch.float32), torch.tensor(coordinates, dtype=torch.int32)
