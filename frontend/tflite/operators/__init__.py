"""The table of TFLite operators that Armlet reads, by name. A custom one is `CUSTOM:name`.

Each file of this package but `conventions` has one family's rows.
"""

import importlib
import pkgutil

from armlet.frontend.tflite.operation import Operator

OPERATORS: dict[str, Operator] = {
    name: operator
    for family in pkgutil.iter_modules(__path__)
    if family.name != "conventions"
    for name, operator in importlib.import_module(f"{__name__}.{family.name}").OPERATORS.items()
}
