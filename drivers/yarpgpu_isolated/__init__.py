"""`(device isolated) (subdevice NAME)`: any driver in a worker process, which is replaced when it fails."""

import sys

from yarpgpu.driver import DeviceDriver, Property, SetupError

if sys.platform == "linux":
    from yarpgpu_isolated.driver import IsolatedDriver
else:  # A failed import would look like a broken install.

    class IsolatedDriver(DeviceDriver):
        """Does not open on this system: it needs Linux."""

        options = frozenset({"subdevice"})

        def open(self, config: Property) -> None:
            raise SetupError("the isolated driver needs Linux; open its subdevice directly")

        def close(self) -> None:
            pass


__all__ = ["IsolatedDriver"]
