"""A timer in place of a GPU. Any Python server may use it: docs/simulated-device.md."""

from .device import Batch, Device

__all__ = ["Batch", "Device"]
