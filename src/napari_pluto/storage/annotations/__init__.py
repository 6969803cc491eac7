"""Other tools' annotation files. `files` reads and writes them all."""
