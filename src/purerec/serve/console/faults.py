"""The server's faults, with what each means for the shop."""

from collections.abc import Mapping

_MEANINGS = {
    "reload": "A change to the rules, the stock or the model is not fully in force. "
    "Shoppers still get slates, from what last worked.",
    "log": "Slates cannot be recorded, so the shop is getting no recommendations.",
    "store": "The store cannot be used. Slates ignore what shoppers did lately, "
    "new events are refused, and the rules cannot be changed.",
    "erasure": "A customer who asked to be erased is still in some files. Slates are not affected.",
    "webhooks": "The shop's latest orders and stock changes are arriving late.",
}


def explained(faults: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each one's meaning and cause. A scheduled job's own message already starts with its meaning."""
    return [
        (_MEANINGS[part], cause) if part in _MEANINGS else cause.partition(" The cause: ")[::2]
        for part, cause in faults.items()
    ]
