"""Changing the rules: the forms, the drafts that they make, their trials, and putting them into force."""

from purerec.serve.console.editing.editor import Editor
from purerec.serve.console.editing.forms import RULE_FORMS, FormError, rule_columns
from purerec.serve.console.editing.rulebook import Rulebook
from purerec.serve.console.editing.trial import Previews

__all__ = ["RULE_FORMS", "Editor", "FormError", "Previews", "Rulebook", "rule_columns"]
