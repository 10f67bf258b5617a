"""`--without torch,wgpu` skips the tests that need those modules, on a system that lacks them.

A test needs one if it imports it, or says so with `@pytest.mark.needs("torch")` because another
process does. Without the option nothing is skipped, so a missing peer is a failure.
"""

import contextlib
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--without", default="", help="modules that are absent, with commas between")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*modules): skipped where --without names one")


def _absent(config, modules):
    return ", ".join(sorted(set(config.getoption("without").split(",")).intersection(modules)))


@contextlib.contextmanager
def _skipping(config):
    try:
        yield
    except Exception as error:
        for cause in (error, error.__cause__):
            name = str(cause.name).partition(".")[0] if isinstance(cause, ImportError) else None
            if absent := _absent(config, [name]):
                pytest.skip(f"needs {absent}", allow_module_level=True)
        raise


class _Module(pytest.Module):
    def collect(self):
        try:
            with _skipping(self.config):
                return super().collect()
        except pytest.skip.Exception:
            # pytest leaves it half imported, and a file that imports from it would fail, not skip.
            name = self.path.relative_to(self.config.rootpath).with_suffix("")
            sys.modules.pop(".".join(name.parts), None)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


def pytest_collection_modifyitems(config, items):
    for item in items:
        needed = [name for marker in item.iter_markers("needs") for name in marker.args]
        if absent := _absent(config, needed):
            item.add_marker(pytest.mark.skip(f"needs {absent}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    with _skipping(item.config):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with _skipping(item.config):
        return (yield)
