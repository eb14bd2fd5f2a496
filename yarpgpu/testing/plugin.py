"""The pytest plugin, with the fixtures `gpu` and `checked_gpu`.

pytest loads it for every project where yarpgpu is installed. So it imports nothing until a test asks for the
fixture, and keeps to hooks that old versions of pytest have.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

import yarpgpu

if TYPE_CHECKING:
    from yarpgpu.compute.interface import IGPUDevice

# `gpu` asks for this fixture, so a test has it only if its `gpu` is ours and not the project's own.
_CONFIG = "_yarpgpu_config"


def pytest_addoption(parser: pytest.Parser) -> None:
    meaning = "a device's name or config for the fixture `gpu`, which must then open"
    parser.getgroup("yarpgpu").addoption(
        "--yarpgpu-device",
        action="append",
        metavar="CONFIG",
        help=f"{meaning}; may be repeated (default: every device present)",
    )
    parser.addini("yarpgpu_devices", f"on each line, {meaning}", type="linelist")
    meaning = "open every yarpgpu device with (check all), which finds races in CUDA kernels"
    parser.getgroup("yarpgpu").addoption("--yarpgpu-check", action="store_true", help=meaning)
    parser.addini("yarpgpu_check", meaning, type="bool")


def pytest_configure(config: pytest.Config) -> None:
    if _checks(config):
        from yarpgpu.plugins.opening import CHECK

        patch = pytest.MonkeyPatch()
        patch.setenv(CHECK, "all")
        config.add_cleanup(patch.undo)


@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # A project's own hook may have given values to an argument of that name.
    taken = any("gpu" in {**call.params, **getattr(call, "funcargs", {})} for call in metafunc._calls[:1])
    if _CONFIG in metafunc.fixturenames and not taken:
        metafunc.parametrize(_CONFIG, _chosen(metafunc.config) or _installed(), indirect=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    """Skip a test whose program is in a language that the device does not run."""
    report = (yield).get_result()
    if report.failed and call.excinfo and _CONFIG in getattr(item, "fixturenames", ()):
        from yarpgpu.contract.languages import LanguageError

        if isinstance(call.excinfo.value, LanguageError):
            path, line, _ = item.reportinfo()
            report.outcome = "skipped"
            report.longrepr = str(path), (line or 0) + 1, f"Skipped: {call.excinfo.value}"


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A driver that passes the conformance suite without a launch must not seem tested."""
    skipped = terminalreporter.stats.get("skipped", ())
    for name in {r.nodeid.rpartition("::")[0] for r in skipped if "this launches nothing" in str(r.longrepr)}:
        terminalreporter.write_line(
            f"{name} launched none of the suite's kernels: set its `kernels`", yellow=True
        )


@pytest.fixture
def gpu(_yarpgpu_config: str) -> Iterator[IGPUDevice]:
    """A newly opened yarpgpu device. The test runs once on each that is present, or that is chosen."""
    with yarpgpu.open(_yarpgpu_config) as device:
        yield device
        # This raises a fault that the test never waited for. One that it has seen may have ended the device.
        with contextlib.suppress(yarpgpu.DeviceError):
            device.synchronize()


@pytest.fixture
def checked_gpu() -> Iterator[IGPUDevice]:
    """A newly opened yarpgpu device with `(check all)`. A race in a kernel raises KernelFault."""
    with yarpgpu.open("(check all)") as device:
        yield device


@pytest.fixture
def _yarpgpu_config(request: pytest.FixtureRequest, _yarpgpu_absence: dict[str, str | None]) -> str:
    if not hasattr(request, "param"):
        pytest.fail("`gpu` runs a test once a device, so make it an argument of the test or a fixture", False)
    config: str = request.param
    if not _chosen(request.config):
        # Asked once, so a device that opened earlier and no longer does is an error, not a skip.
        if config not in _yarpgpu_absence:
            with yarpgpu.PolyDriver(config) as holder:
                _yarpgpu_absence[config] = str(holder.error) if holder.error else None
        if reason := _yarpgpu_absence[config]:
            pytest.skip(f"{config}: {reason}")
    return config


@pytest.fixture(scope="session")
def _yarpgpu_absence() -> dict[str, str | None]:
    """Why each device does not open, or None where it does."""
    return {}


def _chosen(config: pytest.Config) -> list[str]:
    chosen = list(config.getoption("yarpgpu_device") or config.getini("yarpgpu_devices"))
    return chosen or ["auto"] * _checks(config)


def _checks(config: pytest.Config) -> bool:
    return bool(config.getoption("yarpgpu_check") or config.getini("yarpgpu_check"))


@functools.cache  # Cached, so that entry points are read once.
def _installed() -> list[str]:
    """The drivers that run kernels, without aliases and wrappers. A broken one skips, with the reason."""
    from yarpgpu.driver import Driver
    from yarpgpu.plugins.opening import is_wrapper

    catalogue = yarpgpu.Drivers.factory().catalogue()

    def counts(name: str) -> bool:
        try:
            cls = catalogue.load(name)
        except yarpgpu.DeviceError:
            return True
        return issubclass(cls, Driver) and not is_wrapper(cls)

    return [name for name in catalogue.names() if catalogue.main_name(name) == name and counts(name)]
