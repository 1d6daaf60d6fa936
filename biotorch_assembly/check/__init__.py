"""Grade someone else's implementation of an op, on cases derived from the op's declaration."""

from biotorch_assembly.check.grading import check_op, grade
from biotorch_assembly.check.report import Report
from biotorch_assembly.check.saved import load_case

__all__ = ["Report", "check_op", "grade", "load_case"]
