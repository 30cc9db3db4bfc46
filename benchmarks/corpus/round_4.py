"""Chemistry, atoms, sunlight, air, beams, circuits, rocks, reservoirs, scattering, options, splines and meshes."""

import datetime

import electricpy
import miepython
import numpy as np
import pingouin
import pycba
import pyfeng
import skrf
import solarpy
import splipy
import squaternion
import trimesh
from aerocalc3 import airspeed, std_atm
from ase import geometry
from ase.thermochemistry import HarmonicThermo
from chempy import electrolytes
from chempy.kinetics import arrhenius, integrated
from chempy.properties import water_density_tanaka_2001
from colormath import color_conversions, color_objects
from commpy import filters
from pygasflow import isentropic, shockwave
from pygeodesy import formy, sphericalTrigonometry
from pyrestoolbox import gas, oil
from rockphypy import EM, GM, Fluid
from scipy import integrate, linalg, signal, spatial, stats
from sklearn import metrics

from corpus import calls

SAMPLE = (0.31, 1.42, 0.83, 2.94, 1.15, 0.56, 2.27, 1.78)
OBSERVED = np.array([0.9, 0.2, 1.5, 1.9, 2.4, 0.1, 1.2, 2.8])

at = calls("scipy")


@at(*SAMPLE)
def power_mean(x):
    return stats.pmean(x, 3)


@at(*SAMPLE)
def geometric_deviation(x):
    return stats.gstd(x)


@at(*SAMPLE)
def earth_movers_distance(x):
    return stats.wasserstein_distance(x, OBSERVED)


@at(*SAMPLE)
def running_integral(x):
    return integrate.cumulative_simpson(x, dx=0.5)


@at(*SAMPLE)
def without_trend(x):
    return signal.detrend(x) ** 2


@at(2.0)
def sweep(frequency):
    return signal.chirp(OBSERVED, 1.0, 3.0, frequency)


@at(*SAMPLE)
def jensen_shannon(x):
    return spatial.distance.jensenshannon(x, OBSERVED)


@at(*SAMPLE)
def companion_matrix(x):
    return linalg.companion(x)


at = calls("scikit-learn")


@at(*SAMPLE)
def pinball_loss(x):
    return metrics.mean_pinball_loss(OBSERVED, x, alpha=0.3)


@at(*SAMPLE)
def linear_kernel(x):
    return metrics.pairwise.linear_kernel(x.reshape(4, 2))


at = calls("chempy")


@at(4.2e4, 310.0)
def rate_constant(p):
    return arrhenius.arrhenius_equation(1e10, p[0], p[1])


@at(0.3, 1.2)
def second_order_product(p):
    return integrated.binary_irrev(OBSERVED, p[0], 0.0, p[1], 0.4)


@at(295.0)
def water_density(temperature):
    return water_density_tanaka_2001.water_density(temperature)


@at(0.05)
def davies_activity(strength):
    return electrolytes.davies_log_gamma(strength, 2, 1.17)


at = calls("ase")


@at(3.1, 3.4, 5.2, 88.0, 95.0, 110.0)
def cell_vectors(p):
    return geometry.cellpar_to_cell(p)


@at(*SAMPLE[:3])
def bond_angle(v):
    return geometry.get_angles(v[None, :], OBSERVED[None, :3])


@at(300.0)
def vibrational_entropy(temperature):
    return HarmonicThermo([0.02, 0.05, 0.11]).get_entropy(temperature, verbose=False)


at = calls("solarpy")
NOON = datetime.datetime(2021, 5, 20, 13, 15)


@at(41.0)
def zenith_angle(latitude):
    return solarpy.theta_z(NOON, latitude)


@at(41.0, 30.0)
def incidence_angle(p):
    return solarpy.theta(NOON, float(p[0]), float(p[1]), 10.0)


at = calls("aerocalc3")


@at(8000.0)
def air_density(altitude):
    return std_atm.alt2density(altitude)


@at(180.0, 12000.0)
def true_airspeed(p):
    return airspeed.cas2tas(p[0], p[1])


at = calls("colormath")


@at(55.0, 20.0, -30.0)
def chroma(lab):
    return color_conversions.convert_color(color_objects.LabColor(*lab), color_objects.LCHabColor).lch_c


@at(0.7, 0.4, 0.2)
def luminance(rgb):
    return color_conversions.convert_color(color_objects.sRGBColor(*rgb), color_objects.XYZColor).xyz_y


at = calls("pycba")


@at(7.0, 20.0)
def support_reaction(p):
    beam = pycba.BeamAnalysis([p[0], 6.0], 3e5, [-1, 0, -1, 0, -1, 0], [[1, 1, p[1], 0, 0]])
    beam.analyze(npts=10)
    return beam.beam_results.R[0]


