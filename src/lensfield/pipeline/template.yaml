# A lensfield configuration. Set the two file names, then: lensfield run <this file>
# Relative paths start from this file's folder. Bins are counted from 1.

output: runs/field1
seed: 0

# Flat, with massless neutrinos. nonlinear: takahashi, mead2020, mead2020_feedback or linear.
cosmology: {Omega_m: 0.279, Omega_b: 0.046, h: 0.7, n_s: 0.97, sigma8: 0.82, nonlinear: takahashi}

# n(z): text (z, then a column per bin), a list of such files, a two-point FITS file or SACC.
sources: {file: nz.txt}           # or {planes: [0.6, 1.0]}

catalog:
  file: shapes.fits               # FITS, HDF5, Parquet or CSV
  # preset: hsc_y3                # or hsc_y1, des_y3, kids_1000, in place of columns and flips
  columns: {ra: ra, dec: dec, e1: e1, e2: e2, weight: weight, bin: zbin}   # weight and bin are optional
  # z_edges: [0.3, 0.6, 0.9]      # with a column z in place of bin
  flip_e1: false                  # from the file's convention to TreeCorr's (x West, y North)
  flip_e2: false
  # calibration: {m: 0.0, c1: 0.0, c2: 0.0}   # g = (e - c) / (1 + m); one value, or one per bin
  # shape_noise: 0.26             # per component; measured from the catalog unless given
  # patch: {ra: 150.1, dec: 2.2, width_deg: 8, height_deg: 5}   # cut this from a wider catalog

# shear_maps: {file: shear.fits}  # ready-made maps, in place of a catalog

pixel_arcmin: 3.0
model: gaussian                   # or lognormal
infer: [A]                        # one amplitude per bin: C_ij -> A_i A_j C_ij
# priors: {A: [0.5, 1.5]}         # uniform; A_1, A_2, ... set single bins

# For the log-normal model. By default the shifts are sampled around a prediction.
# shifts: [0.009, 0.019]          # fixed, one per bin; or {prior: broad}, or {maps: nbody.fits} to fit them
# sampler: {method: langevin, chains: 4, ess: 400, r_hat: 1.02, max_minutes: 360}   # nuts is exact, and slower

# calibrate_errors: false         # quicker, but the Gaussian model's errors are then too small
# maps: {oversample: 2}           # posterior maps on a finer grid

# `lensfield mock` and `lensfield validate` simulate the survey above.
# mock: {sky: lognormal, amplitudes: 1.0}
# validation: {mocks: 80}

# All are handled by default. Turn one off only to study the bias that it causes.
# systematics: {pixel_window: true, aliasing: true, margin: true, density_noise: true}

pdf:                              # read by `lensfield pdf`, which needs only this and the sources
  statistic: convergence          # or aperture_mass: kappa(< 2 radius) - kappa(< radius)
  radius_arcmin: 15
  nulled: true
  # bins: [3, 4, 5]               # chosen after nulling; all by default
  # points: points.txt            # rows of values at which to give the joint density
  # noise: {galaxies_per_arcmin2: 3.0, shape_noise: 0.26}   # per bin; none by default
  # observed_shear: true          # compare with the catalog's aperture mass
