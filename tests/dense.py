"""Dense covariances of pixels from the infinite plane's correlations, sharing no code with the model.

Hankel transforms give xi_+, xi_- and the convergence-shear correlation at any separation, and quadrature
over the overlap of two square pixels averages them.
"""

import numpy as np
from scipy import linalg, special
from scipy.interpolate import CubicSpline


def correlation_functions(ell, spectra, pixel):
    """Splines in ln(theta) of int ell dell / 2 pi C J_n(ell theta) for n = 0, 2, 4."""
    theta = np.geomspace(1e-3 * pixel, 200 * pixel, 300)
    # At each angle, integrate in x = ell theta, with a smooth cut-off far beyond the last scale that matters.
    x = np.r_[np.geomspace(1e-7, 1, 400)[:-1], np.arange(1, 400, 0.1)]
    weights = np.gradient(x) * x * np.exp(-((x / 200) ** 4)) / (2 * np.pi)
    bessel = special.jv(np.array([0, 2, 4])[:, None], x) * weights
    spline = CubicSpline(np.log(ell), spectra, axis=-1, extrapolate=False)
    values = [np.nan_to_num(spline(np.log(x / angle))) @ bessel.T / angle**2 for angle in theta]
    return CubicSpline(np.log(theta), np.array(values))


def lag_table(ell, spectra, shape, pixel):
    """Covariances of (kappa, gamma1, gamma2) in two pixels: (lag y, lag x, bin, bin, field, field)."""
    functions = correlation_functions(ell, spectra, pixel)

    def averaged(lag_y, lag_x, order):
        nodes, weights = np.polynomial.legendre.leggauss(order)
        offset = np.r_[nodes - 1, nodes + 1] / 2
        overlap = np.tile(weights, 2) / 2 * (1 - np.abs(offset))
        z = (lag_x[..., None, None] + offset) + 1j * (lag_y[..., None, None] + offset[:, None])
        plus, cross, minus = np.moveaxis(functions(np.log(np.abs(z) * pixel)), -1, 0)
        two = ((z / np.abs(z)) ** 2)[..., None, None]
        four = two**2
        matrix = [
            [plus, -cross * two.real, -cross * two.imag],
            [-cross * two.real, (plus + minus * four.real) / 2, minus * four.imag / 2],
            [-cross * two.imag, minus * four.imag / 2, (plus - minus * four.real) / 2],
        ]
        return np.einsum("ab...pqij,p,q->...ijab", np.array(matrix), overlap, overlap, optimize=True)

    lag_y, lag_x = np.mgrid[1 - shape[0] : shape[0], 1 - shape[1] : shape[1]]
    table = averaged(lag_y, lag_x, 3)
    near = np.maximum(np.abs(lag_y), np.abs(lag_x)) <= 3
    table[near] = averaged(lag_y[near], lag_x[near], 24)
    return table


def covariance(ell, spectra, shape, pixel):
    """The covariance of all pixels, with rows ordered (bin, field, y, x)."""
    table = lag_table(ell, spectra, shape, pixel)
    y, x = (index.ravel() for index in np.indices(shape))
    blocks = table[y[:, None] - y + shape[0] - 1, x[:, None] - x + shape[1] - 1]
    size = 3 * len(spectra) * y.size
    return blocks.transpose(2, 4, 0, 3, 5, 1).reshape(size, size)


class AmplitudeModel:
    """The exact likelihood of amplitudes, and the exact maps, for the shear `maps`."""

    def __init__(self, ell, spectra, maps):
        self.shape = (maps.n_bins, 3, *maps.patch.shape)
        self.full = covariance(ell, spectra, maps.patch.shape, maps.patch.pixel)
        self.bins = np.indices(self.shape)[0].ravel()
        mask = np.stack([maps.mask] * 2, axis=1)
        self.observed = np.concatenate([np.zeros_like(mask[:, :1]), mask], axis=1).ravel()
        self.signal = self.full[np.ix_(self.observed, self.observed)]
        self.data, self.noise = maps.shear[mask], np.stack([maps.variance] * 2, axis=1)[mask]

    def factor(self, amplitudes):
        scale = amplitudes[self.bins[self.observed]]
        total = scale[:, None] * self.signal * scale
        total.flat[:: len(total) + 1] += self.noise
        return linalg.cholesky(total.T, lower=True, overwrite_a=True, check_finite=False)

    def log_likelihood(self, amplitudes):
        factor = self.factor(amplitudes)
        white = linalg.solve_triangular(factor, self.data, lower=True, check_finite=False)
        return -white @ white / 2 - np.log(factor.diagonal()).sum()

    def maps(self, amplitudes):
        """The mean and variance of every field, given the amplitudes."""
        factor, scale = self.factor(amplitudes), amplitudes[self.bins]
        cross = scale[self.observed, None] * self.full[self.observed] * scale
        gain = linalg.solve_triangular(factor, cross, lower=True)
        mean = linalg.solve_triangular(factor, self.data, lower=True) @ gain
        variance = scale**2 * self.full.diagonal() - np.square(gain).sum(axis=0)
        return mean.reshape(self.shape), variance.reshape(self.shape)


def grid_posterior(log_likelihood, low, high, nodes=11, fine=201):
    """Points and weights of the posterior on a box, from a Chebyshev interpolant of the log likelihood."""
    size = len(low)
    x, fine_x = np.polynomial.chebyshev.chebpts1(nodes), (np.arange(fine) + 0.5) * 2 / fine - 1

    def mesh(axis):
        unit = np.stack(np.meshgrid(*[axis] * size, indexing="ij"), axis=-1).reshape(-1, size)
        return low + (high - low) * (unit + 1) / 2

    values = np.array([log_likelihood(point) for point in mesh(x)]).reshape([nodes] * size)
    vander = np.polynomial.chebyshev.chebvander
    refine = vander(fine_x, nodes - 1) @ np.linalg.inv(vander(x, nodes - 1))
    for _ in range(size):
        values = np.tensordot(values, refine, (0, 1))
    return mesh(fine_x), special.softmax(values.ravel())


def moments(points, weights):
    mean = weights @ points
    return mean, np.sqrt(weights @ (points - mean) ** 2)
