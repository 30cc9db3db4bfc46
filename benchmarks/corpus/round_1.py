"""Energy, fluids, colour, orbits, robots, finance, statistics and finite elements."""

import ambiance
import chemicals
import colour
import control
import fluids
import ht
import iapws
import modern_robotics
import numpy as np
import numpy_financial
import psychrolib
import pvlib
import pymap3d
import skfem
import statsmodels.api as sm
import tmm
import transforms3d
import utm
from filterpy.kalman import KalmanFilter, MerweScaledSigmaPoints, unscented_transform
from geographiclib.geodesic import Geodesic
from scipy import integrate, interpolate, optimize, signal, spatial, stats
from sgp4.model import WGS72, Satrec
from skfem.helpers import dot, grad
from sklearn import gaussian_process, linear_model, metrics, preprocessing
from statsmodels.tsa import stattools
from windpowerlib import density, power_output, wind_speed

from corpus import calls

RANDOM = np.random.default_rng(0)
SAMPLE = (0.3, 1.4, 0.8, 2.9, 1.1, 0.5, 2.2, 1.7)
TIMES = np.linspace(0.0, 2.0, 8)
DESIGN = RANDOM.normal(size=(8, 2))
LABELS = np.array([0, 1, 0, 1, 1, 0, 1, 0])
psychrolib.SetUnitSystem(psychrolib.SI)

at = calls("scipy")


@at(*SAMPLE)
def rosen(x):
    return optimize.rosen(x)


@at(*SAMPLE)
def simpson(y):
    return integrate.simpson(y**2, x=TIMES)


@at(*SAMPLE)
def cumulative_simpson(y):
    return integrate.cumulative_simpson(y**2, dx=0.1, initial=0.0)


@at(*SAMPLE)
def skew(x):
    return stats.skew(x)


@at(*SAMPLE)
def kurtosis(x):
    return stats.kurtosis(x, bias=False)


@at(*SAMPLE)
def geometric_mean(x):
    return stats.gmean(x)


@at(*SAMPLE)
def standard_scores(x):
    return stats.zscore(x) ** 3


@at(*SAMPLE)
def correlation(x):
    return stats.pearsonr(x, TIMES).statistic


@at(*SAMPLE)
def regression_slope(y):
    return stats.linregress(TIMES, y).slope


@at(*SAMPLE)
def t_statistic(x):
    return stats.ttest_1samp(x, 1.0).statistic


@at(0.2, 0.5, 0.3)
def frequency_response(b):
    return np.abs(signal.freqz(b, [1.0, -0.4], worN=16)[1])


@at(0.3)
def butterworth(cutoff):
    b, a = signal.butter(3, cutoff)
    return np.sum(b**2) + np.sum(a**2)


@at(*SAMPLE)
def welch_spectrum(x):
    return signal.welch(x, nperseg=4)[1]


@at(*SAMPLE)
def barycentric(y):
    return interpolate.barycentric_interpolate(TIMES, y, np.array([0.5, 1.3]))


@at(*SAMPLE)
def procrustes(x):
    return spatial.procrustes(x.reshape(4, 2), DESIGN[:4])[2]


at = calls("scikit-learn")


@at(*SAMPLE)
def squared_error(x):
    return metrics.mean_squared_error(TIMES, x)


@at(*SAMPLE)
def r_squared(x):
    return metrics.r2_score(TIMES, x)


@at(*SAMPLE)
def log_loss(x):
    return metrics.log_loss(LABELS, x / 3.0)


@at(*SAMPLE)
def rbf_kernel(x):
    return metrics.pairwise.rbf_kernel(x.reshape(4, 2), DESIGN, gamma=0.3)


@at(*SAMPLE)
def scaled(x):
    return preprocessing.StandardScaler().fit_transform(x.reshape(4, 2)) ** 3


@at(0.7)
def ridge_penalty(alpha):
    return linear_model.Ridge(alpha=alpha).fit(DESIGN, TIMES).predict(DESIGN[:3])


@at(0.7)
def matern_covariance(length):
    return gaussian_process.kernels.Matern(length, nu=1.5)(DESIGN)


at = calls("pvlib")


@at(30.0, 170.0)
def plane_of_array(p):
    return pvlib.irradiance.get_total_irradiance(p[0], p[1], 40.0, 150.0, 800.0, 700.0, 100.0)["poa_global"]


@at(900.0, 25.0, 2.0)
def cell_temperature(p):
    return pvlib.temperature.sapm_cell(p[0], p[1], p[2], -3.47, -0.0594, 3.0)


@at(20.0, 50.0, 70.0)
def incidence_loss(angles):
    return pvlib.iam.physical(angles)


@at(0.4, 300.0)
def diode_current(p):
    return pvlib.pvsystem.i_from_v(np.array([10.0, 30.0]), 6.0, 1e-9, p[0], p[1], 1.8)


