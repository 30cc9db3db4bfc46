"""Navigation, attitude, options, risk, structures, oceans, curves and signals."""

import ahrs
import blackscholes
import colorspacious
import empyrical
import haversine
import navpy
import numpy as np
import pykalman
import pyquaternion
import pytransform3d.rotations
import pytransform3d.transformations
import seawater
import simple_pid
import spatialmath
from anastruct import SystemElements
from astral import sun
from geomdl import BSpline, helpers
from geopy import distance
from lmfit import lineshapes
from py_vollib import black, black_scholes
from scipy import cluster, constants, integrate, interpolate, signal, spatial, stats
from sklearn import metrics, preprocessing

from corpus import calls

SAMPLE = (0.3, 1.4, 0.8, 2.9, 1.1, 0.5, 2.2, 1.7)
OTHER = np.array([0.9, 0.2, 1.5, 1.9, 2.4, 0.1, 1.2, 2.8])
RETURNS = (0.01, -0.02, 0.015, 0.007, -0.004, 0.021)

at = calls("scipy")


@at(*SAMPLE)
def harmonic_mean(x):
    return stats.hmean(x)


@at(*SAMPLE)
def standard_error(x):
    return stats.sem(x)


@at(*SAMPLE)
def third_moment(x):
    return stats.moment(x, order=3)


@at(*SAMPLE)
def trimmed_mean(x):
    return stats.trim_mean(x, 0.2)


@at(*SAMPLE)
def mean_direction(x):
    return stats.circmean(x)


@at(*SAMPLE)
def two_samples(x):
    return stats.ttest_ind(x, OTHER).statistic


@at(0.4)
def box_cox_likelihood(power):
    return stats.boxcox_llf(power, OTHER)


@at(*SAMPLE, 0.9)
def romberg(y):
    return integrate.romb(y**2, dx=0.1)


@at(0.7)
def gauss_quadrature(k):
    return integrate.fixed_quad(lambda t: np.exp(-k * t * t), 0.0, 1.0, n=6)[0]


@at(1.0, 0.6, 2.0)
def to_digital(a):
    return signal.bilinear([1.0, 0.5], a, fs=10.0)[1]


@at(1.0, 0.6, 2.0)
def analogue_response(a):
    return np.abs(signal.freqs([1.0], a, worN=np.array([0.5, 1.5]))[1])


@at(3.0)
def swept_sine(f1):
    return signal.chirp(OTHER, 1.0, 3.0, f1)


@at(*SAMPLE)
def lagrange_polynomial(y):
    return interpolate.lagrange(np.arange(4.0), y[:4])(1.5)


@at(*SAMPLE)
def whitened(x):
    return cluster.vq.whiten(x.reshape(4, 2))


@at(*SAMPLE)
def table_of_distances(x):
    return spatial.distance_matrix(x.reshape(4, 2), OTHER.reshape(4, 2))


@at(20.0, 35.0)
def in_fahrenheit(t):
    return constants.convert_temperature(t, "Celsius", "Fahrenheit") ** 2


at = calls("scikit-learn")


@at(*SAMPLE)
def absolute_error(x):
    return metrics.mean_absolute_error(OTHER, x)


@at(*SAMPLE)
def cosine_similarity(x):
    return metrics.pairwise.cosine_similarity(x.reshape(4, 2), OTHER.reshape(4, 2))


@at(*SAMPLE)
def unit_rows(x):
    return preprocessing.normalize(x.reshape(4, 2))


at = calls("haversine")


@at(45.76, 4.84)
def great_circle(p):
    return haversine.haversine((p[0], p[1]), (48.86, 2.35))


@at(32.0, 0.7)
def dead_reckoning(p):
    return haversine.inverse_haversine((48.86, 2.35), p[0], p[1])[0]


at = calls("geopy")


@at(41.49, -71.31)
def spherical_distance(p):
    return distance.great_circle((p[0], p[1]), (41.5, -81.7)).km


@at(41.49, -71.31)
def ellipsoidal_distance(p):
    return distance.geodesic((p[0], p[1]), (41.5, -81.7)).miles


at = calls("navpy")


@at(37.0, -122.0, 100.0)
def to_earth_frame(p):
    return navpy.lla2ecef(p[0], p[1], p[2])


