"""Localized copies of a published benchmark: the same tasks, order and answers in another language."""
