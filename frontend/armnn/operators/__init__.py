"""The table of Arm NN layers that Armlet reads, by name. Each file has one family's rows."""

import importlib
import pkgutil

from armlet.frontend.armnn.operation import Operator

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in pkgutil.iter_modules(__path__)
    for name, operator in importlib.import_module(f"{__name__}.{family.name}").OPERATORS.items()
}