@at(0.3, 0.1, -0.2)
def direction_cosines(angles):
    return navpy.angle2dcm(angles[0], angles[1], angles[2])


@at(37.01, -122.02, 100.0)
def to_local_frame(p):
    return navpy.lla2ned(p[0], p[1], p[2], 37.0, -122.0, 0.0)


at = calls("astral")


@at(0.24)
def equation_of_time(century):
    return sun.eq_of_time(century)


@at(51.5, 12.0)
def hour_angle(p):
    return sun.hour_angle(p[0], p[1], 90.8, sun.SunDirection.RISING)


@at(84.0)
def refraction(zenith):
    return sun.refraction_at_zenith(zenith)


at = calls("pyquaternion")


@at(0.7)
def turned_about_an_axis(angle):
    return pyquaternion.Quaternion(axis=[1.0, 2.0, 2.0], angle=angle).rotate(np.array([1.0, 0.0, 3.0]))


@at(0.8, 0.1, 0.4, -0.3)
def product_of_quaternions(q):
    return (pyquaternion.Quaternion(q) * pyquaternion.Quaternion(0.5, 0.5, 0.5, 0.5).inverse).elements ** 2


@at(0.3)
def between_attitudes(amount):
    start, end = pyquaternion.Quaternion(1, 0, 0, 0), pyquaternion.Quaternion(axis=[0, 1, 1], angle=1.0)
    return pyquaternion.Quaternion.slerp(start, end, amount).elements


at = calls("spatialmath-python")


@at(0.3, 0.1, -0.2)
def roll_pitch_yaw(angles):
    return spatialmath.base.rpy2r(angles)


@at(0.3, 0.1, -0.2)
def exponential_map(w):
    return spatialmath.base.trexp(w)


@at(0.4, 1.5)
def chain_of_poses(p):
    return (spatialmath.SE3.Rx(p[0]) * spatialmath.SE3.Ty(p[1])).t


at = calls("pytransform3d")


@at(0.3, 0.1, -0.2)
def from_axis_and_angle(a):
    return pytransform3d.rotations.matrix_from_compact_axis_angle(a)


@at(0.3, 0.1, -0.2, 1.0, 2.0, 0.5)
def from_screw(twist):
    return pytransform3d.transformations.transform_from_exponential_coordinates(twist)


@at(0.3, 0.1, -0.2)
def euler_round_trip(e):
    matrix = pytransform3d.rotations.matrix_from_euler(e, 0, 1, 2, True)
    return pytransform3d.rotations.quaternion_from_matrix(matrix)


at = calls("ahrs")


@at(0.1, -0.2, 0.05)
def madgwick_step(gyroscope):
    return ahrs.filters.Madgwick().updateIMU(np.array([1.0, 0.0, 0.0, 0.0]), gyroscope, np.array([0.3, 0.2, 9.7]))


@at(0.3, 0.2, 9.7)
def tilt(acceleration):
    return ahrs.common.orientation.acc2q(acceleration)


@at(48.0, 500.0)
def normal_gravity(p):
    return ahrs.utils.WGS().normal_gravity(p[0], p[1])


at = calls("simple-pid")


@at(1.2, 0.4, 0.05)
def tracking_error(gains):
    controller, level, cost = simple_pid.PID(gains[0], gains[1], gains[2], setpoint=1.0, sample_time=None), 0.0, 0.0
    for _ in range(30):
        level += 0.1 * (controller(level, dt=0.1) - level)
        cost += (1.0 - level) ** 2
    return cost


at = calls("pykalman")


@at(0.5)
def kalman_likelihood(noise):
    return pykalman.KalmanFilter(transition_covariance=[[noise]], observation_covariance=[[1.0]]).loglikelihood(OTHER)


at = calls("py_vollib")


@at(100.0, 0.25, 0.03)
def call_price(p):
    return black_scholes.black_scholes("c", p[0], 95.0, 0.5, p[2], p[1])


@at(100.0, 0.25)
def put_on_a_future(p):
    return black.black("p", p[0], 105.0, 0.5, 0.02, p[1])


at = calls("blackscholes")


@at(55.0, 0.15)
def option_value(p):
    return blackscholes.BlackScholesCall(S=p[0], K=50.0, T=1.0, r=0.0025, sigma=p[1]).price()


