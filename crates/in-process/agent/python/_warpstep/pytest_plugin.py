"""Tells the checker which test is running, and fails a test in which it finds an error."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from . import agent


def make_plugin(hookimpl: Any) -> object:
    class Plugin:
        @hookimpl(hookwrapper=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
            agent.set_test(item.nodeid.encode(errors="replace"))
            yield
            agent.set_test(None)

        # As the innermost wrapper, it fails the test before `xfail` and the like look at the outcome.
        @hookimpl(hookwrapper=True, trylast=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
            report = (yield).get_result()
            text = "\n".join(f"warpstep: {error}" for error in agent.take_test_errors())
            if text and report.failed:
                report.sections.append(("warpstep", text))
            elif text:
                report.outcome = "failed"
                report.longrepr = text

    return Plugin()


def adapt(config: Any) -> None:
    if not agent.is_checked():
        return
    get_config = config.get_config

    def get_config_with_plugin(*args: Any, **kwargs: Any) -> Any:
        result = get_config(*args, **kwargs)
        result.pluginmanager.register(make_plugin(config.hookimpl), "warpstep")
        return result

    config.get_config = get_config_with_plugin
