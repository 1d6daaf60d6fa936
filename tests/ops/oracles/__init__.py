"""Slow, obvious versions of the ops that share no code with the package.

An oracle has its op's name, options and defaults. It takes all tensors as the attributes of `t` and
returns the outputs and extras by name. Results start as zeros and the loops skip what a mask
excludes, so an excluded payload is never read.
"""

from tests.ops.oracles import atoms, features, msa, pointwise, templates, trunk

ORACLES = {
    name: getattr(family, name)
    for family in (atoms, features, msa, pointwise, templates, trunk)
    for name in family.__all__
}