@at(55.0, 0.15)
def option_gamma(p):
    return blackscholes.BlackScholesPut(S=p[0], K=50.0, T=1.0, r=0.0025, sigma=p[1]).gamma()


@at(55.0, 0.15)
def straddle(p):
    return blackscholes.BlackScholesStraddleLong(S=p[0], K=50.0, T=1.0, r=0.0025, sigma=p[1]).price()


at = calls("empyrical")


@at(*RETURNS)
def sharpe_ratio(returns):
    return empyrical.sharpe_ratio(returns)


@at(*RETURNS)
def drawdown(returns):
    return empyrical.max_drawdown(returns)


@at(*RETURNS)
def annual_return(returns):
    return empyrical.annual_return(returns)


@at(*RETURNS)
def sortino_ratio(returns):
    return empyrical.sortino_ratio(returns)


at = calls("anastruct")


@at(5000.0)
def tip_deflection(stiffness):
    frame = SystemElements(EI=stiffness)
    frame.add_element(location=[[0, 0], [3, 0]])
    frame.add_support_fixed(node_id=1)
    frame.point_load(node_id=2, Fy=-10)
    frame.solve()
    return frame.get_node_displacements(node_id=2)["uy"]


at = calls("colorspacious")


@at(0.6, 0.3, 0.2)
def uniform_colour(rgb):
    return colorspacious.cspace_convert(rgb, "sRGB1", "CAM02-UCS")


@at(0.6, 0.3, 0.2)
def perceived_difference(rgb):
    return colorspacious.deltaE(rgb, [0.5, 0.4, 0.2])


@at(0.6, 0.3, 0.2)
def lightness(rgb):
    return colorspacious.cspace_convert(rgb, "sRGB1", "CIELab")[0]


at = calls("lmfit")


@at(2.0, 1.3, 0.4)
def voigt_line(p):
    return lineshapes.voigt(OTHER, p[0], p[1], p[2])


@at(2.0, 1.3, 0.4, 0.7)
def skewed_line(p):
    return lineshapes.skewed_gaussian(OTHER, *p)


@at(2.0, 1.3, 0.4)
def soft_step(p):
    return lineshapes.step(OTHER, p[0], p[1], p[2], form="erf")


@at(2.0, 1.3, 0.4, 2.0)
def pearson_line(p):
    return lineshapes.pearson7(OTHER, *p)


at = calls("geomdl")


@at(0.35)
def basis_functions(u):
    return np.array(helpers.basis_function(2, [0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 1.0], 2, u)) ** 2


@at(1.0, 2.0)
def point_on_a_curve(p):
    curve = BSpline.Curve()
    curve.degree = 2
    curve.ctrlpts = [[0.0, 0.0], [p[0], p[1]], [3.0, 1.0]]
    curve.knotvector = [0.0, 0.0, 0.0, 1.0, 1.0, 1.0]
    return curve.evaluate_single(0.4)[1]


at = calls("seawater")


@at(35.0, 12.0, 1000.0)
def sea_density(p):
    return seawater.dens(p[0], p[1], p[2])


@at(35.0, 12.0, 1000.0)
def speed_of_sound(p):
    return seawater.svel(p[0], p[1], p[2])


@at(35.0, 12.0, 1000.0)
def potential_temperature(p):
    return seawater.ptmp(p[0], p[1], p[2], 0.0)


@at(1.1, 15.0, 200.0)
def salinity(p):
    return seawater.salt(p[0], p[1], p[2])


at = calls("scipy")


@at(0.3, 0.1, -0.2)
def attitude(angles):
    return spatial.transform.Rotation.from_euler("zyx", angles).apply([1.0, 2.0, 3.0])


@at(*SAMPLE)
def density_estimate(x):
    return stats.gaussian_kde(x)(OTHER)


@at(*SAMPLE)
def spread(x):
    return stats.iqr(x) + stats.variation(x)


@at(*SAMPLE)
def periodogram(x):
    return signal.periodogram(x)[1]


@at(0.1)
def extreme_values(shape):
    return stats.genextreme.logpdf(OTHER, shape, loc=1.0)


@at(*SAMPLE)
def analysis_of_variance(x):
    return stats.f_oneway(x, OTHER).statistic
