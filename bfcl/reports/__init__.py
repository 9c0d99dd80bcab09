"""Self-contained HTML pages. A module gathers what a page says, and a template lays it out."""
