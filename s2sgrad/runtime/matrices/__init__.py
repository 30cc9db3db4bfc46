"""Jacobians and Hessians at run time: many directions through one sweep, and the matrices that they make up."""
