"""History: who changed which rules, and taking a change back."""

from typing import Any

from purerec.runtime.errors import InputError
from purerec.serve.console.editing import Editor, FormError
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.request import ConsoleRequest

_ROWS, _MAX_NUMBER = 25, 2**60


class HistoryPage:
    def __init__(self, mirror: Mirror, editor: Editor) -> None:
        self._mirror, self._editor = mirror, editor

    def take_form(self, request: ConsoleRequest) -> str:
        number = request.number("undo", 0, 0, _MAX_NUMBER)
        try:
            self._editor.rulebook.undo(number, request.holder)
        except InputError as error:
            raise FormError({str(number): str(error)}) from None
        return request._replace(fields={}).link(undone=number)

    def content(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, Any]:
        last = request.number("last", _MAX_NUMBER, 1, _MAX_NUMBER)
        revisions = self._mirror.store.rule_revisions(_ROWS, last)
        undone: set[int | None] = set()
        for revision in revisions:  # An undo that was itself undone no longer counts.
            if revision.number not in undone:
                undone.add(revision.undoes)
        return {
            "revisions": [self._editor.described(revision) for revision in revisions],
            "undone": undone,
            "just_undone": request.number("undone", 0, 0, _MAX_NUMBER),
            "errors": errors,
            "last": last,
        }