at = calls("pygeodesy")


@at(48.8, 2.3)
def haversine_distance(p):
    return formy.haversine(p[0], p[1], 51.5, -0.1)


@at(48.8, 2.3)
def initial_bearing(p):
    return sphericalTrigonometry.LatLon(p[0], p[1]).initialBearingTo(sphericalTrigonometry.LatLon(51.5, -0.1))


at = calls("electricpy")


@at(47.0, 100.0)
def parallel_resistors(r):
    return electricpy.parallelz(r[0], r[1], 220.0)


@at(2e-3)
def inductive_reactance(inductance):
    return abs(electricpy.reactance(2 * np.pi * 60 * inductance * 1j, 50))


@at(120.0, 0.9)
def reactive_power(p):
    return electricpy.powerset(P=p[0], PF=p[1], find="Q")


at = calls("scikit-rf")


@at(75.0, 20.0)
def reflection_coefficient(z):
    return np.abs(skrf.tlineFunctions.zl_2_Gamma0(50.0, z[0] + 1j * z[1]))


@at(0.1, 0.8, 0.7, 0.2)
def impedance_matrix(s):
    return np.abs(skrf.network.s2z(s.reshape(1, 2, 2) + 0j))


at = calls("rockphypy")


@at(0.2, 2.2)
def saturated_modulus(p):
    return Fluid.Gassmann(12.0, 10.0, 37.0, p[1], p[0])[0]


@at(0.4, 10.0)
def hertz_mindlin(p):
    return GM.hertzmindlin(37.0, 44.0, p[0], 8.0, p[1], 0.5)[1]


@at(0.7)
def hashin_shtrikman(fraction):
    return EM.HS(fraction, 37.0, 21.0, 44.0, 7.0)[0]


at = calls("pyrestoolbox")


@at(2500.0, 180.0)
def gas_compressibility(p):
    return gas.gas_z(p=p[0], sg=0.7, degf=p[1])


@at(38.0, 180.0)
def oil_viscosity(p):
    return oil.oil_viso(p=2000.0, api=p[0], degf=p[1], pb=3000.0, rs=600.0)


at = calls("miepython")


@at(1.5, 2.0)
def extinction(p):
    return miepython.efficiencies_mx(p[0] - 0.01j, p[1])[0]


at = calls("scikit-commpy")


@at(0.35)
def raised_cosine(rolloff):
    return filters.rrcosfilter(16, rolloff, 1.0, 4.0)[1] ** 2


@at(1.5)
def gaussian_pulse(width):
    return filters.gaussianfilter(16, width, 1.0, 4.0)[1]


at = calls("pygasflow")


@at(1.8)
def nozzle_area(mach):
    return isentropic.critical_area_ratio(mach)


@at(2.4)
def shock_pressure(mach):
    return shockwave.pressure_ratio(mach)


at = calls("pyfeng")


@at(0.2, 100.0)
def black_scholes_call(p):
    return pyfeng.Bsm(p[0], intr=0.03).price(np.array([90.0, 110.0]), p[1], 1.2)


@at(0.2, 0.4, -0.3)
def sabr_volatility(p):
    return pyfeng.SabrHagan2002(p[0], vov=p[1], rho=p[2], beta=0.7).vol_for_price(np.array([0.9, 1.1]), 1.0, 1.2)


at = calls("squaternion")


@at(0.3, 0.5, 0.2)
def quaternion_part(angles):
    return squaternion.Quaternion.from_euler(*angles).x


@at(0.3, 0.5, 0.2)
def rotation_angle(angles):
    return (squaternion.Quaternion.from_euler(*angles) * squaternion.Quaternion.from_euler(0.1, 0.0, 0.4)).angle


at = calls("splipy")


@at(*SAMPLE)
def spline_point(control):
    return splipy.Curve(splipy.BSplineBasis(4), control.reshape(4, 2))(0.3)


at = calls("pingouin")


@at(*SAMPLE)
def effect_size(x):
    return pingouin.compute_effsize(x, OBSERVED, eftype="hedges")


@at(*SAMPLE)
def resultant_length(angles):
    return pingouin.circ_r(angles)


at = calls("trimesh")


@at(*SAMPLE, 0.6)
def triangle_area(corners):
    return trimesh.triangles.area(corners.reshape(1, 3, 3))


@at(0.7)
def turned_points(angle):
    turn = trimesh.transformations.rotation_matrix(angle, [0.0, 1.0, 1.0])
    return trimesh.transform_points(OBSERVED[:6].reshape(2, 3), turn)
