"""Finds objects in recorded NV12 frames, with the camera kit before and after a pretrained DETR.

It needs torch, torchvision, transformers and timm. With no recording it films one, which needs scikit-image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import yarpgpu
from common import Array, command_line, opened, write_animation
from yarpgpu import vision

SIDE = 640
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Network = Callable[[Any], Array]
"""From a (3, SIDE, SIDE) tensor to float32 rows of left, top, right, bottom, score and class."""


def detect(
    gpu: yarpgpu.IGPUDevice, recording: Path, camera: vision.Calibration, network: Network
) -> Iterator[tuple[Array, Array]]:
    """Yield each frame, undistorted and with its boxes drawn, and the boxes."""
    rectify = vision.convert("nv12", "rgb") | vision.undistort(camera)
    letterbox = vision.letterbox(SIDE, SIDE)
    front = rectify | letterbox | vision.tensor(MEAN, STD)
    best = vision.nms(0.5, score=0.9, limit=20)
    draw = rectify | vision.draw_boxes(width=3)
    placement = letterbox.transform(camera.width, camera.height)

    for nv12 in np.memmap(recording, mode="r").reshape(-1, camera.height * 3 // 2, camera.width):
        frame = gpu.array(nv12)  # The only upload of pixels.
        boxes = placement.to_frame(gpu.execute(best, network(gpu.execute(front, frame))))
        yield gpu.execute(draw, frame, boxes).numpy(), boxes[~np.isnan(boxes[:, 0])]


def load_detr(gpu: yarpgpu.IGPUDevice) -> tuple[Network, dict[int, str]]:
    """The network, and the names of its classes."""
    import torch
    from transformers import DetrForObjectDetection

    where = "cuda" if gpu.name == "cuda" and torch.cuda.is_available() else "cpu"
    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").to(where).eval()

    @torch.inference_mode()
    def network(tensor: Any) -> Array:
        # Where torch runs on the same device, DLPack hands it the tensor with no copy.
        pixels = torch.from_dlpack(tensor if gpu.name == where else tensor.numpy())
        found = model(pixel_values=pixels[None].to(where))
        score, kind = found.logits[0].softmax(-1)[:, :-1].max(-1)  # The last class is "no object".
        centre, size = (found.pred_boxes[0] * SIDE).split(2, -1)
        return torch.column_stack([centre - size / 2, centre + size / 2, score, kind]).cpu().numpy()

    return network, model.config.id2label


def film(gpu: yarpgpu.IGPUDevice, scene: Array, recording: Path, calibration: Path, frames: int) -> None:
    """Pan across a picture through a wide lens, and save the frames and the lens's calibration."""
    width, height, focal, k1 = 640, 360, 500, -0.2
    calibration.write_text(
        f"image_width: {width}\nimage_height: {height}\ndistortion_model: plumb_bob\n"
        f"camera_matrix: {{rows: 3, cols: 3, data: {[focal, 0, width / 2, 0, focal, height / 2, 0, 0, 1]}}}\n"
        f"distortion_coefficients: {{rows: 1, cols: 5, data: {[k1, 0, 0, 0, 0]}}}\n"
    )
    # The lens moves a point at radius r to r * (1 + k1 * r**2). Find where each pixel came from.
    y, x = np.mgrid[:height, :width] - np.array([height, width])[:, None, None] / 2
    stretch = 1.0
    for _ in range(30):
        stretch = 1 / (1 + k1 * (np.hypot(x, y) * stretch / focal) ** 2)
    lens = vision.remap(x * stretch + width / 2, y * stretch + height / 2) | vision.convert("rgb", "nv12")
    with recording.open("wb") as file:
        for left in np.linspace(0, scene.shape[1] - width, frames, dtype=int):
            file.write(gpu.execute(lens, scene[:height, left : left + width]).tobytes())


def photographs() -> Array:
    """An astronaut by NASA (public domain); coffee by Rachel Michetti, a cat by Stefan van der Walt (CC0)."""
    from skimage import data

    photos = [Image.fromarray(each()) for each in (data.astronaut, data.coffee, data.chelsea)]
    return np.hstack([each.resize((each.width * 360 // each.height, 360)) for each in photos])


def main() -> None:
    parser = command_line(__doc__, "detect.webp")
    parser.add_argument("recording", nargs="?", type=Path, help="a file of NV12 frames")
    parser.add_argument("calibration", nargs="?", type=Path, help="the camera's YAML, with its image size")
    given = parser.parse_args()
    if given.recording and not given.calibration:
        parser.error("a recording needs its camera's calibration")
    recording, calibration = given.recording or Path("clip.nv12"), given.calibration or Path("camera.yaml")
    with opened(given.device) as gpu:
        try:
            network, names = load_detr(gpu)
            scene = None if given.recording else photographs()
        except ImportError as error:
            raise SystemExit(f"Error: {error}; run `pip install transformers timm scikit-image`") from None
        if scene is not None:
            if recording.exists() or calibration.exists():
                parser.error(f"{recording} or {calibration} exists; name the two, or remove them")
            film(gpu, scene, recording, calibration, frames=6)
        camera, pictures = vision.Calibration.read(calibration), []
        if not camera.width or recording.stat().st_size % (camera.width * camera.height * 3 // 2):
            parser.error(
                f"{recording} is not NV12 frames of {camera.width}x{camera.height}, as in {calibration}"
            )
        for frame, boxes in detect(gpu, recording, camera, network):
            pictures.append(Image.fromarray(frame))
            labels = [f"{names[int(kind)]} {score:.2f}" for *_, score, kind in boxes]
            for label, box in zip(labels, boxes, strict=True):
                pen = ImageDraw.Draw(pictures[-1])
                pen.text(tuple(box[:2] + 6), label, font_size=16, stroke_width=2, stroke_fill="black")
            print(f"Frame {len(pictures)}: {', '.join(labels) or 'nothing'}")
        write_animation(given.output, pictures, rate=25 if given.recording else 1)


if __name__ == "__main__":
    main()
