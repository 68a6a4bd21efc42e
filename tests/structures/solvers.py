"""Steers the planner, which on small data would never choose some solvers."""

import numpy as np

from phyloformula.latent.joint import Choice
from phyloformula.latent.sparse_field import SparseField
from phyloformula.latent.spectral_field import SpectralField


def use_solver(monkeypatch, solver):
    """Make the planner prefer one solver wherever it applies."""
    if solver is not SpectralField:
        monkeypatch.setattr(Choice, "_spectral", lambda self, layer: np.inf)
    else:
        monkeypatch.setattr(Choice, "_spectral", lambda self, layer: 0.0)
    slowness = 0.0 if solver is SparseField else 1e30
    monkeypatch.setattr(Choice, "_with_factor", lambda self, blocks, time: slowness)
