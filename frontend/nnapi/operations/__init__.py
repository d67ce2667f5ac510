"""The table of NNAPI operations, by name. Each file with `OPERATORS` has one family's rows."""

import importlib
import pkgutil

from armlet.frontend.nnapi.operation import Operator

_FAMILIES = [
    importlib.import_module(f"{__name__}.{x.name}") for x in pkgutil.iter_modules(__path__)
]

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in _FAMILIES
    for name, operator in getattr(family, "OPERATORS", {}).items()
}
