"""Tells whether a function has more to report of an epoch, from how it reported the epochs before.

Waiting for the next epoch's first report costs an epoch, and takes the function's own files past a rung. So a pause
relies on the rhythm where there is one. A stop is final and always waits, since a validation may come only every few
epochs.
"""

from collections.abc import Set


class Rhythm:
    """Follows one call's reports. Only the next epoch's first report proves an evaluation whole, at an epoch's cost."""

    def __init__(self) -> None:
        #: The reports of the current evaluation, and the names in them.
        self.reports = 0
        self.names: set[str] = set()
        #: Whether the latest report brought a name that the evaluation didn't have.
        self.has_news = False
        #: How many evaluations came before, and the reports and names of the latest that had the most reports.
        self._evaluations = self._most_reports = 0
        self._usual_names: set[str] = set()
        #: Whether an earlier call began the current evaluation, which then shows nothing of the rhythm.
        self._is_partial = False

    def expect(self, names: Set[str]) -> None:
        """Tells it the names of an evaluation of an earlier call."""
        self._usual_names = set(names)

    def add(self, names: Set[str], continues: bool) -> None:
        if not self.reports:
            self._is_partial = continues
        elif not continues:
            if not self._is_partial:
                self._evaluations += 1
                if self.reports >= self._most_reports:
                    self._most_reports, self._usual_names = self.reports, self.names
            self.reports, self.names, self._is_partial = 0, set(), False
        self.reports += 1
        self.has_news = not names <= self.names
        self.names |= names

    def is_split(self) -> bool:
        """Whether any epoch has had several reports."""
        return max(self._most_reports, self.reports) > 1

    def seems_whole(self) -> bool:
        """Whether the current evaluation has as much as any before it. The first never does."""
        if self._evaluations > 1 and not self.is_split():
            return True
        return self.reports == self._most_reports and self.names >= self._usual_names

    def is_between_parts(self) -> bool:
        """Whether another part of the evaluation is due, such as the validation after a report of the training."""
        return self._most_reports != 1 and self.has_news and not self.names >= self._usual_names