@at(20.0, 50.0, 70.0)
def air_mass(zenith):
    return pvlib.atmosphere.get_relative_airmass(zenith)


at = calls("windpowerlib")


@at(0.15)
def wind_at_the_hub(roughness):
    return wind_speed.logarithmic_profile(np.array([5.0, 7.0]), 10.0, 100.0, roughness)


@at(101000.0, 280.0)
def density_at_the_hub(p):
    return density.barometric(p[0], 2.0, 100.0, p[1])


@at(4.2, 7.7, 11.3)
def turbine_power(speed):
    return power_output.power_curve(speed, np.array([3.0, 6.0, 9.0, 12.0]), np.array([0.0, 0.4, 1.5, 2.0]))


at = calls("fluids")


@at(1e5, 1e-4)
def friction_factor(p):
    return fluids.friction_factor(Re=p[0], eD=p[1])


@at(1e-3, 2500.0)
def settling_speed(p):
    return fluids.v_terminal(D=p[0], rhop=p[1], rho=1000.0, mu=1e-3)


@at(1.5, 5.0, 0.9)
def tank_volume(p):
    return fluids.TANK(D=p[0], L=p[1], sideA="conical", sideB="conical", sideA_a=0.4, sideB_a=0.4).V_from_h(p[2])


@at(4000.0)
def standard_atmosphere(height):
    return fluids.ATMOSPHERE_1976(height).rho


at = calls("ht")


@at(1e5, 1.2)
def pipe_convection(p):
    return ht.Nu_conv_internal(Re=p[0], Pr=p[1], eD=1e-4)


@at(3.0, 0.7)
def exchanger_effectiveness(p):
    return ht.effectiveness_from_NTU(NTU=p[0], Cr=p[1], subtype="counterflow")


@at(100.0, 60.0, 30.0, 40.2)
def mean_temperature_difference(t):
    return ht.LMTD(*t)


at = calls("chemicals")


@at(350.0)
def vapour_pressure(temperature):
    return chemicals.Lee_Kesler(temperature, 617.1, 36e5, 0.299)


@at(1.685, 0.742, 0.532)
def flash_fraction(k):
    return chemicals.flash_inner_loop([0.5, 0.3, 0.2], list(k))[0]


@at(300.0, 998.0)
def water_viscosity(p):
    return chemicals.mu_IAPWS(p[0], p[1])


at = calls("iapws")


@at(600.0, 2.0)
def steam_enthalpy(p):
    return iapws.IAPWS97(T=p[0], P=p[1]).h


@at(260.0, 0.1)
def ice_density(p):
    return iapws._Ice(p[0], p[1])["rho"]


at = calls("psychrolib")


@at(25.0, 0.6)
def humidity_ratio(p):
    return psychrolib.GetHumRatioFromRelHum(p[0], p[1], 101325.0)


@at(25.0, 0.6)
def dew_point(p):
    return psychrolib.GetTDewPointFromRelHum(p[0], p[1])


at = calls("ambiance")


@at(1000.0, 15000.0)
def air_density(heights):
    return ambiance.Atmosphere(heights).density


at = calls("colour-science")


@at(0.2, 0.12, 0.05)
def to_lab(xyz):
    return colour.XYZ_to_Lab(xyz)


@at(0.6, 0.3, 0.2)
def from_srgb(rgb):
    return colour.sRGB_to_XYZ(rgb)


@at(50.0, 20.0, -30.0)
def colour_difference(lab):
    return colour.delta_E(lab, np.array([55.0, 10.0, -20.0]), method="CIE 2000")


@at(5500.0)
def black_body(temperature):
    return colour.colorimetry.planck_law(np.array([450e-9, 600e-9]), temperature)


at = calls("tmm")


@at(100.0, 300.0)
def reflectance(d):
    return tmm.coh_tmm("s", [1.0, 2.2, 3.3 + 0.3j, 1.0], [np.inf, d[0], d[1], np.inf], 0.3, 700.0)["R"]


@at(1.5, 0.4)
def unpolarised_reflectance(p):
    return tmm.unpolarized_RT([1.0, p[0], 1.0], [np.inf, 120.0, np.inf], p[1], 550.0)["R"]


at = calls("pymap3d")


@at(42.0, -82.0, 200.0)
def earth_centred(p):
    return sum(pymap3d.geodetic2ecef(*p))


@at(660675.0, -4700948.0, 4245737.0)
def latitude(p):
    return pymap3d.ecef2geodetic(*p)[0]


@at(42.01, -82.02, 900.0)
def elevation(p):
    return pymap3d.geodetic2aer(*p, 42.0, -82.0, 200.0)[1]


at = calls("geographiclib")


@at(40.6, -73.8)
def geodesic_distance(p):
    return Geodesic.WGS84.Inverse(p[0], p[1], 51.6, -0.5)["s12"]


