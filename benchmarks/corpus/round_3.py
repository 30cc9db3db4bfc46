"""Thermodynamics, astronomy, graphics, optics, forecasts, hydrology, frames, seismics, fatigue and filters."""

import bruges
import coloraide
import fatpack
import findiff
import hsluv
import HydroErr
import hydroeval
import mibian
import numpy as np
import nvector
import padasip
import properscoring
import pyromat
import pyrr
import raytracing
import refet.calcs
import simdkalman
import svgpathtools
import thermo
from pymeeus.Angle import Angle
from pymeeus.Coordinates import equatorial2ecliptical, kepler_equation
from Pynite import FEModel3D
from pypolar import fresnel, jones, mueller
from pysolar import solar
from pyXSteam.XSteam import XSteam
from scipy import integrate, linalg, ndimage, signal, spatial, special, stats
from sklearn import gaussian_process, metrics
from skyfield import functions, keplerlib

from corpus import calls

SAMPLE = (0.3, 1.4, 0.8, 2.9, 1.1, 0.5, 2.2, 1.7)
OBSERVED = np.array([0.9, 0.2, 1.5, 1.9, 2.4, 0.1, 1.2, 2.8])

at = calls("scipy")


@at(*SAMPLE)
def coefficient_of_variation(x):
    return stats.variation(x)


@at(*SAMPLE, is_smooth=False)
def median_deviation(x):
    """Two deviations tie at the median, so this is a kink."""
    return stats.median_abs_deviation(x)


@at(*SAMPLE)
def paired_statistic(x):
    return stats.ttest_rel(x, OBSERVED).statistic


@at(*SAMPLE, 0.6)
def romberg(x):
    return integrate.romb(x, dx=0.25)


@at(*SAMPLE)
def envelope(x):
    return np.abs(signal.hilbert(x))


@at(*SAMPLE)
def centre_of_mass(x):
    return ndimage.center_of_mass(x)[0]


@at(*SAMPLE)
def bray_curtis(x):
    return spatial.distance.braycurtis(x, OBSERVED)


@at(*SAMPLE)
def best_rotation(x):
    return linalg.orthogonal_procrustes(x.reshape(4, 2), OBSERVED.reshape(4, 2))[1]


@at(0.7)
def sinc_squared(x):
    return special.diric(x, 5) ** 2


at = calls("scikit-learn")


@at(*SAMPLE)
def explained_variance(x):
    return metrics.explained_variance_score(OBSERVED, x)


@at(*SAMPLE)
def polynomial_kernel(x):
    return metrics.pairwise.polynomial_kernel(x.reshape(4, 2), degree=2)


@at(0.8)
def rational_quadratic(length):
    return gaussian_process.kernels.RationalQuadratic(length_scale=length)(OBSERVED[:, None])


at = calls("thermo")


@at(350.0, 2e5)
def peng_robinson_volume(state):
    return thermo.PR(Tc=507.6, Pc=3025000.0, omega=0.2975, T=state[0], P=state[1]).V_l


@at(0.3)
def wilson_activity(fraction):
    return thermo.Wilson_gammas([fraction, 1 - fraction], [[1.0, 0.154], [0.888, 1.0]])[0]


@at(0.25, 1.9)
def nrtl_activity(taus):
    return thermo.NRTL_gammas([0.252, 0.748], [[0.0, taus[0]], [taus[1], 0.0]], [[0.0, 0.3], [0.3, 0.0]])[0]


at = calls("pyXSteam")
STEAM = XSteam(XSteam.UNIT_SYSTEM_MKS)


@at(30.0, 420.0)
def superheated_enthalpy(state):
    return STEAM.h_pt(state[0], state[1])


@at(12.0)
def boiling_point(pressure):
    return STEAM.tsat_p(pressure)


at = calls("pyromat")
NITROGEN = pyromat.get("ig.N2")


@at(450.0)
def heat_capacity(temperature):
    return NITROGEN.cp(T=temperature)


@at(450.0, 3.0)
def gas_entropy(state):
    return NITROGEN.s(T=state[0], p=state[1])


at = calls("pysolar")


