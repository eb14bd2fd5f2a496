"""The GPU programs that ship with yarpgpu. `load` finds them by bare name."""
