"""The table of TFLite operators that Armlet reads, by name. A custom one is `CUSTOM:name`."""

from armlet.frontend.tflite.operators import elementwise, linear, movement, spatial, whole_axes

OPERATORS = {
    **elementwise.OPERATORS,
    **linear.OPERATORS,
    **movement.OPERATORS,
    **spatial.OPERATORS,
    **whole_axes.OPERATORS,
}
