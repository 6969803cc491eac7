"""The Cases tab: a project's slides, runs over them, and the table of the whole study."""
