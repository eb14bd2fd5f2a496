"""No default draws on a GPU that a draw may hang. llvmpipe does the work under each name."""

import numpy as np
import pytest

import yarpgpu

pytestmark = pytest.mark.needs("opengl")

MAY_BE_HOPPER = [
    *(f"NVIDIA {name}/PCIe/SSE2" for name in ("H100 80GB HBM3", "H200 NVL", "GH200 480GB", "H20-3e", "H800")),
    "NVIDIA H100 80GB HBM3 MIG 1g.10gb/PCIe/SSE2",
    "NVIDIA H100XM-1-10C/PCIe/SSE2",
    "GRID H100-20C/PCIe/SSE2",
    "NVIDIA Graphics Device/PCIe/SSE2",
    "zink Vulkan 1.3(GH100 (MESA_NVK))",
    "NV180",
    "virgl",
    "",
]
FOR_GRAPHICS = [
    "NVIDIA GeForce RTX 4090/PCIe/SSE2",
    "NVIDIA Tegra Orin (nvgpu)/integrated",
    "Mesa Intel(R) UHD Graphics 620 (KBL GT2)",
]


@pytest.mark.parametrize("renderer", MAY_BE_HOPPER + FOR_GRAPHICS)
def test_only_a_gpu_that_is_made_for_graphics_is_drawn_on(config, draws, monkeypatch, renderer):
    import moderngl

    info, used = moderngl.Context.info.fget, set()
    monkeypatch.setattr(moderngl.Context, "info", property(lambda it: info(it) | {"GL_RENDERER": renderer}))
    for kind, name in (moderngl.Context, "framebuffer"), (moderngl.VertexArray, "render"):

        def noted(*arguments, name=name, call=getattr(kind, name), **options):  # noqa: B008
            used.add(name)
            return call(*arguments, **options)

        monkeypatch.setattr(kind, name, noted)

    frame = np.arange(105, dtype=np.uint8).reshape(5, 7, 3)
    with yarpgpu.open(config) as device:
        program = device.load("bgr")
        assert np.array_equal(device.execute(program, frame), frame[..., ::-1])
        assert np.array_equal(device.execute(program, device.array(frame)).numpy(), frame[..., ::-1])
    assert used == ({"framebuffer", "render"} if renderer in FOR_GRAPHICS else set())
