"""The results of a session: on the terminal, as files, and compared with stored ones."""
