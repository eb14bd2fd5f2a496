"""A page on which to watch and tune a pipeline. aiohttp is imported only when a preview starts."""

from __future__ import annotations

from yarpgpu.preview.preview import Preview

__all__ = ["Preview"]