@at(101000.0, 288.0, 12.0)
def refraction(p):
    return solar.get_refraction_correction(p[0], p[1], p[2])


@at(42.0, 15.0, 30.0)
def sun_elevation(p):
    return solar.get_topocentric_elevation_angle(p[0], p[1], p[2])


at = calls("PyMeeus")


@at(116.3, 28.0)
def ecliptic_longitude(p):
    return equatorial2ecliptical(Angle(float(p[0])), Angle(float(p[1])), Angle(23.44))[0].rad()


@at(0.1, is_smooth=False)
def eccentric_anomaly(eccentricity):
    """The package bisects, and the steps of that have no slope."""
    return kepler_equation(eccentricity, Angle(35.0))[1].rad()


at = calls("skyfield")


@at(0.3, 1.4, 0.8)
def separation(v):
    return functions.angle_between(v, OBSERVED[:3])


@at(1.2, 0.2, 0.4)
def orbit_position(p):
    return keplerlib.ele_to_vec(p[0], p[1], p[2], 0.3, 0.6, 1.1, 2.96e-4)[0]


at = calls("nvector")


@at(0.9, 0.2)
def normal_vector(p):
    return nvector.lat_lon2n_E(p[0], p[1])


@at(0.9, 0.2)
def arc_length(p):
    return nvector.great_circle_distance(nvector.lat_lon2n_E(p[0], p[1]), nvector.lat_lon2n_E(0.4, 1.0))


at = calls("pyrr")


@at(0.3, 0.5, 0.2)
def from_eulers(angles):
    return pyrr.matrix33.create_from_eulers(angles) @ OBSERVED[:3]


@at(1.0, 2.0, 3.0)
def camera(eye):
    return pyrr.matrix44.create_look_at(eye, np.zeros(3), np.array([0.0, 1.0, 0.0]))


@at(0.4)
def spun_vector(angle):
    return pyrr.quaternion.apply_to_vector(pyrr.quaternion.create_from_y_rotation(angle), OBSERVED[:3])


at = calls("raytracing")


@at(50.0, 30.0)
def ray_height(p):
    system = raytracing.Space(d=p[1]) * raytracing.Lens(f=p[0]) * raytracing.Space(d=80.0)
    return (system * raytracing.Ray(y=1.0, theta=0.02)).y


@at(1.5, 60.0)
def thick_lens_power(p):
    return raytracing.ThickLens(n=p[0], R1=p[1], R2=-80.0, thickness=5.0).C


at = calls("pypolar")


@at(1.5, 0.6)
def reflectance(p):
    return fresnel.R_par(p[0] - 0.1j, p[1])


@at(0.4, 1.1)
def through_a_retarder(p):
    field = jones.op_linear_polarizer(0.2) @ jones.op_retarder(p[0], p[1]) @ jones.field_horizontal()
    return jones.intensity(field)


@at(0.4)
def stokes_vector(angle):
    return mueller.op_linear_polarizer(angle) @ mueller.stokes_linear(0.1)


at = calls("coloraide")


@at(0.7, 0.4, 0.2)
def oklab_lightness(rgb):
    return coloraide.Color("srgb", list(rgb)).convert("oklab")[0]


at = calls("hsluv")


@at(0.7, 0.4, 0.2)
def saturation(rgb):
    return hsluv.rgb_to_hsluv(rgb)[1]


@at(40.0, 70.0, 55.0, is_smooth=False)
def red_part(hsl):
    """The package rounds its result to ten places."""
    return hsluv.hsluv_to_rgb(hsl)[0]


at = calls("mibian")


@at(100.0, 25.0)
def option_value(p):
    return mibian.BS([p[0], 95.0, 2.0, 60.0], volatility=p[1]).callPrice


@at(1.45, 20.0)
def currency_option(p):
    return mibian.GK([p[0], 1.4, 1.0, 2.0, 30.0], volatility=p[1]).putPrice


at = calls("properscoring")


@at(1.0, 0.7)
def ranked_probability(p):
    return properscoring.crps_gaussian(OBSERVED, mu=p[0], sig=p[1])


