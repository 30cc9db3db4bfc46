"""Evaporation, sun and sky, vectors, portfolios, test problems, images, sound, comfort, weather, robots and kriging."""

import datetime

import kinpy
import meteocalc
import numpy as np
import pyet
import pyloudnorm
import python_speech_features
import quantecon
import suncalc
import thermofeel
import vg
from astropy.modeling import functional_models
from astropy.stats import biweight_location
from ladybug_comfort import pmv, utci
from pykrige import variogram_models
from pymoo.problems import get_problem
from pyorbital import astronomy
from pypfopt import objective_functions
from SALib.test_functions import Ishigami, Sobol_G
from scipy import fft, interpolate, linalg, signal, spatial, stats
from sectionproperties.pre import pre
from skimage import color, exposure, metrics, transform
from sklearn import metrics as scores

from corpus import calls

SAMPLE = (0.31, 1.42, 0.83, 2.94, 1.15, 0.56, 2.27, 1.78)
OBSERVED = np.array([0.9, 0.2, 1.5, 1.9, 2.4, 0.1, 1.2, 2.8])
WHEN = datetime.datetime(2021, 5, 20, 13, 15)

at = calls("scipy")


@at(*SAMPLE)
def k_statistic(x):
    return stats.kstat(x, 3)


@at(*SAMPLE)
def analysis_of_variance(x):
    return stats.f_oneway(x, OBSERVED).statistic


@at(*SAMPLE)
def circular_variance(x):
    return stats.circvar(x)


@at(*SAMPLE)
def resampled(x):
    return signal.resample(x, 12) ** 2


@at(0.4)
def pulse(bandwidth):
    return signal.gausspulse(0.1 * OBSERVED, fc=2.0, bw=bandwidth)


@at(*SAMPLE)
def barycentric(y):
    return interpolate.barycentric_interpolate(np.arange(8.0), y, 2.4)


@at(*SAMPLE)
def mahalanobis(x):
    return spatial.distance.mahalanobis(x[:2], x[2:4], np.array([[2.0, 0.3], [0.3, 1.0]]))


@at(*SAMPLE)
def khatri_rao(x):
    return linalg.khatri_rao(x[:4].reshape(2, 2), x[4:].reshape(2, 2))


@at(0.2)
def frequencies(spacing):
    return fft.rfftfreq(8, spacing)


at = calls("scikit-learn")


@at(*SAMPLE)
def percentage_error(x):
    return scores.mean_absolute_percentage_error(OBSERVED, x)


@at(*SAMPLE)
def poisson_deviance(x):
    return scores.mean_poisson_deviance(OBSERVED, x)


at = calls("pyet")


@at(18.0)
def vapour_pressure_slope(temperature):
    return pyet.calc_vpc(temperature)


@at(1200.0, 18.0)
def psychrometric_constant(p):
    return pyet.calc_psy(pyet.calc_press(p[0]), p[1])


at = calls("pyorbital")


@at(12.0, 55.0)
def solar_zenith(p):
    return astronomy.sun_zenith_angle(WHEN, p[0], p[1])


@at(12.0, 55.0, 0.3)
def observer_position(p):
    return astronomy.observer_position(WHEN, p[0], p[1], p[2])[0][0]


at = calls("suncalc")


@at(12.0, 55.0)
def sun_altitude(p):
    return suncalc.get_position(WHEN, p[0], p[1])["altitude"]


at = calls("vg")


@at(*SAMPLE[:3])
def signed_angle(v):
    return vg.signed_angle(v, OBSERVED[:3], look=vg.basis.z)


@at(*SAMPLE[:3])
def rejection(v):
    return vg.reject(v, from_v=OBSERVED[:3])


@at(25.0)
def rotated_vector(degrees):
    return vg.rotate(OBSERVED[:3], vg.basis.y, degrees)


at = calls("astropy")


@at(2.0, 1.1, 0.6)
def gaussian_line(p):
    return functional_models.Gaussian1D.evaluate(OBSERVED, p[0], p[1], p[2])


@at(2.0, 1.1, 0.6)
def lorentzian_model(p):
    return functional_models.Lorentz1D(p[0], p[1], p[2])(OBSERVED)


@at(*SAMPLE)
def robust_location(x):
    return biweight_location(x)


