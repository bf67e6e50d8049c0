"""The solver's only interface to a kernel: a form, which maps coefficients to scores.

A form has `coef_count` coefficients per fit and class. Along its last axis, a direction stores the
coefficients followed by their scores.
"""

from klrbench.compute.arrays import FloatType
from klrbench.kernel.kernels import Kernel, KernelMatrices
from klrbench.kernel.nystroem import NystroemMatrices
from klrbench.kernel.solver.approximate import NystroemForm
from klrbench.kernel.solver.exact import ExactForm
from klrbench.kernel.solver.problem import Problem

Matrices = KernelMatrices | NystroemMatrices
Form = ExactForm | NystroemForm


def create_form(problem: Problem, matrices: Matrices, kernel: Kernel, dtype: FloatType) -> Form:
    """Return the exact or the Nyström form, according to the type of `matrices`."""
    if isinstance(matrices, KernelMatrices):
        return ExactForm(problem, matrices, kernel, dtype)
    return NystroemForm(problem, matrices, kernel)
