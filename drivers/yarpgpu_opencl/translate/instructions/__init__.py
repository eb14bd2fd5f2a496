"""The instructions that compute a value from their operands alone."""

from yarpgpu_opencl.translate.instructions import floats, integers
from yarpgpu_opencl.translate.instructions.table import Table

INSTRUCTIONS = Table([*integers.TABLE.forms, *floats.TABLE.forms])