at = calls("pyportfolioopt")
COVARIANCE = np.array([[0.04, 0.01, 0.0], [0.01, 0.09, 0.02], [0.0, 0.02, 0.16]])


@at(0.5, 0.3, 0.2)
def portfolio_variance(weights):
    return objective_functions.portfolio_variance(weights, COVARIANCE)


at = calls("pymoo")
ZDT, ACKLEY = get_problem("zdt1", n_var=3), get_problem("ackley", n_var=3)


@at(0.5, 0.3, 0.2)
def two_objectives(x):
    return ZDT.evaluate(x)


@at(0.5, 0.3, 0.2)
def ackley(x):
    return ACKLEY.evaluate(x)


at = calls("SALib")


@at(*SAMPLE[:6])
def ishigami(x):
    return Ishigami.evaluate(x.reshape(2, 3))


@at(*SAMPLE)
def sobol_function(x):
    return Sobol_G.evaluate(x[None, :] / 3.0)


at = calls("scikit-image")


@at(0.7, 0.4, 0.2)
def image_lightness(rgb):
    return color.rgb2lab(rgb.reshape(1, 1, 3))[0, 0, 0]


@at(*SAMPLE)
def signal_to_noise(x):
    return metrics.peak_signal_noise_ratio(OBSERVED.reshape(2, 4), x.reshape(2, 4), data_range=3.0)


@at(0.8)
def gamma_correction(gamma):
    return exposure.adjust_gamma(OBSERVED.reshape(2, 4) / 3.0, gamma)


@at(1.2, 0.3)
def similarity_transform(p):
    return transform.SimilarityTransform(scale=p[0], rotation=p[1])(OBSERVED.reshape(4, 2))


at = calls("python_speech_features")


@at(*SAMPLE)
def pre_emphasis(x):
    return python_speech_features.sigproc.preemphasis(x) ** 2


@at(*SAMPLE)
def power_spectrum(x):
    return python_speech_features.sigproc.powspec(x.reshape(2, 4), 8)


at = calls("pyloudnorm")


@at(*SAMPLE)
def peak_normalised(x):
    return pyloudnorm.normalize.peak(x, -3.0)


at = calls("ladybug-comfort")


@at(24.0, 26.0, 0.15)
def predicted_vote(p):
    return pmv.fanger_pmv(p[0], p[1], p[2], 50.0, 1.1, 0.7)[0]


@at(24.0, 30.0, 2.0)
def thermal_climate(p):
    return utci.universal_thermal_climate_index(p[0], p[1], p[2], 50.0)


at = calls("meteocalc")


@at(31.0, 70.0)
def heat_index(p):
    return meteocalc.heat_index(meteocalc.Temp(p[0], "c"), p[1]).c


@at(21.0, 60.0)
def dew_temperature(p):
    return meteocalc.dew_point(p[0], p[1]).c


at = calls("thermofeel")


@at(300.0, 60.0)
def wet_bulb(p):
    return thermofeel.calculate_wbt(p[:1], p[1:])


@at(270.0, 6.0)
def wind_chill(p):
    return thermofeel.calculate_wind_chill(p[:1], p[1:])


at = calls("kinpy")


@at(0.3, 0.5, 0.2)
def composed_frames(angles):
    return (kinpy.Transform(rot=angles, pos=OBSERVED[:3]) * kinpy.Transform(pos=OBSERVED[3:6])).pos


at = calls("sectionproperties")


@at(200e3, 0.3)
def shear_modulus(p):
    return pre.Material("steel", p[0], p[1], 500.0, 7.85e-6, "grey").shear_modulus


at = calls("quantecon")


@at(0.9, 0.5)
def stationary_variance(p):
    return quantecon.solve_discrete_lyapunov(np.array([[p[0], 0.1], [0.0, p[1]]]), np.eye(2))


@at(0.7, 0.3)
def spectral_density(p):
    return np.real(quantecon.ARMA(phi=[p[0]], theta=[p[1]]).spectral_density(res=8)[1])


at = calls("pykrige")


@at(1.5, 2.0, 0.1)
def spherical_variogram(m):
    return variogram_models.spherical_variogram_model(m, OBSERVED)


@at(1.5, 2.0, 0.1)
def hole_effect_variogram(m):
    return variogram_models.hole_effect_variogram_model(m, OBSERVED)
