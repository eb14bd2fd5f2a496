"""A repeated `execute` skips work, but no check and no change."""

import dataclasses

import numpy as np
import pytest
from compute.pictures import fragment, gray, noise

import yarpgpu
from yarpgpu import ArgumentError, KernelFault, Meter


def test_arguments_and_settings_are_followed(gpu):
    frame, threshold = noise(6, 8, 3), gpu.load("threshold")
    array = gpu.array(frame)
    for level in (None, 30, 200):
        if level:
            gpu.setargument(threshold, level)
        for _ in range(3):
            assert np.array_equal(gpu.execute(threshold, array).numpy() > 0, gray(frame) >= (level or 128))
    gpu.resize(3, 3)
    with pytest.raises(ArgumentError, match="resize"):
        gpu.execute(threshold, array)


def test_other_arrays_are_checked_again(gpu):
    program, frame = gpu.load("gaussian"), noise(6, 8, 3)
    array, expected = gpu.array(frame), gpu.execute(program, frame)
    gpu.execute(program, array)
    for images, out in [
        ([gpu.zeros((6, 8, 3), np.int8)], None),
        ([array, gpu.zeros((8, 6, 3), np.uint8)], None),
        ([array, array], array),
        ([array, array, array], None),
    ]:
        with pytest.raises(ArgumentError):
            gpu.execute(program, *images, out=out)
    assert np.array_equal(gpu.execute(program, array, np.empty_like(frame)), expected)
    assert np.array_equal(gpu.execute(program, array, array.revocable()).numpy(), expected)


def test_inputs_stay_as_they_were_and_unwritten_bytes_are_zero(gpu, build):
    scribbler = build(fragment("out[3 * i] = in[3 * i]++;", "unsigned char* in, unsigned char* out"))
    partial = build(fragment("out[3 * i] = in[3 * i];"))
    frame = noise(6, 8, 3)
    array = gpu.array(frame)
    for program in (scribbler, partial) * 3:
        gpu.array(frame)  # Dropped at once, so that the result gets its memory.
        assert np.array_equal(gpu.execute(program, array).numpy(), frame * np.uint8([1, 0, 0]))


def test_a_reload_is_followed(gpu, compile_on, tmp_path):
    path, array = tmp_path / "fill.cu", gpu.zeros((2, 2, 3), np.uint8)
    path.write_text(fragment("out[0] = 1;"))
    program = gpu.load(path)
    gpu.execute(program, array)
    path.write_text(fragment("out[0] = 2;"))
    program.reload()
    assert gpu.execute(program, array).numpy().max() == 2


@pytest.fixture(params=["as it is", "copying"])
def host_array(gpu, request):
    """Makes page-locked copies, which kernels use in place where the device can, or never."""
    if request.param == "copying":
        gpu._session.capabilities = dataclasses.replace(
            gpu.capabilities, host_is_device=False, maps_host=False
        )

    def make(values):
        array = gpu.host_array(values.shape, values.dtype)
        array[...] = values
        return array

    return make


def test_host_frames_of_one_shape_in_any_layout(gpu, host_array):
    bw, frames = gpu.load("bw"), noise(6, 16, 8, 3)
    locked, out = host_array(frames), host_array(frames)
    odd = host_array(np.append(np.uint8(0), frames[0]))[1:].reshape(frames[0].shape)
    for frame in (locked[0], locked[1], odd, frames[2], locked[3, ::-1], locked[4, ..., ::-1]):
        for target in (None, out[0], out[5], out[1, ::-1], np.empty_like(frame)):
            out.fill(0)
            result = gpu.execute(bw, frame, out=target)
            assert np.array_equal(result, gray(frame)) and (target is None or result is target)
    assert np.array_equal(locked, frames)


def test_other_host_arrays_are_checked_again(gpu, host_array):
    bw, frame = gpu.load("bw"), host_array(noise(6, 8, 3))
    read_only = host_array(frame)
    read_only.flags.writeable = False
    assert np.array_equal(gpu.execute(bw, read_only), gpu.execute(bw, frame))
    for images, out in [
        ([frame.view(np.int8)], None),
        ([frame, frame.view(np.int8)], None),
        ([frame], host_array(noise(8, 6, 3))),
        ([frame], read_only),
        ([frame, frame], frame),
    ]:
        with pytest.raises(ArgumentError):
            gpu.execute(bw, *images, out=out)


@pytest.mark.parametrize("name", ["bgr", "gaussian"])
def test_a_host_output_may_overlap_its_input(gpu, host_array, name):
    program, frame = gpu.load(name), noise(64, 64, 3)
    expected = gpu.execute(program, frame)
    for shift in (0, 16):
        rows = host_array(np.concatenate([frame, frame]))
        assert np.array_equal(gpu.execute(program, rows[:64], rows[shift : shift + 64]), expected)


def test_host_inputs_stay_as_they_were_and_no_other_frame_shows(gpu, build, host_array):
    scribbler = build(fragment("out[3 * i] = in[3 * i]++;", "unsigned char* in, unsigned char* out"))
    partial, copy = build(fragment("out[3 * i] = in[3 * i];")), gpu.load("copy")
    frame = noise(160, 160, 3)
    array = host_array(frame)
    for program in (scribbler, partial) * 3:
        for out in (None, host_array(frame * 0)):
            gpu.execute(copy, array)  # Its memory goes to the next call.
            assert np.array_equal(gpu.execute(program, array, out=out), frame * np.uint8([1, 0, 0]))


def test_a_repeat_is_metered_like_the_first_call(gpu, host_array):
    bw, frame, counts = gpu.load("bw"), host_array(noise(6, 8, 3)), set()
    for _ in range(3):
        with Meter() as meter:
            gpu.execute(bw, frame, host_array(frame))
        counts.add((meter.uploaded, meter.downloaded, meter.allocations))
    assert len(counts) == 1 and counts.pop()[:2] == (frame.nbytes, frame.nbytes)


def test_the_byte_order_of_a_host_frame_is_followed(gpu, build, host_array):
    halve = build(fragment("out[i] = in[i] / 2;", "const unsigned short* in, unsigned short* out"))
    gpu.changetype("mono16")
    frame = np.arange(48, dtype=np.uint16).reshape(6, 8) * 999
    for order in "><<>>":
        assert np.array_equal(gpu.execute(halve, host_array(frame).astype(f"{order}u2")), frame // 2)


def test_results_that_are_kept_stay_apart(gpu, host_array):
    bw, frames = gpu.load("bw"), host_array(noise(4, 160, 160, 3))
    results = [gpu.execute(bw, frame) for frame in frames]
    assert np.array_equal(results, [gray(frame) for frame in frames])


def test_a_kernel_may_take_any_frame_for_aligned(gpu, build, host_array):
    program = build(fragment("if (i < w * h * 3 / 16) ((uint4*)out)[i] = ((uint4*)in)[i];"))
    frame = noise(192)
    for start in range(17):
        source, out = (host_array(noise(300))[start : start + 192].reshape(8, 8, 3) for _ in range(2))
        source.flat = frame
        assert np.array_equal(gpu.execute(program, source, out).ravel(), frame)


def test_the_room_after_a_pooled_result_is_out_of_bounds(compile_on):
    with yarpgpu.open("cpu") as cpu:
        program = compile_on(cpu, fragment("out[3 * i + in[0]] = 1;"))
        frame = np.zeros((160, 160, 3), np.uint8)
        cpu.execute(program, frame)
        with pytest.raises(KernelFault, match="out"):
            cpu.execute(program, frame + 3)
