"""YARP's configuration types and their three syntaxes: strings, command lines and .ini files."""

from yarpgpu.config.property import Property
from yarpgpu.config.values import Bottle, Value

__all__ = ["Bottle", "Property", "Value"]
