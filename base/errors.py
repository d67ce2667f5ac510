"""Every failure that a user can cause or meet. The message alone says what to do."""


class ArmletError(Exception):
    """Base class of every expected failure."""


class ModelError(ArmletError):
    """The model is missing, damaged or inconsistent."""


class UnsupportedError(ModelError):
    """The model is valid, but uses something that Armlet does not compile."""


class OptionError(ArmletError):
    """An option, such as the target or the name, has no meaning."""


class InputError(ArmletError):
    """An input given to a model is missing, unreadable, or of the wrong shape or type."""


class ArtifactError(ArmletError):
    """An artifact cannot be linked, written or opened."""


class DeviceError(ArmletError):
    """The device cannot be reached, or cannot run the artifact."""


class RunError(ArmletError):
    """The compiled model returned an error status, such as for an index out of range."""
