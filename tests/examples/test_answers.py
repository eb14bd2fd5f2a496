"""Each example's result, on every device, beside NumPy's."""

import itertools

import numpy as np
import pytest

import add
import arithmetic
import automaton
import caustic
import fft
import mandelbrot
import raytracer
import yarpgpu
from examples import references


def test_add(gpu):
    result = add.Add(0.1, 0.2).run(gpu)
    assert type(result) is float and result == np.float32(0.1) + np.float32(0.2)


@pytest.mark.parametrize("shapes", [(1_000_003, 1_000_003), ((70, 1), (1, 33)), (0, 0)])
def test_sum_and_product(gpu, shapes):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in shapes)
    total, product = arithmetic.SumAndProduct(a, b).run(gpu)
    assert np.array_equal(total, a + b) and np.array_equal(product, a * b)


def test_sum_and_product_refuses_doubles(gpu):
    with pytest.raises(yarpgpu.ArgumentError, match="float64"):
        arithmetic.SumAndProduct(np.ones(4), np.ones(4)).run(gpu)


@pytest.mark.parametrize("shape", [(1,), (2,), (3, 8), (2, 5, 512), (1 << 16,)])
def test_fft(gpu, shape):
    random = np.random.default_rng(0)
    signal = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    spectrum, expected = fft.FFT(signal).run(gpu), np.fft.fft(signal)
    assert spectrum.dtype == np.complex64 and spectrum.shape == shape
    assert abs(spectrum - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize("length", [0, 12])
def test_fft_refuses_other_lengths(gpu, length):
    with pytest.raises(yarpgpu.ArgumentError, match=f"{length} numbers.*power of two"):
        fft.FFT(np.ones(length)).run(gpu)


@pytest.mark.parametrize(("centre", "span"), [(-0.6 + 0j, 4.0), (-0.7453 + 0.1127j, 0.0016)])
def test_mandelbrot(gpu, centre, span):
    steps = mandelbrot.Mandelbrot((150, 91), centre, span, 200).run(gpu)
    expected = references.mandelbrot((150, 91), centre, span, 200)
    assert 0.02 < (expected == 0).mean() < 0.5
    assert (abs(steps - expected) > 1e-2).mean() < 0.002  # On the set's edge, rounding decides.


@pytest.mark.parametrize("samples", [1, 2])
def test_ray_tracer(gpu, samples):
    frames = raytracer.Animation(gpu.host_array((80, 56, 100, 3), np.uint8), samples).run(gpu)
    for index in (0, 17, 41, 62, 79):
        expected = references.ray_traced((100, 56), samples, raytracer.lamp_at(index / 80), raytracer.SPHERES)
        assert references.looks_like(frames[index], expected), index
    assert len({frame.tobytes() for frame in frames}) == 80


def test_caustic(gpu):
    photon_map, picture = caustic.Caustic((150, 85), cells=100, photons=4).run(gpu)
    planes, expected = photon_map / (1024 * 4**2), references.photon_map(cells=100, photons=4)
    assert expected.min() == 0 and np.median(expected) == 1 and expected.max() > 10
    assert (abs(planes - expected) > 0.01).mean() < 0.002  # A photon may land on a cell's edge.
    assert planes.sum() == pytest.approx(expected.sum(), rel=1e-4)
    assert references.looks_like(picture, references.caustic((150, 85), planes))


@pytest.mark.parametrize("size", [(131, 77), (1, 5), (64, 8)])
def test_automaton_delivers_every_step(gpu, size):
    cells = automaton.random_cells(*size)
    frames = list(itertools.islice(automaton.Automaton(gpu, cells).frames(3), 10))
    assert [frame.step for frame in frames] == list(range(3, 33, 3))
    for frame in frames:
        cells, counts = references.automaton(cells, 3)
        assert np.array_equal(frame.cells, cells) and np.array_equal(frame.counts, counts)
