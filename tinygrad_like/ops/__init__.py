"""The functions on tensors, made of primitives. Most are methods of Tensor too.

arithmetic, elementwise, compare   element by element
transcendental                     the same, by SciPy
reduce, norms, order, samples      along dimensions
views, memory, rearrange           the same elements in other places
indexing, positions, scattering    elements by position
products, einstein                 matrix products
floats, running, tallies           less common: of numbers, along a dimension, by value
assembling, vectors, tapers        less common: joins, products, windows
inplace, convert                   writes, copies and conversions
"""

# ruff: noqa: F403, F405
from typing import TYPE_CHECKING

from .arithmetic import *
from .assembling import *
from .compare import *
from .convert import *
from .einstein import *
from .elementwise import *
from .floats import *
from .indexing import *
from .memory import *
from .norms import *
from .order import *
from .positions import *
from .products import *
from .rearrange import *
from .reduce import *
from .running import *
from .samples import *
from .scattering import *
from .tallies import *
from .tapers import *
from .transcendental import *
from .vectors import *
from .views import *

if not TYPE_CHECKING:  # so that `import *` brings the functions, and not the files
    __all__ = [name for name, each in vars().items() if callable(each) or name in convert.__all__]