@at(0.2, 0.7, 0.9)
def brier(forecasts):
    return properscoring.brier_score(np.array([0.0, 1.0, 1.0]), forecasts)


at = calls("hydroeval")


@at(*SAMPLE)
def nash_sutcliffe(flow):
    return hydroeval.evaluator(hydroeval.nse, flow, OBSERVED)


@at(*SAMPLE)
def kling_gupta(flow):
    return hydroeval.evaluator(hydroeval.kge, flow, OBSERVED)[0]


at = calls("HydroErr")


@at(*SAMPLE)
def log_error(flow):
    return HydroErr.rmsle(flow, OBSERVED)


@at(*SAMPLE)
def index_of_agreement(flow):
    return HydroErr.d(flow, OBSERVED)


at = calls("refet")


@at(12.0, 27.0, 2.5)
def reference_evaporation(p):
    day = refet.Daily(tmin=p[0], tmax=p[1], ea=1.2, rs=25.0, uz=p[2], zw=3.0, elev=1200.0, lat=39.0, doy=182)
    return day.eto()


at = calls("PyNiteFEA")


@at(29000.0, 120.0)
def cantilever(p):
    frame = FEModel3D()
    frame.add_node("root", 0.0, 0.0, 0.0)
    frame.add_node("tip", p[1], 0.0, 0.0)
    frame.add_material("steel", p[0], 11200.0, 0.3, 2.8e-4)
    frame.add_section("beam", 10.0, 100.0, 150.0, 250.0)
    frame.add_member("arm", "root", "tip", "steel", "beam")
    frame.def_support("root", True, True, True, True, True, True)
    frame.add_node_load("tip", "FY", -5.0)
    frame.analyze_linear(sparse=False)
    return frame.nodes["tip"].DY["Combo 1"]


at = calls("findiff")
CURVATURE = findiff.Diff(0, 0.1) ** 2


@at(*SAMPLE)
def bending_energy(y):
    return CURVATURE(y) ** 2


at = calls("svgpathtools")


@at(1.0, 2.0)
def point_on_a_curve(p):
    return abs(svgpathtools.CubicBezier(0j, complex(p[0], p[1]), 3 + 1j, 4 + 0j).point(0.3))


@at(1.0, 2.0)
def length_of_a_parabola(p):
    return svgpathtools.QuadraticBezier(0j, p[0] + 1j * p[1], 4 + 0j).length()


at = calls("bruges")


@at(2500.0, 1200.0, 2300.0)
def reflectivity(p):
    return np.real(bruges.reflection.akirichards(2200.0, 1000.0, 2100.0, p[0], p[1], p[2], theta1=20.0))


@at(2500.0, 1200.0, 2300.0)
def bulk_modulus(p):
    return bruges.rockphysics.moduli.bulk(vp=p[0], vs=p[1], rho=p[2])


@at(25.0)
def wavelet(frequency):
    return bruges.filters.ricker(0.064, 0.004, frequency)[0] ** 2


at = calls("fatpack")


@at(90.0)
def miner_damage(category):
    return fatpack.TriLinearEnduranceCurve(category).find_miner_sum(40.0 * OBSERVED + 45.0)


@at(*SAMPLE)
def goodman_range(ranges):
    return fatpack.find_goodman_equivalent_stress(ranges, OBSERVED, 12.0)


at = calls("padasip")
REGRESSORS = np.column_stack([OBSERVED, OBSERVED[::-1]])


@at(0.05)
def adaptive_error(step):
    return padasip.filters.FilterLMS(n=2, mu=step, w="zeros").run(np.array(SAMPLE), REGRESSORS)[1] ** 2


@at(0.95)
def recursive_error(forgetting):
    return padasip.filters.FilterRLS(n=2, mu=forgetting, w="zeros").run(np.array(SAMPLE), REGRESSORS)[1] ** 2


at = calls("simdkalman")


@at(0.1, 0.8)
def smoothed_level(noise):
    model = simdkalman.KalmanFilter(np.eye(1), noise[0] * np.eye(1), np.eye(1), noise[1])
    return model.smooth(OBSERVED).states.mean