@at(51.0, 5e6)
def geodesic_destination(p):
    return Geodesic.WGS84.Direct(40.6, -73.8, p[0], p[1])["lat2"]


at = calls("utm")


@at(51.2, 7.5)
def easting(p):
    return utm.from_latlon(p[0], p[1])[0]


@at(340000.0, 5710000.0)
def from_grid(p):
    return utm.to_latlon(p[0], p[1], 32, "U")[0]


at = calls("sgp4")


@at(0.01, 0.9, 0.06)
def satellite_position(p):
    satellite = Satrec()
    satellite.sgp4init(WGS72, "i", 5, 25000.0, 3e-5, 0.0, 0.0, p[0], 1.0, p[1], 0.3, p[2], 2.0)
    return satellite.sgp4_tsince(30.0)[1][0]


at = calls("transforms3d")


@at(0.1, 0.4, -0.7)
def euler_matrix(angles):
    return transforms3d.euler.euler2mat(*angles, "szyx")


@at(0.8, 0.1, 0.4, -0.3)
def rotated_vector(q):
    return transforms3d.quaternions.rotate_vector([1.0, 2.0, 3.0], q)


@at(0.1, 0.4, -0.7)
def quaternion_of_a_matrix(axis):
    return transforms3d.quaternions.mat2quat(transforms3d.axangles.axangle2mat(axis, 0.5))


at = calls("modern_robotics")
HOME = np.array([[-1.0, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1]])
SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T


@at(0.5, 3.0, 1.0)
def forward_kinematics(joints):
    return modern_robotics.FKinSpace(HOME, SCREWS, joints)


@at(0.5, 3.0, 1.0)
def manipulator_jacobian(joints):
    return modern_robotics.JacobianSpace(SCREWS, joints)


@at(0.5, 3.0, 1.0)
def pose_error(joints):
    return modern_robotics.MatrixLog6(modern_robotics.FKinSpace(HOME, SCREWS, joints)) ** 2


at = calls("control")


@at(2.0, 0.5)
def closed_loop_gain(p):
    loop = control.feedback(control.tf([p[0], p[1]], [1.0, 0.0]) * control.tf([1.0], [1.0, 2.0, 1.0]))
    return np.abs(loop(1.5j))


@at(2.0, 0.5)
def static_gain(p):
    return control.ss([[0.0, 1.0], [-p[0], -p[1]]], [[0.0], [1.0]], [[1.0, 0.0]], 0.0).dcgain()


at = calls("filterpy")


@at(0.1, 0.5)
def filtered_state(p):
    tracker = KalmanFilter(dim_x=2, dim_z=1)
    tracker.F, tracker.H = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    tracker.Q *= p[0]
    tracker.R *= p[1]
    for z in SAMPLE:
        tracker.predict()
        tracker.update(z)
    return tracker.x


@at(0.1, 0.5)
def unscented_mean(mean):
    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    return unscented_transform(np.sin(points.sigma_points(mean, np.eye(2))), points.Wm, points.Wc)[0]


at = calls("numpy-financial")


@at(0.005)
def payment(rate):
    return numpy_financial.pmt(rate, 180, 200000.0)


@at(0.08)
def present_value(rate):
    return numpy_financial.npv(rate, [-100.0, 39.0, 59.0, 55.0])


@at(-100.0, 39.0, 59.0, 55.0)
def rate_of_return(flows):
    return numpy_financial.irr(flows)


@at(0.007)
def interest_paid(rate):
    return numpy_financial.ipmt(rate, np.arange(1, 13), 12, 2500.0)


at = calls("statsmodels")
LOGIT = sm.Logit(LABELS, DESIGN)


@at(0.3, -0.2)
def logit_likelihood(coefficients):
    return LOGIT.loglike(coefficients)


@at(*SAMPLE)
def autocorrelation(x):
    return stattools.acf(x, nlags=3)


@at(*SAMPLE)
def least_squares_fit(y):
    return sm.OLS(y, DESIGN).fit().params


@at(*SAMPLE)
def huber_loss(x):
    return sm.robust.norms.HuberT().rho(x)


at = calls("scikit-fem")
BASIS = skfem.Basis(skfem.MeshTri().refined(2), skfem.ElementTriP1())


@at(1.5)
def poisson_problem(conductivity):
    stiffness = skfem.BilinearForm(lambda u, v, w: (1.0 + conductivity * w.x[0]) * dot(grad(u), grad(v)))
    load = skfem.LinearForm(lambda v, w: 1.0 * v)
    return skfem.solve(*skfem.condense(stiffness.assemble(BASIS), load.assemble(BASIS), D=BASIS.get_dofs()))


@at(1.5)
def integral_over_a_mesh(k):
    return skfem.Functional(lambda w: np.sin(k * w.x[0]) * w.x[1]).assemble(BASIS)
