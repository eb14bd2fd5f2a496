"""`python -m yarpgpu`."""

from yarpgpu.cli import main

if __name__ == "__main__":
    main(prog_name="yarpgpu")
