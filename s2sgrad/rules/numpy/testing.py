"""`numpy.testing`, whose checks only look at their arguments."""

from numpy import testing

from s2sgrad.rules.define import cut

cut(testing.assert_allclose, testing.assert_array_equal, testing.assert_array_less, testing.assert_equal)
cut(testing.assert_almost_equal, testing.assert_array_almost_equal)
