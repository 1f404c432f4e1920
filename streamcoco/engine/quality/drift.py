"""Noticing, with river's ADWIN, that the engine's error rate on sampled feedback has risen."""

from typing import Any

from streamcoco.core.state import Stateful, Tree

_MAX_ERRORS = 8192


class Drift(Stateful):
    # The detector cannot be saved without pickle, so what it has seen is saved and fed to it again.
    STATE = ("count", "_errors")

    def __init__(self) -> None:
        self.count = 0
        self._errors: list[bool] = []
        self._detector: Any = None

    def update(self, is_error: bool) -> bool:
        """Whether this sample confirms a rise. A fall is the engine learning, and no drift."""
        if len(self._errors) >= _MAX_ERRORS:
            self._errors, self._detector = self._errors[-_MAX_ERRORS // 4 :], None
        if self._detector is None:
            from river.drift import ADWIN

            self._detector = ADWIN()
            for earlier in self._errors:
                self._detector.update(earlier)
        before = self._detector.estimation
        self._errors.append(is_error)
        self._detector.update(is_error)
        has_risen = self._detector.drift_detected and self._detector.estimation > before
        self.count += has_risen
        return has_risen

    def restore(self, tree: Tree, items: int) -> None:
        super().restore(tree, items)
        self._detector = None
