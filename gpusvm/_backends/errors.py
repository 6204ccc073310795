"""Why a GPU cannot be used."""


class DeviceUnavailableError(RuntimeError):
    """The requested GPU cannot be used. The message says what is missing."""


class UnusableDeviceError(DeviceUnavailableError):
    """A GPU seems to be there, so even `auto` says why it cannot be used, and what to do."""


class SelfTestError(UnusableDeviceError):
    """The requested GPU failed its self-test. The message names the primitive."""
