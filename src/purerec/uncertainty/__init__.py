"""A Gaussian per user group and item category."""

from purerec.uncertainty.fitting import fit_gaussians
from purerec.uncertainty.gaussians import Beliefs, Gaussians

__all__ = ["Beliefs", "Gaussians", "fit_gaussians"]
